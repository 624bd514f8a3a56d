//! The sizes of a folder's weights.

use super::{Dtype, Model};
use crate::{LayerWeights, Weights, sum};

impl Model {
    /// The embeddings count as output, since the workers keep them with the head.
    pub fn sizes(&self) -> Weights {
        let mut sizes =
            Weights { layers: vec![LayerWeights::default(); self.config.layers.len()], ..Weights::default() };
        for (name, tensor) in self.weights.tensors.iter().filter(|(name, _)| is_text(name)) {
            let layer = name.split('.').find_map(|part| part.parse().ok());
            sizes.add(layer, name.contains(".experts.") || name.contains(".switch_mlp."), tensor.bytes);
        }
        sizes
    }

    /// Whether nearly all weights are stored at 32 bits.
    pub fn is_full_precision(&self) -> bool {
        let wide = self.weights.tensors.values().filter(|tensor| tensor.dtype == Dtype::F32);
        sum(wide.map(|tensor| tensor.bytes)) > self.weights.size_bytes / 10 * 9
    }
}

/// The towers of a multimodal checkpoint are never loaded.
fn is_text(name: &str) -> bool {
    !["vision_", "visual.", "audio_", "multi_modal_projector"].iter().any(|part| name.contains(part))
}
