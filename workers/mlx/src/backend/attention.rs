//! Attention of one sequence, with grouped heads, and perhaps a sliding window or sinks.

use std::ops::Range;

use mlx_rs::fast::{ScaledDotProductAttentionMask as Mask, scaled_dot_product_attention};
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, ops};

use crate::error::Result;

/// Queries are taken in blocks, since MLX makes a table of scores for the heads that it has no fused kernel for.
const MAX_SCORES: i32 = 64 << 20;

/// What a layer's queries see.
pub struct Sight {
    pub scale: f32,
    pub window: Option<i32>,
    /// The step's later tokens too.
    pub looks_ahead: bool,
    pub sinks: Option<Array>,
}

impl Sight {
    /// The arguments are `[heads, tokens, width]`, and the queries are those of the last keys.
    /// Adds blocks of `[tokens, heads * width]` to `outputs`.
    pub fn attend(
        &self,
        queries: &Array,
        keys: &Array,
        values: &Array,
        outputs: &mut Vec<Array>,
    ) -> Result<()> {
        let (heads, count, length) = (queries.dim(0), queries.dim(1), keys.dim(1));
        let window = self.window.unwrap_or(length).min(length);
        let block = (MAX_SCORES / heads / window).max(1);
        for start in (0..count).step_by(block as usize) {
            let taken = block.min(count - start);
            let own = length - count + start;
            let (first, end) =
                ((own + 1 - window).max(0), if self.looks_ahead { length } else { own + taken });
            let part = |all: &Array, tokens: Range<i32>| all.try_index((.., tokens))?.expand_dims(0);
            let is_cut = own + taken - first > window;
            let band = is_cut.then(|| self.band(own..own + taken, first..end, window)).transpose()?;
            let mask =
                band.as_ref().map(Mask::Array).or((taken > 1 && !self.looks_ahead).then_some(Mask::Causal));
            let (queries, keys, values) =
                (part(queries, start..start + taken)?, part(keys, first..end)?, part(values, first..end)?);
            let mixed =
                scaled_dot_product_attention(queries, keys, values, self.scale, mask, self.sinks.as_ref())?;
            outputs.push(mixed.swap_axes(1, 2)?.reshape(&[taken, -1])?);
        }
        Ok(())
    }

    /// Which keys each query may see.
    fn band(&self, queries: Range<i32>, keys: Range<i32>, window: i32) -> Result<Array> {
        let own = ops::arange::<_, i32>(queries.start, queries.end, None)?.expand_dims(1)?;
        let distance = own.subtract(ops::arange::<_, i32>(keys.start, keys.end, None)?)?;
        let nearest = if self.looks_ahead { i32::MIN } else { 0 };
        Ok(distance.ge(Array::from_int(nearest))?.logical_and(distance.lt(Array::from_int(window))?)?)
    }
}
