//! One sequence's keys and values. Tokens are written in place, into room that comes a block at a time.

use candle_core::{DType, Device, Result, Tensor};
use drover_folder::CACHE_BLOCK_TOKENS;

/// It does not know its length: each call says how much of it counts.
pub struct Cache {
    /// For each layer, `[key heads and then value heads, room, width]`.
    layers: Vec<Option<Tensor>>,
}

impl Cache {
    pub fn new(layers: usize) -> Self {
        Self { layers: vec![None; layers] }
    }

    /// Writes `[heads, tokens, width]` from `position` on. Returns views of the keys and values up to their end.
    pub fn append(
        &mut self,
        layer: usize,
        position: usize,
        keys: &Tensor,
        values: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let (heads, count, _) = keys.dims3()?;
        let end = position + count;
        let new = Tensor::cat(&[keys, values], 0)?.contiguous()?;
        let store = match self.layers[layer].take() {
            Some(store) if store.dim(1)? >= end => store,
            Some(store) => copy(&store, position, end)?,
            None => copy(&new, 0, end)?,
        };
        store.slice_set(&new, 1, position)?;
        let filled = self.layers[layer].insert(store).narrow(1, 0, end)?;
        Ok((filled.narrow(0, 0, heads)?, filled.narrow(0, heads, heads)?))
    }

    /// Gives room back, since the runtime now counts it as free. A short cut, as after a wrong guess, copies nothing.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        for store in self.layers.iter_mut().flatten() {
            if store.dim(1)? >= length + CACHE_BLOCK_TOKENS * 3 / 2 {
                *store = copy(store, length, length)?;
            }
        }
        Ok(())
    }

    /// Every layer's `[key heads and then value heads, len, width]`, end to end.
    pub fn save(&self, position: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for store in self.layers.iter().flatten() {
            store.narrow(1, position, len)?.contiguous()?.write_bytes(&mut bytes)?;
        }
        Ok(bytes)
    }

    /// Appends one layer's part of what [`Cache::save`] gave.
    pub fn restore(
        &mut self,
        layer: usize,
        position: usize,
        bytes: &[u8],
        shape @ [heads, ..]: [usize; 3],
        dtype: DType,
        device: &Device,
    ) -> Result<()> {
        let saved = Tensor::from_raw_buffer(bytes, dtype, &shape, device)?;
        let [keys, values] = [0, heads / 2].map(|first| saved.narrow(0, first, heads / 2));
        self.append(layer, position, &keys?, &values?).map(drop)
    }

    pub fn fork(&self, length: usize) -> Result<Self> {
        let layers = self
            .layers
            .iter()
            .map(|store| store.as_ref().map(|store| copy(store, length, length)).transpose());
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }
}

/// New storage with room for `room` tokens, and the first `kept` of `store` in it.
fn copy(store: &Tensor, kept: usize, room: usize) -> Result<Tensor> {
    let (heads, _, width) = store.dims3()?;
    let fresh = Tensor::zeros(
        (heads, room.next_multiple_of(CACHE_BLOCK_TOKENS), width),
        store.dtype(),
        store.device(),
    )?;
    if kept > 0 {
        fresh.slice_set(&store.narrow(1, 0, kept)?.contiguous()?, 1, 0)?;
    }
    Ok(fresh)
}
