use candle_core::{DType, Device, Result, Tensor};
use candle_nn::rotary_emb::rope_thd;
use drover_decoder::Rotation;
use drover_runtime::Batch;

/// Computed for each step's positions, which costs little and needs no table as long as the context.
#[derive(Clone)]
pub struct Angles {
    cosines: Tensor,
    sines: Tensor,
}

impl Angles {
    pub fn new(rotation: &Rotation, batch: &Batch, dtype: DType, device: &Device) -> Result<Self> {
        let (cosines, sines) = rotation.table(&batch.positions());
        let table = |values| Tensor::from_vec(values, (batch.tokens.len(), ()), device)?.to_dtype(dtype);
        Ok(Self { cosines: table(cosines)?, sines: table(sines)? })
    }

    /// Rotates `[tokens, heads, width]`, or the start of each head where there are fewer angles than pairs.
    pub fn rotate(&self, heads: &Tensor) -> Result<Tensor> {
        let (width, rotated) = (heads.dim(2)?, 2 * self.cosines.dim(1)?);
        let start = heads.narrow(2, 0, rotated)?.contiguous()?.unsqueeze(0)?;
        let start = rope_thd(&start, &self.cosines, &self.sines)?.squeeze(0)?;
        if rotated == width {
            return Ok(start);
        }
        Tensor::cat(&[start, heads.narrow(2, rotated, width - rotated)?.contiguous()?], 2)
    }
}
