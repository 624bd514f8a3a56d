//! MLX's arrays as the stores of a cache. MLX writes in place as long as nothing else holds the array.

use std::ops::Range;

use drover_decoder::Store;
use mlx_rs::ops::indexing::{TryIndexMutOp, TryIndexOp};
use mlx_rs::{Array, Dtype, ops};

use super::dimensions;
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Cached(pub Array);

impl Cached {
    pub fn from_bytes(bytes: &[u8], shape: [usize; 3], dtype: Dtype) -> Result<Self> {
        Ok(Self(
            Array::from_slice(bytes, &[bytes.len() as i32])
                .view_dtype(dtype)?
                .reshape(&dimensions(&shape))?,
        ))
    }
}

impl Store for Cached {
    type Error = Error;

    fn tokens(&self) -> usize {
        self.0.dim(1) as usize
    }

    fn view(&self, tokens: Range<usize>) -> Result<Self> {
        Ok(Self(self.0.try_index((.., tokens.start as i32..tokens.end as i32))?))
    }

    fn moved(&self, kept: Range<usize>, room: usize) -> Result<Self> {
        let zeros =
            ops::zeros_dtype(&[self.0.dim(0), (room - kept.len()) as i32, self.0.dim(2)], self.0.dtype())?;
        Ok(Self(if kept.is_empty() { zeros } else { ops::concatenate(&[self.view(kept)?.0, zeros], 1)? }))
    }

    fn write(&mut self, at: usize, new: &Self) -> Result<()> {
        Ok(self.0.try_index_mut((.., at as i32..(at + new.tokens()) as i32), &new.0)?)
    }

    fn bytes(stores: &[Self]) -> Result<Vec<u8>> {
        if stores.is_empty() {
            return Ok(Vec::new());
        }
        let parts = stores.iter().map(|store| Ok(store.0.reshape(&[-1])?.view_dtype(Dtype::Uint8)?));
        Ok(ops::concatenate(&parts.collect::<Result<Vec<_>>>()?, 0)?.to_vec_exact::<u8>()?)
    }
}
