//! Reads weights into MLX's arrays, one at a time.

use drover_folder::{Folder, Weight, read_into};
use drover_shared::folder::{Dtype as Stored, Tensor};
use mlx_rs::{Array, Dtype};

use super::linear::{Linear, Matrix, Norm, Scales};
use super::times;
use crate::error::{Result, invalid};

pub struct Loader<'a> {
    pub folder: &'a Folder,
    /// Of activations, the cache, and every weight that is not packed.
    dtype: Dtype,
    on_gpu: bool,
}

impl<'a> Loader<'a> {
    /// The model runs in the type that its embeddings are stored in.
    pub fn new(folder: &'a Folder, on_gpu: bool) -> Result<Self> {
        let embeddings = folder.embeddings()?;
        let floats = embeddings.quantized.as_ref().map_or(&embeddings.stored, |quantized| &quantized.scales);
        let dtype = match stored_type(floats)? {
            // Gemma's activations, which start out scaled up, overflow it.
            Dtype::Float16 if folder.family.embedding_scale > 1.0 => Dtype::Bfloat16,
            dtype => dtype,
        };
        Ok(Self { folder, dtype, on_gpu })
    }

    pub fn linear(&self, module: &str, outputs: usize, inputs: usize) -> Result<Linear> {
        let source = &self.folder.source;
        let linear = self.table(&source.weight(&format!("{module}.weight"), &[outputs, inputs])?)?;
        let bias = source.bias(module, outputs)?.map(|bias| self.floats(&bias.stored)).transpose()?;
        Ok(Linear { bias, ..linear })
    }

    /// An adapter's change stays apart, since merging it would mean quantizing again.
    pub fn table(&self, weight: &Weight) -> Result<Linear> {
        let low_rank = match &weight.low_rank {
            Some(change) => {
                let up = times(&self.floats(&change.up)?, change.scale)?;
                up.eval()?;
                Some((self.floats(&change.down)?, up))
            }
            None => None,
        };
        Ok(Linear {
            matrix: self.matrix(std::slice::from_ref(weight), &[], self.dtype)?,
            bias: None,
            low_rank,
        })
    }

    /// One matrix of each of a layer's experts, as `[count, outputs, inputs]`.
    pub fn experts(&self, mlp: &str, module: &str, [count, outputs, inputs]: [usize; 3]) -> Result<Matrix> {
        let name = |index| format!("{mlp}.experts.{index}.{module}.weight");
        let weights = (0..count).map(|index| self.folder.source.weight(&name(index), &[outputs, inputs]));
        let weights = weights.collect::<std::result::Result<Vec<_>, _>>()?;
        if let Some(index) = weights.iter().position(|weight| weight.low_rank.is_some()) {
            return Err(invalid(format!(
                "the MLX worker cannot apply an adapter to the expert `{}`; merge the adapter into the model first",
                name(index)
            )));
        }
        // On the CPU, MLX gathers plain matrices only at 32 bits.
        let is_plain = weights.iter().all(|weight| weight.quantized.is_none());
        let dtype = if is_plain && !self.on_gpu { Dtype::Float32 } else { self.dtype };
        self.matrix(&weights, &[count], dtype)
    }

    pub fn norm(&self, module: &str, width: usize) -> Result<Norm> {
        let stored = self.folder.source.weight(&format!("{module}.weight"), &[width])?.stored;
        let offset = Array::from_f32(self.folder.family.norm_offset as f32);
        let scale = read(&[&stored], &[], Dtype::Float32)?.add(offset)?.as_dtype(self.dtype)?;
        scale.eval()?;
        Ok(Norm { scale, epsilon: self.folder.config.norm_epsilon as f32 })
    }

    fn floats(&self, tensor: &Tensor) -> Result<Array> {
        read(&[tensor], &[], self.dtype)
    }

    fn matrix(&self, weights: &[Weight], outer: &[usize], dtype: Dtype) -> Result<Matrix> {
        let stored: Vec<_> = weights.iter().map(|weight| &weight.stored).collect();
        let quantized: Vec<_> = weights.iter().filter_map(|weight| weight.quantized.as_ref()).collect();
        let Some(first) = quantized.first() else {
            return Ok(Matrix { weights: read(&stored, outer, dtype)?, scales: None });
        };
        let (scales, biases): (Vec<_>, Vec<_>) = quantized.iter().map(|it| (&it.scales, &it.biases)).unzip();
        let weights = read(&stored, outer, Dtype::Uint32)?;
        let (scales, biases) = (read(&scales, outer, dtype)?, read(&biases, outer, dtype)?);
        let (group, bits) = (first.group as i32, first.bits as i32);
        let is_slow_at_16_bits = !self.on_gpu && dtype != Dtype::Float32;
        let scales = Scales { scales, biases, group, bits, is_slow_at_16_bits };
        Ok(Matrix { weights, scales: Some(scales) })
    }
}

/// Tensors of one type and shape, end to end, as an array with the dimensions `outer` before their own.
#[allow(unsafe_code)]
fn read(tensors: &[&Tensor], outer: &[usize], dtype: Dtype) -> Result<Array> {
    let first = tensors[0];
    let stored = stored_type(first)?;
    let shape = [outer, &first.shape].concat();
    let number_bytes = if matches!(stored, Dtype::Float32 | Dtype::Uint32) { 4 } else { 2 };
    let needed = shape.iter().try_fold(number_bytes, |total: usize, size| total.checked_mul(*size));
    let mut bytes = Vec::with_capacity(tensors.iter().map(|tensor| tensor.bytes as usize).sum());
    for tensor in tensors {
        read_into(&mut bytes, tensor)?;
    }
    let are_alike = tensors.iter().all(|tensor| tensor.dtype == first.dtype && tensor.shape == first.shape);
    if !are_alike || needed != Some(bytes.len()) {
        let file = first.file.display();
        return Err(invalid(format!(
            "in {file}, the tensors of shape {shape:?} do not fit together; download it again"
        )));
    }
    let shape: Vec<i32> = shape.into_iter().map(|size| size as i32).collect();
    // SAFETY: `bytes` holds exactly the numbers of this shape and type, as checked above, and MLX copies them.
    let array = unsafe { Array::from_raw_data(bytes.as_ptr().cast(), &shape, stored) }.as_dtype(dtype)?;
    drop(bytes);
    // Now, so that the array in its stored type is freed before the next is read.
    array.eval()?;
    Ok(array)
}

fn stored_type(tensor: &Tensor) -> Result<Dtype> {
    match &tensor.dtype {
        Stored::F32 => Ok(Dtype::Float32),
        Stored::F16 => Ok(Dtype::Float16),
        Stored::Bf16 => Ok(Dtype::Bfloat16),
        Stored::Other(name) if name == "U32" => Ok(Dtype::Uint32),
        Stored::Other(name) => Err(invalid(format!(
            "{} is quantized with {name}; use unquantized weights",
            tensor.file.display()
        ))),
    }
}
