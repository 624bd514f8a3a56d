//! Reads one weight into a tensor on the CPU.

use candle_core::{DType, Device, Tensor};
use drover_folder::{LowRank, Weight, read_into};
use drover_shared::folder::{self, Dtype};

use crate::error::{Result, invalid};

/// In its stored type. An adapter's change is added at 32 bits and rounded once, as PEFT's own merge does.
pub fn read(weight: &Weight) -> Result<Tensor> {
    let stored = tensor(&weight.stored)?;
    let Some(LowRank { down, up, scale }) = &weight.low_rank else { return Ok(stored) };
    let delta = (tensor(up)?.to_dtype(DType::F32)? * *scale)?.matmul(&tensor(down)?.to_dtype(DType::F32)?)?;
    Ok((stored.to_dtype(DType::F32)? + delta)?.to_dtype(stored.dtype())?)
}

pub fn tensor(stored: &folder::Tensor) -> Result<Tensor> {
    let dtype = match &stored.dtype {
        Dtype::F32 => DType::F32,
        Dtype::F16 => DType::F16,
        Dtype::Bf16 => DType::BF16,
        Dtype::Other(name) => {
            let file = stored.file.display();
            return Err(invalid(format!("{file} is quantized with {name}; use unquantized weights")));
        }
    };
    let mut bytes = Vec::new();
    read_into(&mut bytes, stored)?;
    Ok(Tensor::from_raw_buffer(&bytes, dtype, &stored.shape, &Device::Cpu)?)
}
