//! The bytes of a model's weights, by the part of the model that they belong to.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weights {
    pub layers: Vec<LayerWeights>,
    /// Tables that are only looked up: the embeddings.
    pub input: u64,
    /// The output head, and whatever else is in no layer.
    pub output: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerWeights {
    pub bytes: u64,
    /// The part of them that is in experts.
    pub experts: u64,
}

impl Weights {
    pub fn total(&self) -> u64 {
        sum(self.layers.iter().map(|layer| layer.bytes).chain([self.input, self.output]))
    }

    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| layer.experts > 0)
    }

    /// As they are when each number takes `factor` times the bytes.
    pub fn scaled(&self, factor: f64) -> Self {
        let scale = |bytes: u64| (bytes as f64 * factor) as u64;
        let layer = |it: &LayerWeights| LayerWeights { bytes: scale(it.bytes), experts: scale(it.experts) };
        Self {
            layers: self.layers.iter().map(layer).collect(),
            input: scale(self.input),
            output: scale(self.output),
        }
    }

    /// Counts a tensor. One that names a layer which the model lacks counts as output.
    pub(crate) fn add(&mut self, layer: Option<usize>, is_expert: bool, bytes: u64) {
        match layer.and_then(|index| self.layers.get_mut(index)) {
            Some(layer) => {
                layer.bytes = layer.bytes.saturating_add(bytes);
                layer.experts = layer.experts.saturating_add(if is_expert { bytes } else { 0 });
            }
            None => self.output = self.output.saturating_add(bytes),
        }
    }
}

/// It saturates, so an absurd model is merely too large.
pub fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

pub(crate) fn product(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}
