//! The decoder's weights as candle holds them, and how they reach their device.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::{sigmoid, swiglu};
use drover_decoder::{Backend, ExpertWeights, Projection, Rotation};
use drover_folder::Weight;
use drover_shared::folder::Activation;

use super::experts::Expert;
use super::packed::Packed;
use crate::source::read;
use crate::{Target, error};

pub struct Linear {
    /// One below the other. There are several only where the parts are quantized differently.
    matrices: Vec<Matrix>,
    bias: Option<Tensor>,
}

/// `[outputs, inputs]`.
enum Matrix {
    Packed(Packed),
    Plain(Tensor),
}

impl Linear {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let product = |matrix: &Matrix| match matrix {
            Matrix::Packed(matrix) => input.contiguous()?.apply_op1_no_bwd(matrix),
            Matrix::Plain(matrix) => input.matmul(&matrix.t()?),
        };
        let output = Tensor::cat(&self.matrices.iter().map(product).collect::<Result<Vec<_>>>()?, 1)?;
        match &self.bias {
            Some(bias) => output.broadcast_add(bias),
            None => Ok(output),
        }
    }

    /// The activation of the first half of the outputs, times the second half.
    pub fn gated(&self, input: &Tensor, activation: Activation) -> Result<Tensor> {
        let both = self.forward(input)?;
        let inner = both.dim(1)? / 2;
        let (gate, up) = (both.narrow(1, 0, inner)?, both.narrow(1, inner, inner)?);
        match activation {
            Activation::Silu => swiglu(&both),
            Activation::ClampedSwiglu => {
                activate(&gate, activation)? * (up.clamp(-Activation::LIMIT, Activation::LIMIT)? + 1.0)?
            }
            _ => activate(&gate, activation)? * up,
        }
    }

    /// Uses the matrix as a table of embeddings.
    pub fn rows(&self, indices: &[u32]) -> Result<Tensor> {
        match &self.matrices[0] {
            Matrix::Packed(matrix) => matrix.rows(indices),
            Matrix::Plain(matrix) => matrix.index_select(&Tensor::new(indices, matrix.device())?, 0),
        }
    }
}

pub fn activate(gate: &Tensor, activation: Activation) -> Result<Tensor> {
    match activation {
        Activation::Silu => gate.silu(),
        Activation::Gelu => gate.gelu(),
        Activation::Sigmoid => sigmoid(gate),
        Activation::ClampedSwiglu => {
            let gate = gate.minimum(Activation::LIMIT)?;
            sigmoid(&(&gate * Activation::SLOPE)?)? * gate
        }
    }
}

pub struct Norm {
    scale: Tensor,
    epsilon: f32,
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let runs = input.contiguous()?.reshape(((), self.scale.dim(0)?))?;
        candle_nn::ops::rms_norm(&runs, &self.scale, self.epsilon)?.reshape(input.shape())
    }
}

pub struct Candle(pub Target);

impl Backend for Candle {
    type Error = error::Error;
    type Linear = Linear;
    type Norm = Norm;
    type Rope = Rotation;
    type Experts = Vec<Expert>;
    /// On the host, where routing and the delta rule run.
    type Vector = Vec<f32>;

    fn linear(&mut self, stage: usize, parts: Vec<Projection>) -> error::Result<Linear> {
        let bias = Projection::biases(&parts)?.map(|bias| self.on_stage(stage, &bias)).transpose()?;
        let matrix = |alike: &[Projection]| {
            let weights: Vec<&Weight> = alike.iter().map(|part| &part.weight).collect();
            if self.0.packed && weights[0].quantized.is_some() {
                return Packed::quantized(&weights, alike[0].inputs).map(Matrix::Packed);
            }
            let weight = stack(weights.into_iter().map(read).collect::<error::Result<_>>()?)?;
            Ok(match self.0.packed {
                true => Matrix::Packed(Packed::new(&weight)?),
                false => Matrix::Plain(self.place(stage, &weight)?),
            })
        };
        let matrices = parts.chunk_by(|a, b| a.weight.is_stored_like(&b.weight)).map(matrix);
        Ok(Linear { matrices: matrices.collect::<error::Result<_>>()?, bias })
    }

    fn norm(&mut self, stage: usize, scale: &[f32], epsilon: f64) -> error::Result<Norm> {
        Ok(Norm { scale: self.on_stage(stage, scale)?, epsilon: epsilon as f32 })
    }

    fn vector(&mut self, _: usize, values: &[f32]) -> error::Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn rope(&mut self, _: usize, rotation: Rotation) -> error::Result<Rotation> {
        Ok(rotation)
    }

    fn experts(&mut self, stage: usize, experts: Vec<ExpertWeights>) -> error::Result<Vec<Expert>> {
        let expert = |ExpertWeights { gate, up, down, .. }| {
            Ok(Expert { gate_up: self.linear(stage, vec![gate, up])?, down: self.linear(stage, vec![down])? })
        };
        experts.into_iter().map(expert).collect()
    }
}

impl Candle {
    pub fn on_stage(&self, stage: usize, values: &[f32]) -> Result<Tensor> {
        self.place(stage, &Tensor::new(values, &Device::Cpu)?)
    }

    fn place(&self, stage: usize, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_dtype(self.0.dtype)?.to_device(&self.0.devices[stage].0)
    }
}

/// Joins along the first dimension, at 32 bits if the parts' types differ.
fn stack(mut parts: Vec<Tensor>) -> Result<Tensor> {
    if parts.windows(2).any(|pair| pair[0].dtype() != pair[1].dtype()) {
        parts = parts.iter().map(|part| part.to_dtype(DType::F32)).collect::<Result<_>>()?;
    }
    Tensor::cat(&parts, 0)
}
