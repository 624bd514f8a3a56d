//! The decoder's two kinds of weight, and how they reach their device.

use candle_core::{DType, Device, Result, Tensor};
use drover_folder::Folder;

use super::packed::Packed;
use crate::source::read;
use crate::{Target, error};

pub struct Linear {
    matrix: Matrix,
    bias: Option<Tensor>,
}

/// `[outputs, inputs]`.
enum Matrix {
    Packed(Packed),
    Plain(Tensor),
}

impl Linear {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = match &self.matrix {
            Matrix::Packed(matrix) => input.contiguous()?.apply_op1_no_bwd(matrix)?,
            Matrix::Plain(matrix) => input.matmul(&matrix.t()?)?,
        };
        match &self.bias {
            Some(bias) => output.broadcast_add(bias),
            None => Ok(output),
        }
    }

    /// Uses the matrix as a table of embeddings.
    pub fn rows(&self, indices: &[u32]) -> Result<Tensor> {
        match &self.matrix {
            Matrix::Packed(matrix) => matrix.rows(indices),
            Matrix::Plain(matrix) => matrix.index_select(&Tensor::new(indices, matrix.device())?, 0),
        }
    }
}

pub struct Norm {
    scale: Tensor,
    epsilon: f32,
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        candle_nn::ops::rms_norm(&input.contiguous()?, &self.scale, self.epsilon)
    }
}

/// Reads weights onto one device.
pub struct Loader<'a> {
    pub folder: &'a Folder,
    pub target: &'a Target,
    pub device: &'a Device,
}

impl Loader<'_> {
    /// One layer for the modules under `parent`, by name and output size, which all read the same input.
    pub fn fused(&self, parent: &str, modules: &[(&str, usize)], inputs: usize) -> error::Result<Linear> {
        let (mut weights, mut biases, mut is_biased) = (Vec::new(), Vec::new(), false);
        for &(module, outputs) in modules {
            let module = format!("{parent}.{module}");
            weights.push(read(&self.folder.source.weight(&format!("{module}.weight"), &[outputs, inputs])?)?);
            biases.push(if let Some(bias) = self.folder.source.bias(&module, outputs)? {
                is_biased = true;
                read(&bias)?
            } else {
                Tensor::zeros(outputs, DType::F32, &Device::Cpu)?
            });
        }
        let bias = is_biased.then(|| self.place(&stack(biases)?)).transpose()?;
        Ok(Linear { bias, ..self.matrix(stack(weights)?)? })
    }

    pub fn matrix(&self, weight: Tensor) -> Result<Linear> {
        let matrix = if self.target.packed {
            Matrix::Packed(Packed::new(&weight)?)
        } else {
            Matrix::Plain(self.place(&weight)?)
        };
        Ok(Linear { matrix, bias: None })
    }

    pub fn norm(&self, module: &str, width: usize) -> error::Result<Norm> {
        let stored = read(&self.folder.source.weight(&format!("{module}.weight"), &[width])?)?;
        let scale = (stored.to_dtype(DType::F32)? + self.folder.family.norm_offset)?;
        Ok(Norm { scale: self.place(&scale)?, epsilon: self.folder.config.norm_epsilon as f32 })
    }

    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.to_dtype(self.target.dtype)?.to_device(self.device)
    }
}

/// Joins along the first dimension, at 32 bits if the parts' types differ.
fn stack(mut parts: Vec<Tensor>) -> Result<Tensor> {
    if parts.windows(2).any(|pair| pair[0].dtype() != pair[1].dtype()) {
        parts = parts.iter().map(|part| part.to_dtype(DType::F32)).collect::<Result<_>>()?;
    }
    Tensor::cat(&parts, 0)
}
