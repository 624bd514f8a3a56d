//! Reads weights into MLX's arrays, one at a time.

use drover_decoder::{Backend, ExpertWeights, Projection, Rotation};
use drover_folder::{EMBEDDINGS, Folder, Mode, Stored, Weight, WeightSource};
use drover_shared::folder::Dtype as StoredType;
use mlx_rs::{Array, Dtype, ops, transforms};

use super::experts::{Experts, Stack};
use super::linear::{Linear, Linears, Matrix, Norm};
use super::quantized::Quantized;
use super::rotary::Rotary;
use super::{dimensions, times};
use crate::error::{Error, Result, invalid};

/// MLX has no product for FP8 with scales of any value. Eight affine bits in groups of this size hold them nearly whole.
const FP8_GROUP: usize = 32;

#[derive(Clone, Copy)]
pub struct Loader {
    /// Of activations, the cache, and every weight that is not packed.
    pub dtype: Dtype,
    on_gpu: bool,
}

impl Backend for Loader {
    type Error = Error;
    type Linear = Linears;
    type Norm = Norm;
    type Rope = Rotary;
    type Experts = Experts;
    type Vector = Array;

    fn linear(&mut self, _: usize, parts: Vec<Projection>) -> Result<Linears> {
        parts.iter().map(|part| self.projection(part)).collect::<Result<_>>().map(Linears)
    }

    fn norm(&mut self, stage: usize, scale: &[f32], epsilon: f64) -> Result<Norm> {
        let scale = self.vector(stage, scale)?.as_dtype(self.dtype)?;
        scale.eval()?;
        Ok(Norm { scale, epsilon: epsilon as f32 })
    }

    fn vector(&mut self, _: usize, values: &[f32]) -> Result<Array> {
        Ok(Array::from_slice(values, &[values.len() as i32]))
    }

    fn rope(&mut self, _: usize, rotation: Rotation) -> Result<Rotary> {
        Ok(Rotary::new(rotation))
    }

    fn experts(&mut self, _: usize, experts: Vec<ExpertWeights>) -> Result<Experts> {
        Ok(Experts {
            gate: self.stack(&experts, |expert| &expert.gate)?,
            up: self.stack(&experts, |expert| &expert.up)?,
            down: self.stack(&experts, |expert| &expert.down)?,
        })
    }
}

impl Loader {
    /// The model runs in the type that its embeddings are stored in, or their scales, or else its last norm.
    pub fn new(folder: &Folder, on_gpu: bool) -> Result<Self> {
        let embeddings = folder.weight(EMBEDDINGS, &[folder.family.vocabulary, folder.family.width])?;
        let floats = embeddings.quantized.map_or(embeddings.stored, |quantized| quantized.scales);
        let norm = folder.weight("model.norm.weight", &[folder.family.width])?.stored;
        let dtype = match stored_type(if floats.dtype().is_float() { &floats } else { &norm })? {
            // Gemma's activations, which start out scaled up, overflow it.
            Dtype::Float16 if folder.family.embedding_scale > 1.0 => Dtype::Bfloat16,
            dtype => dtype,
        };
        Ok(Self { dtype, on_gpu })
    }

    /// An adapter's change stays apart, since merging it would mean quantizing again.
    fn projection(&self, Projection { weight, bias, inputs, .. }: &Projection) -> Result<Linear> {
        let floats = |stored| read(&[stored], &[], Some(self.dtype));
        let low_rank = match &weight.low_rank {
            Some(change) => {
                let up = times(&floats(&change.up)?, change.scale)?;
                up.eval()?;
                Some((floats(&change.down)?, up))
            }
            None => None,
        };
        Ok(Linear {
            matrix: self.matrix(&[weight], &[], *inputs)?,
            bias: bias.as_ref().map(|bias| floats(&bias.stored)).transpose()?,
            low_rank,
        })
    }

    /// One matrix of each of a layer's experts, as `[count, outputs, inputs]`.
    fn stack(&self, experts: &[ExpertWeights], part: fn(&ExpertWeights) -> &Projection) -> Result<Stack> {
        if let Some(expert) = experts.iter().find(|expert| part(expert).weight.low_rank.is_some()) {
            return Err(invalid(format!(
                "the MLX worker cannot apply an adapter to the expert `{}`; merge the adapter into the model first",
                expert.module
            )));
        }
        let weights: Vec<&Weight> = experts.iter().map(|expert| &part(expert).weight).collect();
        let biases: Option<Vec<_>> = experts.iter().map(|it| Some(&part(it).bias.as_ref()?.stored)).collect();
        Ok(Stack {
            matrices: self.matrix(&weights, &[experts.len()], part(&experts[0]).inputs)?,
            biases: biases.map(|all| read(&all, &[experts.len(), 1], Some(self.dtype))).transpose()?,
        })
    }

