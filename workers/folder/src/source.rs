//! Finds a model's tensors by one set of names, and checks their shapes. Engines read them one at a time, so
//! that loading never holds a second copy of the model.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use drover_shared::folder::{Dtype, Tensor, Weights};

use crate::adapter::Adapter;
use crate::error::{Error, Result, invalid};
use crate::names::canonical;
use crate::{Mode, Quantized, Stored, Weight};

pub const EMBEDDINGS: &str = "model.embed_tokens.weight";
pub const HEAD: &str = "lm_head.weight";

/// Where the decoder finds its weights. A `shape` is the weight's own, before any quantization.
pub trait WeightSource {
    fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight>;

    fn bias(&self, module: &str, outputs: usize) -> Result<Option<Weight>>;

    /// The output head, or `None` when the embeddings serve.
    fn head(&self, shape: &[usize]) -> Result<Option<Weight>>;
}

pub struct Source {
    tensors: BTreeMap<String, Stored>,
    /// In `gate_up_proj`, gates and ups take turns. Otherwise all gates come first.
    interleaves: bool,
    adapter: Option<Adapter>,
}

impl Source {
    pub fn new(weights: Weights, language: &str, adapter: Option<&Path>) -> Result<Self> {
        let interleaves = language == "gpt_oss";
        let entry = |(name, tensor): (String, Tensor)| {
            let stored = match tensor.shape[..] {
                [experts, rows, blocks, bytes] if name.ends_with("_blocks") => {
                    Tensor { shape: vec![experts, rows, blocks.saturating_mul(bytes)], ..tensor }.into()
                }
                _ if interleaves && name.ends_with("_proj") => Stored::transposed(tensor),
                _ => tensor.into(),
            };
            (canonical(&name), stored)
        };
        let plain =
            Self { tensors: weights.tensors.into_iter().map(entry).collect(), interleaves, adapter: None };
        let adapter = adapter.map(|folder| Adapter::open(folder, |name| plain.has(name))).transpose()?;
        Ok(Self { adapter, ..plain })
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some() || self.half_of(name).is_some()
    }

