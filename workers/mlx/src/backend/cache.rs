//! One sequence's keys and values, in room that comes a block at a time. MLX writes in place as long as nothing
//! else holds the array.

use mlx_rs::ops::indexing::{TryIndexMutOp, TryIndexOp};
use mlx_rs::{Array, Dtype, ops, transforms};

use crate::error::{Result, invalid};

const BLOCK_TOKENS: i32 = drover_folder::CACHE_BLOCK_TOKENS as i32;

const TYPES: [Dtype; 3] = [Dtype::Float32, Dtype::Float16, Dtype::Bfloat16];

/// It does not know its length: each call says how much of it counts.
pub struct Cache {
    /// Each layer's keys and then its values, as `[1, heads, room, width]`.
    stores: Vec<Option<Array>>,
}

impl Cache {
    pub fn new(layers: usize) -> Self {
        Self { stores: vec![None; 2 * layers] }
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.stores.iter().flatten()
    }

    /// Writes `[1, heads, tokens, width]` from `position` on. Returns the keys and values up to their end.
    pub fn append(
        &mut self,
        layer: usize,
        position: i32,
        keys: &Array,
        values: &Array,
    ) -> Result<(Array, Array)> {
        let end = position + keys.dim(2);
        let write = |slot: &mut Option<Array>, new: &Array| -> Result<Array> {
            let mut store = match slot.take() {
                Some(store) if store.dim(2) >= end => store,
                Some(store) => copy(&store, position, end)?,
                None => copy(new, 0, end)?,
            };
            store.try_index_mut((.., .., position..end), new)?;
            Ok(slot.insert(store).try_index((.., .., ..end))?)
        };
        Ok((write(&mut self.stores[2 * layer], keys)?, write(&mut self.stores[2 * layer + 1], values)?))
    }

    /// Gives room back, since the runtime now counts it as free. A short cut, as after a wrong guess, copies nothing.
    pub fn truncate(&mut self, length: i32) -> Result<()> {
        if self.arrays().any(|store| store.dim(2) >= length + BLOCK_TOKENS * 3 / 2) {
            *self = self.fork(length)?;
        }
        Ok(())
    }

    /// The index of the type in [`TYPES`], and then every store's `[heads, len, width]`.
    pub fn save(&self, position: i32, len: i32) -> Result<Vec<u8>> {
        let dtype = self.arrays().next().map(Array::dtype);
        let index = TYPES.iter().position(|&known| Some(known) == dtype);
        let mut bytes = vec![index.ok_or_else(|| invalid("the cache has an unknown type"))? as u8];
        let part = |store: &Array| Ok(store.try_index((.., .., position..position + len))?.reshape(&[-1])?);
        let parts = self.arrays().map(part).collect::<Result<Vec<_>>>()?;
        bytes.extend(ops::concatenate(&parts, 0)?.view_dtype(Dtype::Uint8)?.to_vec_exact::<u8>()?);
        Ok(bytes)
    }

    /// Appends what [`Cache::save`] gave. `shapes` has each layer's `[1, heads, tokens, width]`.
    pub fn restore(&mut self, position: i32, shapes: &[[i32; 4]], bytes: &[u8]) -> Result<()> {
        let damaged = || invalid("a saved block is of another model");
        let (&index, bytes) = bytes.split_first().ok_or_else(damaged)?;
        let dtype = *TYPES.get(usize::from(index)).ok_or_else(damaged)?;
        let numbers = Array::from_slice(bytes, &[bytes.len() as i32]).view_dtype(dtype)?;
        if numbers.dim(0) != shapes.iter().map(|shape| 2 * shape.iter().product::<i32>()).sum::<i32>() {
            return Err(damaged());
        }
        let mut end = 0;
        for (layer, shape) in shapes.iter().enumerate() {
            let mut next = || {
                let start = end;
                end += shape.iter().product::<i32>();
                numbers.try_index(start..end)?.reshape(shape)
            };
            self.append(layer, position, &next()?, &next()?)?;
        }
        Ok(transforms::eval(self.arrays())?)
    }

    pub fn fork(&self, length: i32) -> Result<Self> {
        let copied =
            |store: &Option<Array>| store.as_ref().map(|store| copy(store, length, length + 1)).transpose();
        let fork = Self { stores: self.stores.iter().map(copied).collect::<Result<_>>()? };
        // Until it is evaluated, it holds all of its origin.
        transforms::eval(fork.arrays())?;
        Ok(fork)
    }
}

/// New storage with room for `room` tokens, and the first `kept` of `store` in it.
fn copy(store: &Array, kept: i32, room: i32) -> Result<Array> {
    let free = (room + BLOCK_TOKENS - 1) / BLOCK_TOKENS * BLOCK_TOKENS - kept;
    let zeros = ops::zeros_dtype(&[1, store.dim(1), free, store.dim(3)], store.dtype())?;
    if kept == 0 {
        return Ok(zeros);
    }
    Ok(ops::concatenate(&[store.try_index((.., .., ..kept))?, zeros], 2)?)
}