    fn matrix(&self, weights: &[&Weight], outer: &[usize], inputs: usize) -> Result<Matrix> {
        // On the CPU, MLX gathers plain matrices only at 32 bits.
        let plain_type = if outer.is_empty() || self.on_gpu { self.dtype } else { Dtype::Float32 };
        let stored: Vec<_> = weights.iter().map(|weight| &weight.stored).collect();
        let quantized: Vec<_> = weights.iter().filter_map(|weight| weight.quantized.as_ref()).collect();
        let Some(first) = quantized.first() else {
            return read(&stored, outer, Some(plain_type)).map(Matrix::Plain);
        };
        let is_slow_at_16_bits = !self.on_gpu && self.dtype != Dtype::Float32;
        let mode = match first.mode {
            Mode::Affine => c"affine",
            Mode::Mxfp4 => c"mxfp4",
            Mode::Mxfp8 => c"mxfp8",
            Mode::Nvfp4 => c"nvfp4",
            Mode::Fp8 => {
                let floats = weights
                    .iter()
                    .map(|weight| weight.floats())
                    .collect::<std::result::Result<Vec<_>, _>>()?;
                let shape = dimensions(&[outer, &stored[0].shape()].concat());
                let array = Array::from_slice(&floats.concat(), &shape);
                return match inputs.is_multiple_of(FP8_GROUP) {
                    true => Ok(Matrix::Packed { weights: self.at_8_bits(&array)?, is_slow_at_16_bits }),
                    false => Ok(Matrix::Plain(array.as_dtype(plain_type)?)),
                };
            }
        };
        let scales: Vec<_> = quantized.iter().map(|it| &it.scales).collect();
        let biases: Option<Vec<_>> = quantized.iter().map(|it| it.biases.as_ref()).collect();
        let weights = Quantized {
            words: read(&stored, outer, None)?.view_dtype(Dtype::Uint32)?,
            scales: read(&scales, outer, biases.as_ref().map(|_| self.dtype))?,
            biases: biases.map(|all| read(&all, outer, Some(self.dtype))).transpose()?,
            mode,
            group: first.group as i32,
            bits: first.bits as i32,
        };
        weights.words.eval()?;
        Ok(Matrix::Packed { weights, is_slow_at_16_bits })
    }

    fn at_8_bits(&self, floats: &Array) -> Result<Quantized> {
        let (words, scales, biases) = ops::quantize(floats.as_dtype(self.dtype)?, FP8_GROUP as i32, 8)?;
        transforms::eval([&words, &scales, &biases])?;
        Ok(Quantized {
            words,
            scales,
            biases: Some(biases),
            mode: c"affine",
            group: FP8_GROUP as i32,
            bits: 8,
        })
    }
}

/// Tensors of one type and shape, end to end, as an array with the dimensions `outer` before their own.
#[allow(unsafe_code)]
fn read(tensors: &[&Stored], outer: &[usize], dtype: Option<Dtype>) -> Result<Array> {
    let (first, mut bytes) = (tensors[0], Vec::new());
    let (stored, shape) = (stored_type(first)?, [outer, &first.shape()].concat());
    let needed =
        shape.iter().try_fold(first.dtype().bytes().unwrap_or(0), |total, size| total.checked_mul(*size));
    tensors.iter().try_for_each(|tensor| tensor.read_into(&mut bytes))?;
    let are_alike = tensors.iter().all(|it| it.dtype() == first.dtype() && it.shape() == first.shape());
    if !are_alike || needed != Some(bytes.len()) {
        return Err(invalid(format!(
            "the tensors of shape {shape:?} do not fit together; download the model again"
        )));
    }
    // SAFETY: `bytes` holds exactly the numbers of this shape and type, as checked above, and MLX copies them.
    let array = unsafe { Array::from_raw_data(bytes.as_ptr().cast(), &dimensions(&shape), stored) };
    let array = array.as_dtype(dtype.unwrap_or(stored))?;
    drop(bytes);
    // Now, so that the array in its stored type is freed before the next is read.
    array.eval()?;
    Ok(array)
}

fn stored_type(stored: &Stored) -> Result<Dtype> {
    match stored.dtype() {
        StoredType::F32 => Ok(Dtype::Float32),
        StoredType::F16 => Ok(Dtype::Float16),
        StoredType::Bf16 => Ok(Dtype::Bfloat16),
        StoredType::U8 => Ok(Dtype::Uint8),
        StoredType::U32 => Ok(Dtype::Uint32),
        other => {
            Err(invalid(format!("a tensor is quantized with {}; use unquantized weights", other.name())))
        }
    }
}
