//! One weight: its numbers, how they are quantized, and what an adapter adds.

use std::sync::Arc;

use crate::error::{Result, invalid};
use crate::stored::{Stored, from_e2m1, from_e4m3};

#[derive(Clone, Debug)]
pub struct Weight {
    pub stored: Stored,
    /// If set, `stored` holds small numbers, packed into bytes or words with the first in the lowest bits.
    pub quantized: Option<Quantized>,
    pub low_rank: Option<LowRank>,
}

/// Each `group` numbers of a row have a scale. The last group may be short.
#[derive(Clone, Debug)]
pub struct Quantized {
    pub mode: Mode,
    /// `[rows, groups]`.
    pub scales: Stored,
    /// The same, in the affine mode.
    pub biases: Option<Stored>,
    pub group: usize,
    pub bits: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// E4M3, with any scales.
    Fp8,
    /// E2M1, with a power of two for every 32.
    Mxfp4,
    /// MLX's integers, times a scale and plus a bias.
    Affine,
    /// MLX's E4M3, with a power of two for every 32.
    Mxfp8,
    /// MLX's E2M1, with an E4M3 for every 16.
    Nvfp4,
}

/// An adapter adds `scale * up * down` to the weight.
#[derive(Clone, Debug)]
pub struct LowRank {
    pub down: Stored,
    pub up: Stored,
    pub scale: f64,
}

impl Weight {
    pub fn plain(stored: impl Into<Stored>) -> Self {
        Self { stored: stored.into(), quantized: None, low_rank: None }
    }

    /// The weight of only some outputs.
    pub fn pick(&self, rows: &Arc<[u32]>) -> Self {
        let quantized = self.quantized.as_ref().map(|it| Quantized {
            scales: it.scales.pick(rows),
            biases: it.biases.as_ref().map(|biases| biases.pick(rows)),
            ..*it
        });
        let low_rank = self.low_rank.as_ref().map(|it| LowRank { up: it.up.pick(rows), ..it.clone() });
        Self { stored: self.stored.pick(rows), quantized, low_rank }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.quantized.as_ref().map(|it| it.mode)
    }

    /// Whether the two can lie end to end, as one matrix.
    pub fn is_stored_like(&self, other: &Self) -> bool {
        let form = |weight: &Self| weight.quantized.as_ref().map(|it| (it.mode, it.group, it.bits));
        form(self) == form(other)
    }

    /// For a backend that merges an adapter, which would mean quantizing again.
    pub fn check_mergeable(&self) -> Result<()> {
        match self.quantized.is_some() && self.low_rank.is_some() {
            true => Err(invalid(
                "an adapter cannot be merged into quantized weights; give the unquantized model as `source`, \
                 or merge the adapter before quantizing",
            )),
            false => Ok(()),
        }
    }

    /// Row after row, without an adapter's change. MLX's own modes are left to MLX.
    pub fn floats(&self) -> Result<Vec<f32>> {
        let Some(Quantized { mode, scales, group, .. }) = &self.quantized else {
            return self.stored.floats();
        };
        let mut bytes = Vec::new();
        self.stored.read_into(&mut bytes)?;
        let mut numbers: Vec<f32> = match mode {
            Mode::Fp8 => bytes.into_iter().map(from_e4m3).collect(),
            Mode::Mxfp4 => bytes.into_iter().flat_map(|pair| [pair, pair >> 4]).map(from_e2m1).collect(),
            _ => return Err(invalid(format!("a weight is in MLX's {mode:?} mode; set `backend = \"mlx\"`"))),
        };
        let columns = numbers.len() / self.stored.shape()[0];
        let groups = numbers.chunks_mut(columns).flat_map(|row| row.chunks_mut(*group));
        groups.zip(scales.floats()?).for_each(|(group, scale)| group.iter_mut().for_each(|it| *it *= scale));
        Ok(numbers)
    }
}