    pub fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.find(name).map(|stored| stored.shape())
    }

    pub fn weight(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        self.tied_weight(name, name, shape)
    }

    pub fn bias(&self, module: &str, outputs: usize) -> Result<Option<Weight>> {
        let name = format!("{module}.bias");
        self.has(&name).then(|| self.weight(&name, &[outputs])).transpose()
    }

    pub(crate) fn is_adapted(&self, name: &str) -> bool {
        self.adapter.as_ref().is_some_and(|adapter| adapter.changes(name))
    }

    /// The weight `name`, which the model keeps under the name `stored`.
    pub(crate) fn tied_weight(&self, name: &str, stored: &str, shape: &[usize]) -> Result<Weight> {
        let weight = match (self.half_of(stored), shape) {
            (Some((both, half)), &[rows, ref rest @ ..]) => {
                let both = self.unadapted(&both, &[&[2 * rows], rest].concat())?;
                let at = |row| if self.interleaves { 2 * row + half } else { half * rows + row };
                both.pick(&(0..rows).map(|row| at(row) as u32).collect())
            }
            _ => self.unadapted(stored, shape)?,
        };
        match &self.adapter {
            Some(adapter) => adapter.apply(name, shape, weight),
            None => Ok(weight),
        }
    }

    fn unadapted(&self, name: &str, shape: &[usize]) -> Result<Weight> {
        let stored = self.require(name)?;
        let module = name.trim_end_matches(".weight");
        let scales =
            ["scales", "weight_scale"].iter().find_map(|part| self.find(&format!("{module}.{part}")));
        let weight = match (shape, scales) {
            _ if stored.dtype().is_float() => {
                // A convolution's weights have dimensions of one, in places that differ.
                let sizes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
                let squeezed = stored.reshaped(shape).filter(|_| sizes(&stored.shape()) == sizes(shape));
                squeezed.or((stored.shape() == shape).then(|| stored.clone())).map(Weight::plain)
            }
            (&[rows, columns], Some(scales)) => {
                let quantized = match stored.dtype() {
                    Dtype::E4m3 => fp8(&stored, &scales, rows, columns),
                    Dtype::U8 | Dtype::U32 => self.packed(module, &stored, scales, rows, columns),
                    _ => return Err(stored.unknown_type()),
                };
                quantized.map(|it| Weight { quantized: Some(it), ..Weight::plain(stored.clone()) })
            }
            _ => return Err(stored.unknown_type()),
        };
        weight.ok_or_else(|| match stored.dtype().is_float() {
            true => mismatch(&format!("the tensor `{name}` is {:?}, not {shape:?}", stored.shape())),
            false => mismatch(&format!(
                "the tensor `{name}` is {:?}, which with its scales is no quantization of {shape:?}",
                stored.shape()
            )),
        })
    }

    /// The shapes tell the mode, so a layer with settings of its own needs nothing from the config.
    fn packed(
        &self,
        module: &str,
        stored: &Stored,
        scales: Stored,
        rows: usize,
        columns: usize,
    ) -> Option<Quantized> {
        let (&[stored_rows, words], &[scale_rows, groups]) = (&stored.shape()[..], &scales.shape()[..])
        else {
            return None;
        };
        let row_bits = words.checked_mul(8 * stored.dtype().bytes()?)?;
        let bits =
            [2, 3, 4, 5, 6, 8].into_iter().find(|bits| columns.checked_mul(*bits) == Some(row_bits))?;
        let group = [16, 32, 64, 128].into_iter().find(|it| groups.checked_mul(*it) == Some(columns))?;
        let biases = self.find(&format!("{module}.biases"));
        let fits = |biases: &Stored| biases.dtype().is_float() && biases.shape() == scales.shape();
        let mode = match (scales.dtype(), stored.dtype(), bits, group) {
            (Dtype::U8, _, 4, 32) => Mode::Mxfp4,
            (Dtype::U8, Dtype::U32, 8, 32) => Mode::Mxfp8,
            (Dtype::U8, Dtype::U32, 4, 16) if !self.has(&format!("{module}.global_scale")) => Mode::Nvfp4,
            (dtype, Dtype::U32, _, 32..) if dtype.is_float() && biases.as_ref().is_some_and(fits) => {
                Mode::Affine
            }
            _ => return None,
        };
        let biases = biases.filter(|_| mode == Mode::Affine);
        (stored_rows == rows && scale_rows == rows).then_some(Quantized { mode, scales, biases, group, bits })
    }

    fn require(&self, name: &str) -> Result<Stored> {
        self.find(name).ok_or_else(|| mismatch(&format!("the model has no tensor `{name}`")))
    }

    /// It also finds `….experts.3.up_proj.weight` where all of a layer's experts are in one tensor.
    fn find(&self, name: &str) -> Option<Stored> {
        self.tensors.get(name).cloned().or_else(|| {
            let (layer, rest) = name.split_once(".experts.")?;
            let (index, part) = rest.split_once('.')?;
            self.tensors.get(&format!("{layer}.experts.{part}"))?.entry(index.parse().ok()?)
        })
    }

    /// For an expert's gate or up that is stored together with the other: their name, and which of the two it is.
    fn half_of(&self, name: &str) -> Option<(String, usize)> {
        let half = [".gate_proj.", ".up_proj."].iter().position(|part| name.contains(part))?;
        let both = name.replace(".gate_proj.", ".gate_up_proj.").replace(".up_proj.", ".gate_up_proj.");
        (name.contains(".experts.") && self.find(&both).is_some()).then_some((both, half))
    }
}

/// Gives every row its own scales, whether the file has them for the tensor, for each row or for blocks.
fn fp8(stored: &Stored, scales: &Stored, rows: usize, columns: usize) -> Option<Quantized> {
    let (down, across) = match scales.shape()[..] {
        [] => (1, 1),
        [down] => (down, 1),
        [down, across] => (down, across),
        _ => return None,
    };
    let block = |size: usize, count: usize| match count {
        1 => Some(size),
        _ => (0..30).map(|power| 1 << power).find(|block| size.div_ceil(*block) == count),
    };
    let (height, group) = (block(rows, down)?, block(columns, across)?);
    let is_sound =
        stored.shape() == [rows, columns] && (scales.dtype().is_float() || *scales.dtype() == Dtype::U8);
    let of_rows: Arc<[u32]> = is_sound.then(|| (0..rows).map(|row| (row / height) as u32).collect())?;
    let scales = scales.reshaped(&[down, across])?.pick(&of_rows);
    Some(Quantized { mode: Mode::Fp8, scales, biases: None, group, bits: 8 })
}

pub fn mismatch(what: &str) -> Error {
    invalid(format!("{what}, so its weights and config.json do not belong together; download it again"))
}
