//! The decoder's kinds of weight.

use std::f64::consts::FRAC_2_PI;

use drover_shared::folder::Activation;
use mlx_rs::error::Exception;
use mlx_rs::{Array, Dtype, fast, ops};

use super::quantized::Quantized;
use super::{constant, times};
use crate::error::Result;

/// From this many rows on, the CPU is faster if it unpacks a 16-bit matrix first.
const UNPACKED_FROM: i32 = 8;

/// Projections of one input. They are not joined, since each may be quantized in its own way.
pub struct Linears(pub Vec<Linear>);

pub struct Linear {
    pub matrix: Matrix,
    pub bias: Option<Array>,
    /// An adapter's two factors, down and up.
    pub low_rank: Option<(Array, Array)>,
}

/// `[outputs, inputs]`, or a stack of those.
pub enum Matrix {
    Plain(Array),
    /// On the CPU, MLX multiplies packed weights about nine times slower at 16 bits than at 32.
    Packed {
        weights: Quantized,
        is_slow_at_16_bits: bool,
    },
}

pub struct Norm {
    pub scale: Array,
    pub epsilon: f32,
}

impl Linears {
    /// Each projection's outputs. `divide` parts them where the checkpoint stores them as one.
    pub fn split(
        &self,
        input: &Array,
        divide: impl FnOnce(Array) -> std::result::Result<Vec<Array>, Exception>,
    ) -> Result<Vec<Array>> {
        match &self.0[..] {
            [all] => Ok(divide(all.forward(input)?)?),
            parts => parts.iter().map(|part| part.forward(input)).collect(),
        }
    }

    pub fn joined(&self, input: &Array) -> Result<Array> {
        Ok(ops::concatenate(&self.split(input, |all| Ok(vec![all]))?, 1)?)
    }
}

impl Linear {
    pub fn forward(&self, input: &Array) -> Result<Array> {
        let mut output = match &self.matrix {
            Matrix::Packed { weights, is_slow_at_16_bits: true } if input.dim(0) >= UNPACKED_FROM => {
                product(input, &weights.unpack(input.dtype())?)?
            }
            Matrix::Packed { weights, .. } => {
                weights.multiply(&self.matrix.widen(input)?)?.as_dtype(input.dtype())?
            }
            Matrix::Plain(weights) => product(input, weights)?,
        };
        if let Some((down, up)) = &self.low_rank {
            output = output.add(product(&product(input, down)?, up)?)?;
        }
        match &self.bias {
            Some(bias) => Ok(output.add(bias)?),
            None => Ok(output),
        }
    }

    /// Uses the matrix as a table of embeddings.
    pub fn rows(&self, indices: &Array, dtype: Dtype) -> Result<Array> {
        match &self.matrix {
            Matrix::Packed { weights, .. } => weights.rows(indices)?.unpack(dtype),
            Matrix::Plain(weights) => Ok(weights.take_axis(indices, 0)?),
        }
    }
}

impl Matrix {
    /// Multiplies each of `[rows, 1, inputs]` by the matrix of the stack that `choices` names for it.
    pub fn gather(&self, input: &Array, choices: &Array, sorted: bool) -> Result<Array> {
        match self {
            Self::Packed { weights, .. } => weights.gather(&self.widen(input)?, choices, sorted),
            Self::Plain(weights) => {
                Ok(ops::gather_mm(input, weights.swap_axes(-1, -2)?, None, choices, sorted)?)
            }
        }
    }

    fn widen(&self, input: &Array) -> Result<Array> {
        Ok(match self {
            Self::Packed { is_slow_at_16_bits: true, .. } => input.as_dtype(Dtype::Float32)?,
            _ => input.clone(),
        })
    }
}

impl Norm {
    pub fn forward(&self, input: &Array) -> Result<Array> {
        let runs = input.reshape(&[-1, self.scale.dim(0)])?;
        Ok(fast::rms_norm(runs, Some(&self.scale), self.epsilon)?.reshape(input.shape())?)
    }
}

fn product(input: &Array, weights: &Array) -> Result<Array> {
    Ok(input.matmul(weights.swap_axes(0, 1)?)?)
}

/// Spelled out, since mlx-rs compiles its own activations, and on Linux that needs a C++ compiler at run time.
pub fn activate(activation: Activation, gate: &Array) -> Result<Array> {
    let (gate, logit) = match activation {
        Activation::Sigmoid => return Ok(ops::sigmoid(gate)?),
        Activation::Silu => (gate.clone(), gate.clone()),
        // (1 + tanh(y)) / 2 is the sigmoid of 2y.
        Activation::Gelu => {
            let cubed = times(&gate.square()?.multiply(gate)?, 0.044715)?;
            (gate.clone(), times(&gate.add(cubed)?, 2.0 * FRAC_2_PI.sqrt())?)
        }
        Activation::ClampedSwiglu => {
            let gate = ops::minimum(gate, constant(Activation::LIMIT, gate)?)?;
            (gate.clone(), times(&gate, Activation::SLOPE)?)
        }
    };
    Ok(gate.multiply(ops::sigmoid(logit)?)?)
}

pub fn gated(activation: Activation, gate: &Array, up: &Array) -> Result<Array> {
    let mut up = up.clone();
    if activation == Activation::ClampedSwiglu {
        let limit = constant(Activation::LIMIT, &up)?;
        up = ops::minimum(ops::maximum(&up, limit.negative()?)?, limit)?.add(constant(1.0, &up)?)?;
    }
    Ok(activate(activation, gate)?.multiply(up)?)
}
