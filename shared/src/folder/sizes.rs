//! The sizes of a folder's weights.

use super::{Dtype, Family, Model};
use crate::{LayerWeights, Weights, sum};

impl Model {
    /// The embeddings and the vision tower count as output, since the workers keep them with the head.
    pub fn sizes(&self) -> Weights {
        // As one layer, no placement can split it.
        let is_whole = Family::of(&self.config).is_ok_and(|family| family.is_indivisible());
        let count = if is_whole { 1 } else { self.config.layers.len() };
        let mut sizes = Weights { layers: vec![LayerWeights::default(); count], ..Weights::default() };
        for (name, tensor) in &self.weights.tensors {
            let layer =
                name.split('.').find_map(|part| part.parse().ok()).map(|at| if is_whole { 0 } else { at });
            match name {
                _ if is_vision(name) && self.tower.is_some() => sizes.add(None, false, tensor.bytes),
                _ if is_vision(name) || name.contains("audio") || name.starts_with("mtp.") => {}
                _ => sizes.add(
                    layer,
                    name.contains(".experts.") || name.contains(".switch_mlp."),
                    tensor.bytes,
                ),
            }
        }
        sizes
    }

    /// Whether nearly all weights are stored at 32 bits.
    pub fn is_full_precision(&self) -> bool {
        let wide = self.weights.tensors.values().filter(|tensor| tensor.dtype == Dtype::F32);
        sum(wide.map(|tensor| tensor.bytes)) > self.weights.size_bytes / 10 * 9
    }
}

pub(super) fn is_vision(name: &str) -> bool {
    ["vision", "visual.", "connector.", "multi_modal_projector"].iter().any(|part| name.contains(part))
}
