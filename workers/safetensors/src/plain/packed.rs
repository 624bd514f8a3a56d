//! Matrix products on the CPU, with weights in their stored type and arithmetic at 32 bits.
//!
//! Decoding is bound by the speed of memory, so 16-bit weights must stay 16-bit, and candle multiplies those slowly
//! or not at all. Here the weights lie in panels of 16 outputs, input after input. A product reads each panel once,
//! in order, and widens it in registers. Every output is one plain sum, so it does not depend on the rest of the batch.
//! FP8 and MXFP4 stay at their size in the same way.

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Result, Shape, Storage, Tensor, bail};
use drover_folder::{Mode, Weight};
use half::f16;
use rayon::prelude::*;

use super::arena;
use super::kernel::{self, Column, Exponents, GROUP, PANEL, Panels, Sums, TILE};
use crate::error;

/// Input that should stay in a core's cache while the panels go by.
const BLOCK_BYTES: usize = 256 << 10;

pub struct Packed {
    outputs: usize,
    inputs: usize,
    columns: Columns,
}

enum Columns {
    Bf16(Panels<'static, [u32; PANEL / 2]>),
    F16(Panels<'static, [f16; PANEL]>),
    F32(Panels<'static, [f32; PANEL]>),
    Fp8(Panels<'static, [u8; PANEL]>),
    Fp4(Panels<'static, [u8; PANEL / 2]>),
}

/// The same expression for each type of column.
macro_rules! with_panels {
    ($columns:expr, $panels:ident => $body:expr) => {
        match $columns {
            Columns::Bf16($panels) => $body,
            Columns::F16($panels) => $body,
            Columns::F32($panels) => $body,
            Columns::Fp8($panels) => $body,
            Columns::Fp4($panels) => $body,
        }
    };
}

impl Packed {
    /// Packs `[outputs, inputs]`.
    pub fn new(weight: &Tensor) -> Result<Self> {
        let (outputs, inputs) = weight.dims2()?;
        let (storage, layout) = weight.storage_and_layout();
        let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
            bail!("only a contiguous matrix on the CPU can be packed");
        };
        let columns = match storage {
            CpuStorage::BF16(values) => Columns::Bf16(unscaled(&values[start..end], inputs, |column| {
                let bits = |lane: usize| u32::from(column[lane].to_bits());
                std::array::from_fn(|lane| bits(lane) | bits(lane + PANEL / 2) << 16)
            })?),
            CpuStorage::F16(values) => Columns::F16(unscaled(&values[start..end], inputs, |column| column)?),
            CpuStorage::F32(values) => Columns::F32(unscaled(&values[start..end], inputs, |column| column)?),
            _ => bail!("{:?} weights cannot be packed", weight.dtype()),
        };
        Ok(Self { outputs, inputs, columns })
    }

    /// Packs weights that are quantized alike, one below the other.
    pub fn quantized(weights: &[&Weight], inputs: usize) -> error::Result<Self> {
        let (mut bytes, mut scales, mut form) = (Vec::new(), Vec::new(), None);
        for (weight, quantized) in weights.iter().filter_map(|it| Some((it, it.quantized.as_ref()?))) {
            weight.check_mergeable()?;
            weight.stored.read_into(&mut bytes)?;
            scales.extend(quantized.scales.floats()?);
            form = Some((quantized.mode, quantized.group));
        }
        let (outputs, columns) = match form {
            Some((Mode::Fp8, run)) => {
                let scales = pack(&scales, inputs.div_ceil(run), |column| column)?;
                (
                    bytes.len() / inputs,
                    Columns::Fp8(Panels { columns: pack(&bytes, inputs, |it| it)?, scales, run }),
                )
            }
            Some((Mode::Mxfp4, run)) => {
                let numbers: Vec<u8> = bytes.iter().flat_map(|pair| [pair & 15, pair >> 4]).collect();
                let paired =
                    |it: [u8; PANEL]| std::array::from_fn(|lane| it[lane] | it[lane + PANEL / 2] << 4);
                let exponents = |column: [f32; PANEL]| Exponents(column.map(|it| (it.to_bits() >> 23) as u8));
                let (columns, scales) =
                    (pack(&numbers, inputs, paired)?, pack(&scales, inputs / run, exponents)?);
                (numbers.len() / inputs, Columns::Fp4(Panels { columns, scales, run }))
            }
            _ => return Err(error::invalid("a weight is in MLX's quantization; set `backend = \"mlx\"`")),
        };
        Ok(Self { outputs, inputs, columns })
    }

    /// The weights of some outputs, as `[indices, inputs]`.
    pub fn rows(&self, indices: &[u32]) -> Result<Tensor> {
        let mut rows = Vec::with_capacity(indices.len() * self.inputs);
        for index in indices.iter().map(|&index| index as usize) {
            if index >= self.outputs {
                bail!("the token {index} is outside the vocabulary of {}", self.outputs);
            }
            with_panels!(self.columns, panels => rows.extend(self.row(panels, index)));
        }
        Tensor::from_vec(rows, (indices.len(), self.inputs), &Device::Cpu)
    }

    fn row<C: Column>(&self, panels: Panels<'static, C>, index: usize) -> impl Iterator<Item = f32> {
        let (panel, lane, inputs, simd) = (index / PANEL, index % PANEL, self.inputs, pulp::Scalar::new());
        (0..inputs).map(move |input| {
            let scales = panels.scales.get(panel * inputs.div_ceil(panels.run) + input / panels.run);
            panels.columns[panel * inputs + input].widen(simd)[lane]
                * scales.map_or(1.0, |it| it.widen(simd)[lane])
        })
    }

    fn multiply<C: Column>(&self, all: Panels<C>, input: &[f32]) -> Vec<f32> {
        let Self { outputs, inputs, .. } = *self;
        let block_rows = (BLOCK_BYTES / (inputs * 4) / TILE).max(4) * TILE;
        let mut output = vec![0.0; input.len() / inputs * outputs];
        let mut by_group = Vec::new();
        for (input, output) in input.chunks(block_rows * inputs).zip(output.chunks_mut(block_rows * outputs))
        {
            let rows = input.len() / inputs;
            by_group.resize(outputs.div_ceil(GROUP * PANEL) * rows, Sums::default());
            let groups = by_group.par_chunks_mut(rows).zip(all.columns.par_chunks(GROUP * inputs));
            groups.enumerate().for_each(|(group, (sums, columns))| {
                let scales = all.scales.get(group * GROUP * inputs.div_ceil(all.run)..).unwrap_or_default();
                kernel::multiply(Panels { columns, scales, ..all }, input, sums);
            });
            output.par_chunks_mut(outputs).enumerate().with_min_len(TILE * 2).for_each(|(row, output)| {
                for (output, sums) in
                    output.chunks_mut(GROUP * PANEL).zip(by_group[row..].iter().step_by(rows))
                {
                    output.copy_from_slice(&sums.as_flattened()[..output.len()]);
                }
            });
        }
        output
    }
}

impl CustomOp1 for Packed {
    fn name(&self) -> &'static str {
        "packed-product"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let (rows, inputs) = layout.shape().dims2()?;
        let Some((start, end)) = layout.contiguous_offsets().filter(|_| inputs == self.inputs) else {
            bail!("a packed matrix takes contiguous rows of {}, not {layout:?}", self.inputs);
        };
        let input = &storage.as_slice::<f32>()?[start..end];
        let output = with_panels!(self.columns, panels => self.multiply(panels, input));
        Ok((CpuStorage::F32(output), (rows, self.outputs).into()))
    }
}

fn unscaled<T: Copy + Sync, C: Column>(
    values: &[T],
    inputs: usize,
    store: impl Fn([T; PANEL]) -> C + Sync,
) -> Result<Panels<'static, C>> {
    Ok(Panels { columns: pack(values, inputs, store)?, scales: &[], run: inputs })
}

/// Fills the last group up with rows whose sums are dropped.
fn pack<T: Copy + Sync, C: Column>(
    values: &[T],
    inputs: usize,
    store: impl Fn([T; PANEL]) -> C + Sync,
) -> Result<&'static [C]> {
    let columns = arena::zeroed(values.len().next_multiple_of(GROUP * PANEL * inputs) / PANEL)?;
    columns.par_chunks_mut(inputs).zip(values.par_chunks(PANEL * inputs)).for_each(|(panel, values)| {
        let rows: [&[T]; PANEL] =
            std::array::from_fn(|lane| &values[(lane * inputs).min(values.len() - inputs)..][..inputs]);
        for (input, column) in panel.iter_mut().enumerate() {
            *column = store(std::array::from_fn(|lane| rows[lane][input]));
        }
    });
    Ok(columns)
}
