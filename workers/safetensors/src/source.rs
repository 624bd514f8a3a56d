//! Reads one weight into a tensor on the CPU.

use candle_core::{DType, Device, Tensor};
use drover_folder::{LowRank, Stored, Weight};
use drover_shared::folder::Dtype;

use crate::error::{Result, invalid};

/// In its stored type, or at 32 bits if it is quantized. An adapter's change is added at 32 bits and rounded once, as
/// PEFT's own merge does.
pub fn read(weight: &Weight) -> Result<Tensor> {
    weight.check_mergeable()?;
    if weight.quantized.is_some() {
        return Ok(Tensor::from_vec(weight.floats()?, (weight.stored.shape()[0], ()), &Device::Cpu)?);
    }
    let stored = tensor(&weight.stored)?;
    let Some(LowRank { down, up, scale }) = &weight.low_rank else { return Ok(stored) };
    let delta = (tensor(up)?.to_dtype(DType::F32)? * *scale)?.matmul(&tensor(down)?.to_dtype(DType::F32)?)?;
    Ok((stored.to_dtype(DType::F32)? + delta)?.to_dtype(stored.dtype())?)
}

pub fn tensor(stored: &Stored) -> Result<Tensor> {
    let dtype = match stored.dtype() {
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::Bf16 => DType::BF16,
        other => {
            return Err(invalid(format!(
                "a tensor is quantized with {}; use unquantized weights",
                other.name()
            )));
        }
    };
    let mut bytes = Vec::new();
    stored.read_into(&mut bytes)?;
    Ok(Tensor::from_raw_buffer(&bytes, dtype, &stored.shape(), &Device::Cpu)?)
}
