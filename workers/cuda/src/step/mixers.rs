//! Attention and the delta rule, which read and write what a sequence keeps.

use drover_decoder::{Attention, DeltaNet, Ops};
use drover_shared::folder::Heads;

use super::Step;
use crate::driver::Address;
use crate::inputs::{AttentionLayout, Section};
use crate::kernels::{self, MergeSplits, RopeWrite};
use crate::stage::Rows;
use crate::weights::{Cuda, address};
use crate::{EngineError, Result};

impl Step<'_> {
    pub(super) fn attention(&mut self, rows: &Rows, attention: &Attention<Cuda>) -> Result<Rows> {
        let (memory, layout) = (self.memory, self.layout);
        let tables = layout.page_tables.of(&memory.inputs);
        let (cache, slots, page_tables) = match memory.windows.address(attention.layer) {
            Some(cache) => (Some(cache), layout.window_slots, tables + 4),
            None => (memory.caches.address(attention.layer), layout.slots, tables),
        };
        let tiled = layout.attention.iter().find(|it| it.tiling.heads == attention.heads);
        let (cache, AttentionLayout { tiling, tiles, split_tokens }) =
            cache.zip(tiled).ok_or_else(no_cache)?;
        let qkv = self.project(rows, &attention.query_key_value)?;
        self.rotate_and_cache(&qkv, attention, cache, slots)?;

        let Heads { queries, keys, width, .. } = attention.heads;
        let out = self.rows(rows.count, queries * width)?;
        let (partials, partial_lse) = (memory.partials.address(), memory.partial_lse.address());
        let (heads, head_width) = (queries as i32, width as i32);
        kernels::Attention {
            out: out.address(),
            partials,
            partial_lse,
            qkv: qkv.address(),
            cache,
            sinks: address(&attention.sinks),
            tiles: tiles.of(&memory.inputs),
            page_tables,
            table_stride: layout.table_stride as i32,
            row_heads: (qkv.width / width) as i32,
            heads,
            key_heads: keys as i32,
            head_width,
            window: tiling.window() as i32,
            scale: attention.scale as f32,
        }
        .launch(self.gpu(), tiling.kernel, tiles.len)?;
        if split_tokens.len > 0 {
            let tokens = split_tokens.of(&memory.inputs);
            MergeSplits { out: out.address(), partials, partial_lse, tokens, heads, head_width }
                .launch(self.gpu(), split_tokens.len)?;
        }
        Ok(out)
    }

    fn rotate_and_cache(
        &self,
        qkv: &Rows,
        attention: &Attention<Cuda>,
        cache: Address,
        slots: Section,
    ) -> Result<()> {
        let Attention { heads, rope, norms, .. } = attention;
        let [query_norm, key_norm, value_norm] =
            norms.each_ref().map(|it| it.as_ref().map_or(0, |it| it.scale.address()));
        RopeWrite {
            qkv: qkv.address(),
            cache,
            query_norm,
            key_norm,
            value_norm,
            frequencies: rope.frequencies.address(),
            axes: rope.axes.address(),
            positions: self.layout.positions.of(&self.memory.inputs),
            slots: slots.of(&self.memory.inputs),
            heads: heads.queries as i32,
            key_heads: if attention.has_keys { heads.keys as i32 } else { 0 },
            head_width: heads.width as i32,
            pairs: rope.pairs as i32,
            epsilon: norms.iter().flatten().next().map_or(0.0, |norm| norm.epsilon),
            magnitude: rope.magnitude,
        }
        .launch(self.gpu(), qkv.count)
    }

    pub(super) fn delta(&self, mixed: &Rows, gates: &Rows, net: &DeltaNet<Cuda>) -> Result<Rows> {
        let (memory, layout, shape) = (self.memory, self.layout, net.shape);
        let out = self.rows(mixed.count, shape.value_heads * shape.value_width)?;
        let convolved = self.rows(mixed.count, mixed.width)?;
        kernels::DeltaNet {
            out: out.address(),
            convolved: convolved.address(),
            mixed: mixed.address(),
            gates: gates.address(),
            states: memory.states.address(net.layer).ok_or_else(no_cache)?,
            convolution: net.convolution.address(),
            rates: net.rates.address(),
            biases: net.biases.address(),
            runs: layout.runs.of(&memory.inputs),
            token_runs: layout.token_runs.of(&memory.inputs),
            state_stride: memory.states.bytes as u64 / 4,
            gate_stride: gates.stride() as i32,
            key_heads: shape.key_heads as i32,
            value_heads: shape.value_heads as i32,
            key_width: shape.key_width as i32,
            value_width: shape.value_width as i32,
            taps: shape.taps as i32,
        }
        .launch(self.gpu(), mixed.count, layout.runs.len)?;
        Ok(out)
    }
}

fn no_cache() -> EngineError {
    EngineError::Failed("a layer has no cache".into())
}
