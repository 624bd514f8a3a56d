use super::{Dtype, LayerType, Model};
use crate::shape::{product, sum};
use crate::{Layer, Shape};

impl Model {
    pub(crate) fn shape(&self) -> Shape {
        let config = &self.config;
        let grouped = product([2, config.key_value_heads.into(), config.head_width.into()]);
        let cache_width = config.latent_width.map_or(grouped, u64::from);
        let layer = |kind: &LayerType| match *kind {
            LayerType::Full => Layer { cache_width, ..Layer::default() },
            LayerType::Sliding { window } => Layer { cache_width, window: Some(window), ..Layer::default() },
            LayerType::Recurrent => Layer { state: product([config.state_width, 4]), ..Layer::default() },
        };
        let mut layers: Vec<Layer> = config.layers.iter().map(layer).collect();

        let (mut other_weights, mut wide) = (0, 0);
        for (name, tensor) in self.weights.tensors.iter().filter(|(name, _)| is_text(name)) {
            if tensor.dtype == Dtype::F32 {
                wide = sum([wide, tensor.bytes]);
            }
            match layer_index(name).and_then(|index| layers.get_mut(index)) {
                Some(layer) => {
                    layer.weights = sum([layer.weights, tensor.bytes]);
                    if name.contains(".experts.") || name.contains(".switch_mlp.") {
                        layer.experts = sum([layer.experts, tensor.bytes]);
                    }
                }
                None => other_weights = sum([other_weights, tensor.bytes]),
            }
        }
        Shape {
            format: config.format,
            layers,
            other_weights,
            vocabulary: config.vocabulary,
            width: config.width,
            embeds: false,
            full_precision: wide > self.weights.size_bytes / 10 * 9,
        }
    }
}

/// The towers of a multimodal checkpoint are never loaded.
fn is_text(name: &str) -> bool {
    !["vision_", "visual.", "audio_", "multi_modal_projector"].iter().any(|part| name.contains(part))
}

fn layer_index(name: &str) -> Option<usize> {
    name.split('.').find_map(|part| part.parse().ok())
}
