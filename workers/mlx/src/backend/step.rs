use std::ops::Range;

use drover_decoder::{Attention, Caches, DeltaNet, Mixture, Ops};
use drover_runtime::{Batch, Chunk};
use drover_shared::folder::{Activation, Heads};
use mlx_rs::error::Exception;
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, Dtype, ops};

use super::attention::Sight;
use super::linear::{Linears, Norm, activate, gated};
use super::{Cached, Loader, delta, experts, indices, times};
use crate::error::Result;

pub struct Step<'a> {
    batch: &'a Batch,
    caches: &'a mut Caches<Cached>,
    dtype: Dtype,
    /// Of each token.
    positions: Array,
}

impl<'a> Step<'a> {
    pub fn new(batch: &'a Batch, caches: &'a mut Caches<Cached>, dtype: Dtype) -> Self {
        let positions: Vec<i32> = batch.positions().iter().map(|position| position[0] as i32).collect();
        Self { batch, caches, dtype, positions: Array::from_slice(&positions, &[positions.len() as i32]) }
    }
}

fn rows_of(chunk: &Chunk, all: &Array) -> std::result::Result<Array, Exception> {
    all.try_index(chunk.offset as i32..(chunk.offset + chunk.len) as i32)
}

impl Ops<Loader> for Step<'_> {
    type Rows = Array;
    type Logits = Array;

    fn embed(&mut self, table: &Linears, scale: f64) -> Result<Array> {
        let Some(image) = &self.batch.image else { return self.look_up(table, scale) };
        let rows = Array::from_slice(&image.embeddings, &[image.embeddings.len() as i32]);
        Ok(rows.reshape(&[self.batch.tokens.len() as i32, -1])?.as_dtype(self.dtype)?)
    }

    fn look_up(&mut self, table: &Linears, scale: f64) -> Result<Array> {
        times(&table.0[0].rows(&indices(&Vec::from_iter(self.batch.ids())), self.dtype)?, scale)
    }

    fn columns(&mut self, rows: &Array, columns: Range<usize>) -> Result<Array> {
        Ok(rows.try_index((.., columns.start as i32..columns.end as i32))?)
    }

    fn scale(&mut self, rows: &mut Array, factor: f64) -> Result<()> {
        *rows = times(rows, factor)?;
        Ok(())
    }

    fn multiply(&mut self, rows: Array, gates: &Array, activation: Activation) -> Result<Array> {
        Ok(rows.multiply(activate(activation, gates)?)?)
    }

    fn norm(&mut self, rows: &Array, norm: &Norm) -> Result<Array> {
        norm.forward(rows)
    }

    fn add(&mut self, residual: &mut Array, delta: Array) -> Result<()> {
        *residual = residual.add(delta)?;
        Ok(())
    }

    fn project(&mut self, rows: &Array, linear: &Linears) -> Result<Array> {
        linear.joined(rows)
    }

    fn attend(&mut self, rows: &Array, attention: &Attention<Loader>) -> Result<Array> {
        let Heads { queries, keys, width, window } = attention.heads;
        let starts = [queries * width, (queries + keys) * width].map(|start| start as i32);
        let starts = &starts[..if attention.has_keys { 2 } else { 0 }];
        let projected = attention.query_key_value.split(rows, |all| all.split_at_indices(starts, 1))?;
        let heads = |part: usize| -> Result<Array> {
            let heads = projected[part].reshape(&[rows.dim(0), -1, width as i32])?;
            attention.norms[part].as_ref().map_or(Ok(heads.clone()), |norm| norm.forward(&heads))
        };
        let rotated = |part| match &self.batch.image {
            Some(image) => attention.rope.rotate_by_axes(&heads(part)?, &image.positions),
            None => attention.rope.rotate(&heads(part)?, &self.positions),
        };
        let (queries, new) =
            (rotated(0)?, if attention.has_keys { Some([rotated(1)?, heads(2)?]) } else { None });

        let sight = Sight {
            scale: attention.scale as f32,
            window: window.map(|size| size as i32),
            looks_ahead: attention.may_look_ahead && self.batch.is_bidirectional(),
            sinks: attention.sinks.as_ref().map(|sinks| sinks.as_dtype(self.dtype)).transpose()?,
        };
        let mut outputs = Vec::new();
        for chunk in &self.batch.chunks {
            let own = |all: &Array| rows_of(chunk, all)?.swap_axes(0, 1);
            if let Some([keys, values]) = &new {
                let new = [&Cached(own(keys)?), &Cached(own(values)?)];
                self.caches.append(chunk.seq, attention.layer, chunk.position, new)?;
            }
            let [keys, values] = self.caches.keys(chunk.seq, attention.layer, chunk.position + chunk.len)?;
            sight.attend(&own(&queries)?, &keys.0, &values.0, &mut outputs)?;
        }
        Ok(ops::concatenate(&outputs, 0)?)
    }

    fn recur(&mut self, mixed: &Array, gates: &Array, net: &DeltaNet<Loader>) -> Result<Array> {
        let mut outputs = Vec::new();
        for chunk in &self.batch.chunks {
            let before = self.caches.state(chunk.seq, net.layer);
            let (output, state) =
                delta::recur(&rows_of(chunk, mixed)?, &rows_of(chunk, gates)?, net, before)?;
            self.caches.set_state(chunk.seq, net.layer, state);
            outputs.push(output);
        }
        Ok(ops::concatenate(&outputs, 0)?)
    }

    fn gate(&mut self, rows: &Array, gate_up: &Linears, activation: Activation) -> Result<Array> {
        let halves = gate_up.split(rows, |all| all.split_equal(2, 1))?;
        gated(activation, &halves[0], &halves[1])
    }

    fn mix_experts(&mut self, rows: &Array, routed: &Array, mixture: &Mixture<Loader>) -> Result<Array> {
        experts::mix(rows, routed, mixture)
    }

    fn outputs(&mut self, rows: &Array) -> Result<Array> {
        Ok(rows.take_axis(indices(&Vec::from_iter(self.batch.output_rows())), 0)?)
    }

    fn logits(&mut self, rows: &Array, head: &Linears, cap: Option<f64>) -> Result<Array> {
        let logits = head.joined(rows)?.as_dtype(Dtype::Float32)?;
        let Some(cap) = cap else { return Ok(logits) };
        times(&ops::tanh(times(&logits, cap.recip())?)?, cap)
    }
}
