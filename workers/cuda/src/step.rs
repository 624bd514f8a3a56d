//! The decoder's operations, as launches on one GPU. None waits or copies to the host, so a graph can record them.

use drover_decoder::{Attention, Mixture, Ops};
use drover_shared::folder::{Activation, Experts, Heads};

use crate::driver::{Address, Buffer, Element, Gpu, Product};
use crate::inputs::{AttentionLayout, Layout};
use crate::kernels::{
    self, AddBias, AddNorm, ExpertProduct, ExpertTiles, Gate, Gather, GroupChoices, MergeSplits, MixExperts,
    RopeWrite, Route, VECTOR, activation_code,
};
use crate::stage::{Rows, StageMemory};
use crate::weights::{Cuda, Linear, Norm};
use crate::{EngineError, Result};

pub struct Step<'a> {
    pub memory: &'a StageMemory,
    pub layout: &'a Layout,
    /// Only the last stage writes to it.
    pub logits: &'a Buffer,
}

/// The numbers from one row of F32 outputs to the next. cuBLAS is fastest when rows are aligned.
pub fn wide_stride(outputs: usize) -> usize {
    outputs.next_multiple_of(VECTOR)
}

impl Step<'_> {
    pub fn residual(&self, width: usize) -> Rows {
        Rows { buffer: self.memory.residual.clone(), count: self.layout.rows, width }
    }

    fn gpu(&self) -> &Gpu {
        &self.memory.gpu
    }

    fn rows(&self, count: usize, width: usize) -> Result<Rows> {
        Ok(Rows { buffer: self.memory.scratch(2 * width)?, count, width })
    }

    fn multiply(&self, rows: &Rows, linear: &Linear, out: Address, out_element: Element) -> Result<()> {
        self.gpu().multiply(&Product {
            out,
            out_stride: wide_stride(linear.outputs),
            out_element,
            left: rows.address(),
            right: linear.matrix.address(),
            is_right_transposed: true,
            rows: rows.count,
            columns: linear.outputs,
            depth: linear.inputs,
            scale: 1.0,
            accumulates: false,
        })
    }

    fn normalize(&self, rows: &Rows, delta: Address, norm: &Norm) -> Result<Rows> {
        let out = self.rows(rows.count, rows.width)?;
        AddNorm {
            out: out.address(),
            rows: rows.address(),
            delta,
            scale: norm.scale.address(),
            width: rows.width as i32,
            epsilon: norm.epsilon,
        }
        .launch(self.gpu(), rows.count)?;
        Ok(out)
    }

    fn rotate_and_cache(&self, qkv: &Rows, attention: &Attention<Cuda>, cache: Address) -> Result<()> {
        let (inputs, norms) = (&self.memory.inputs, attention.query_key_norms.as_ref());
        RopeWrite {
            qkv: qkv.address(),
            cache,
            query_norm: norms.map_or(0, |(query, _)| query.scale.address()),
            key_norm: norms.map_or(0, |(_, key)| key.scale.address()),
            frequencies: attention.rope.frequencies.address(),
            positions: self.layout.positions.of(inputs),
            slots: self.layout.slots.of(inputs),
            heads: attention.heads.queries as i32,
            key_heads: attention.heads.keys as i32,
            head_width: attention.heads.width as i32,
            pairs: attention.rope.pairs as i32,
            epsilon: norms.map_or(0.0, |(query, _)| query.epsilon),
            magnitude: attention.rope.magnitude,
        }
        .launch(self.gpu(), qkv.count)
    }
}

