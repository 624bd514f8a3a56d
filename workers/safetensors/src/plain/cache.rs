//! candle's tensors as the stores of a cache.

use std::ops::Range;

use candle_core::Tensor;
use drover_decoder::Store;

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Cached(pub Tensor);

impl Store for Cached {
    type Error = Error;

    fn tokens(&self) -> usize {
        self.0.dims()[1]
    }

    fn view(&self, tokens: Range<usize>) -> Result<Self> {
        Ok(Self(self.0.narrow(1, tokens.start, tokens.len())?))
    }

    fn moved(&self, kept: Range<usize>, room: usize) -> Result<Self> {
        let (heads, _, width) = self.0.dims3()?;
        let mut fresh = Self(Tensor::zeros((heads, room, width), self.0.dtype(), self.0.device())?);
        if !kept.is_empty() {
            fresh.write(0, &self.view(kept)?)?;
        }
        Ok(fresh)
    }

    fn write(&mut self, at: usize, new: &Self) -> Result<()> {
        Ok(self.0.slice_set(&new.0.contiguous()?, 1, at)?)
    }

    fn bytes(stores: &[Self]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stores.iter().try_for_each(|store| store.0.contiguous()?.write_bytes(&mut bytes))?;
        Ok(bytes)
    }
}
