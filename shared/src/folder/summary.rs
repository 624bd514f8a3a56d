//! A model's size and precision, as people name them.

use super::{Dtype, Model, Quantization, Tensor};
use crate::weights::{product, sum};

/// The endings of the tensors that belong to a quantization, and not to the model.
const SCALES: [&str; 4] = ["scales", "_scale", "_scale_inv", ".biases"];

impl Model {
    /// Close, for an MLX model whose layers differ in their bits.
    pub fn parameters(&self) -> u64 {
        let count = |tensor: &Tensor| {
            let stored = product(tensor.shape.iter().map(|&size| size as u64));
            match (&tensor.dtype, self.mlx_bits()) {
                (Dtype::U32, Some(bits)) => product([stored, 32]) / bits,
                (Dtype::U8, _) if self.config.quantization == Some(Quantization::Mxfp4) => {
                    product([stored, 2])
                }
                _ => stored,
            }
        };
        let weights =
            self.weights.tensors.iter().filter(|(name, _)| !SCALES.iter().any(|it| name.ends_with(it)));
        sum(weights.map(|(_, tensor)| count(tensor)))
    }

    pub fn quantization(&self) -> Option<String> {
        Some(match (self.config.quantization, self.mlx_bits()) {
            (Some(Quantization::Fp8), _) => "FP8".into(),
            (Some(Quantization::Mxfp4), _) => "MXFP4".into(),
            (None, Some(bits)) => format!("{bits}-bit"),
            (None, None) => {
                self.weights.tensors.values().max_by_key(|tensor| tensor.bytes)?.dtype.name().into()
            }
        })
    }

    fn mlx_bits(&self) -> Option<u64> {
        self.config.outer["quantization"]["bits"].as_u64().filter(|bits| *bits > 0)
    }
}