impl Ops<Cuda> for Step<'_> {
    type Rows = Rows;
    /// They are left in [`Step::logits`].
    type Logits = ();

    fn embed(&mut self, table: &Linear, scale: f64) -> Result<Rows> {
        let out = self.residual(table.inputs);
        Gather {
            out: out.address(),
            table: table.matrix.address(),
            indices: self.layout.tokens.of(&self.memory.inputs),
            width: out.width as i32,
            scale: scale as f32,
        }
        .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn norm(&mut self, rows: &Rows, norm: &Norm) -> Result<Rows> {
        self.normalize(rows, 0, norm)
    }

    fn add(&mut self, residual: &mut Rows, delta: Rows) -> Result<()> {
        let (rows, delta, width) = (residual.address(), delta.address(), residual.width as i32);
        AddNorm { rows, delta, width, ..AddNorm::default() }.launch(self.gpu(), residual.count)
    }

    fn add_norm(&mut self, residual: &mut Rows, delta: Rows, norm: &Norm) -> Result<Rows> {
        self.normalize(residual, delta.address(), norm)
    }

    fn project(&mut self, rows: &Rows, linear: &Linear) -> Result<Rows> {
        let out = self.rows(rows.count, linear.outputs)?;
        self.multiply(rows, linear, out.address(), Element::Bf16)?;
        if let Some(bias) = &linear.bias {
            let add = AddBias { rows: out.address(), bias: bias.address(), width: out.width as i32 };
            add.launch(self.gpu(), out.count)?;
        }
        Ok(out)
    }

    fn attend(&mut self, rows: &Rows, attention: &Attention<Cuda>) -> Result<Rows> {
        let (memory, layout) = (self.memory, self.layout);
        let cache = memory.caches.address(attention.layer);
        let tiled = layout.attention.iter().find(|it| it.tiling.heads == attention.heads);
        let Some((cache, AttentionLayout { tiling, tiles, split_tokens })) = cache.zip(tiled) else {
            return Err(EngineError::Failed(format!("layer {} has no cache", attention.layer)));
        };
        let qkv = self.project(rows, &attention.query_key_value)?;
        self.rotate_and_cache(&qkv, attention, cache)?;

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
            sinks: 0,
            tiles: tiles.of(&memory.inputs),
            page_tables: layout.page_tables.of(&memory.inputs),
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

    fn gate(&mut self, rows: &Rows, gate_up: &Linear, activation: Activation) -> Result<Rows> {
        let both = self.project(rows, gate_up)?;
        let out = self.rows(rows.count, both.width / 2)?;
        let activation = activation_code(Some(activation));
        Gate { out: out.address(), gate_up: both.address(), width: out.width as i32, activation }
            .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn mix_experts(&mut self, rows: &Rows, mixture: &Mixture<Cuda>) -> Result<Rows> {
        let (gpu, memory) = (self.gpu(), self.memory);
        let Experts { count: experts, chosen, width: inner, normalized } = mixture.rules;
        let per_choice = |bytes: usize| memory.scratch(chosen * bytes);

        let (logits, choices, weights) =
            (memory.scratch(4 * wide_stride(experts))?, per_choice(4)?, per_choice(4)?);
        self.multiply(rows, &mixture.router, logits.address(), Element::F32)?;
        Route {
            choices: choices.address(),
            weights: weights.address(),
            logits: logits.address(),
            slots: self.layout.slots.of(&memory.inputs),
            stride: wide_stride(experts) as i32,
            experts: experts as i32,
            chosen: chosen as i32,
            normalized: normalized.into(),
        }
        .launch(gpu, rows.count)?;

        let shape = ExpertTiles::new(rows.count * chosen, experts);
        let (order, tiles) = (per_choice(4)?, per_choice(ExpertTiles::BYTES)?);
        GroupChoices {
            order: order.address(),
            tiles: tiles.address(),
            choices: choices.address(),
            count: (rows.count * chosen) as i32,
            experts: experts as i32,
            tile_rows: shape.rows as i32,
            tile_count: shape.count as i32,
        }
        .launch(gpu)?;

        let (gated, outputs) = (per_choice(2 * inner)?, per_choice(2 * rows.width)?);
        let up = ExpertProduct {
            out: gated.address(),
            input: rows.address(),
            weights: mixture.experts.gate_up.address(),
            order: order.address(),
            tiles: tiles.address(),
            inputs: rows.width as i32,
            outputs: inner as i32,
            choices_per_input: chosen as i32,
            activation: activation_code(Some(mixture.activation)),
        };
        let down = ExpertProduct {
            out: outputs.address(),
            input: gated.address(),
            weights: mixture.experts.down.address(),
            inputs: up.outputs,
            outputs: up.inputs,
            choices_per_input: 1,
            activation: activation_code(None),
            ..up
        };
        up.launch(gpu, shape)?;
        down.launch(gpu, shape)?;

        let out = self.rows(rows.count, rows.width)?;
        MixExperts {
            out: out.address(),
            outputs: outputs.address(),
            choices: choices.address(),
            weights: weights.address(),
            chosen: chosen as i32,
            width: out.width as i32,
        }
        .launch(gpu, out.count)?;
        Ok(out)
    }

    fn outputs(&mut self, rows: &Rows) -> Result<Rows> {
        let out = self.rows(self.layout.outputs, rows.width)?;
        let indices = self.layout.output_rows.of(&self.memory.inputs);
        Gather { out: out.address(), table: rows.address(), indices, width: out.width as i32, scale: 1.0 }
            .launch(self.gpu(), out.count)?;
        Ok(out)
    }

    fn logits(&mut self, rows: &Rows, head: &Linear) -> Result<()> {
        self.multiply(rows, head, self.logits.address(), Element::F32)
    }
}
