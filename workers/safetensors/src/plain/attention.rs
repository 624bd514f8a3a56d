//! Causal attention of one sequence, with grouped heads, and perhaps a sliding window or sinks.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

/// Queries are taken in blocks, so that a long context needs no huge table of scores.
const MAX_QUERIES: usize = 64;
const MAX_SCORES: usize = 8 << 20;

pub struct Causal {
    /// Minus infinity above the diagonal, and zero elsewhere.
    mask: Tensor,
}

/// What a layer's queries see.
#[derive(Clone, Copy)]
pub struct Sight<'a> {
    pub window: Option<usize>,
    /// The step's later tokens too.
    pub looks_ahead: bool,
    /// As `[heads, 1, 1]`.
    pub sinks: Option<&'a Tensor>,
}

impl Causal {
    pub fn new(dtype: DType, device: &Device) -> Result<Self> {
        let row = |query| (0..MAX_QUERIES).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 });
        let mask = Tensor::from_iter((0..MAX_QUERIES).flat_map(row), device)?;
        Ok(Self { mask: mask.reshape((MAX_QUERIES, MAX_QUERIES))?.to_dtype(dtype)? })
    }

    /// The arguments are `[heads, tokens, width]`, and the queries are those of the last keys, already scaled.
    /// Adds blocks of `[tokens, heads * width]` to `outputs`.
    pub fn attend(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        sight: Sight,
        outputs: &mut Vec<Tensor>,
    ) -> Result<()> {
        let (heads, count, _) = queries.dims3()?;
        let length = keys.dim(1)?;
        let window = sight.window.unwrap_or(length).min(length);
        let block = (MAX_SCORES / (heads * window)).clamp(1, MAX_QUERIES);
        for start in (0..count).step_by(block) {
            let taken = block.min(count - start);
            let seen = length - count + start + taken;
            let first = (seen - taken + 1).saturating_sub(window);
            let ahead = if sight.looks_ahead { length - seen } else { 0 };
            let visible = |all: &Tensor| all.narrow(1, first, seen + ahead - first);
            let (queries, sight) =
                (queries.narrow(1, start, taken)?, Sight { window: Some(window), ..sight });
            outputs.push(self.block(&queries, &visible(keys)?, &visible(values)?, sight, ahead)?);
        }
        Ok(())
    }

    /// The last `later` keys follow those of the queries.
    fn block(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        sight: Sight,
        later: usize,
    ) -> Result<Tensor> {
        let (heads, count, width) = queries.dims3()?;
        let (key_heads, length, _) = keys.dims3()?;
        // The heads of a group become rows of one matrix, so the cache is read once and never repeated.
        let queries = queries.contiguous()?.reshape((key_heads, (), width))?;
        let scores = queries.matmul(&keys.t()?)?;
        // This view shares the scores' storage.
        let by_head = scores.reshape((heads, count, length))?;
        let hide = |mask: Tensor, first: usize| {
            let part = by_head.narrow(2, first, mask.dim(1)?)?.contiguous()?;
            by_head.slice_set(&part.broadcast_add(&mask.contiguous()?)?, 2, first)
        };
        let ahead = self.mask.narrow(0, 0, count)?.narrow(1, 0, count)?;
        // The last query has left this many keys behind, and each one before it, one fewer.
        if let behind @ 1.. = (length - later).saturating_sub(sight.window.unwrap_or(length)) {
            hide(ahead.t()?.narrow(1, count - 1 - behind, behind)?, 0)?;
        }
        if count > 1 && !sight.looks_ahead {
            // Only the block's own keys can lie ahead of a query.
            hide(ahead, length - count)?;
        }
        let weights = match sight.sinks {
            Some(sinks) => {
                let all = Tensor::cat(&[by_head, sinks.broadcast_as((heads, count, 1))?.contiguous()?], 2)?;
                softmax_last_dim(&all)?.narrow(2, 0, length)?.contiguous()?.reshape(scores.shape())?
            }
            None => softmax_last_dim(&scores)?,
        };
        let mixed = weights.matmul(values)?;
        mixed.reshape((heads, count, width))?.transpose(0, 1)?.reshape((count, heads * width))
    }
}
