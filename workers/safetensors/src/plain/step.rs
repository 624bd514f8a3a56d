//! The decoder's operations, on candle.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Tensor};
use drover_decoder::{Attention, Caches, DeltaNet, Mixture, Ops, Rotation};
use drover_runtime::Batch;
use drover_shared::folder::{Activation, Heads};

use super::attention::{Causal, Sight};
use super::cache::Cached;
use super::linear::{Candle, Linear, Norm, activate};
use super::rotary::Angles;
use super::{delta, experts};
use crate::error::Result;

pub struct Step<'a> {
    batch: &'a Batch,
    caches: &'a mut Caches<Cached>,
    causal: &'a Causal,
    /// Worked out when the first layer needs them.
    angles: Vec<(Arc<Rotation>, Angles)>,
}

impl<'a> Step<'a> {
    pub fn new(batch: &'a Batch, caches: &'a mut Caches<Cached>, causal: &'a Causal) -> Self {
        Self { batch, caches, causal, angles: Vec::new() }
    }

    fn angles(&mut self, rotation: &Arc<Rotation>, like: &Tensor) -> Result<Angles> {
        if let Some((_, angles)) = self.angles.iter().find(|(known, _)| Arc::ptr_eq(known, rotation)) {
            return Ok(angles.clone());
        }
        let angles = Angles::new(rotation, self.batch, like.dtype(), like.device())?;
        self.angles.push((rotation.clone(), angles.clone()));
        Ok(angles)
    }
}

impl Ops<Candle> for Step<'_> {
    type Rows = Tensor;
    type Logits = Vec<f32>;

    fn embed(&mut self, table: &Linear, scale: f64) -> Result<Tensor> {
        let Some(image) = &self.batch.image else { return self.look_up(table, scale) };
        let like = table.rows(&[0])?;
        let rows = Tensor::from_slice(&image.embeddings, (self.batch.tokens.len(), ()), like.device())?;
        Ok(rows.to_dtype(like.dtype())?)
    }

    fn look_up(&mut self, table: &Linear, scale: f64) -> Result<Tensor> {
        Ok((table.rows(&Vec::from_iter(self.batch.ids()))? * scale)?)
    }

    fn columns(&mut self, rows: &Tensor, columns: Range<usize>) -> Result<Tensor> {
        Ok(rows.narrow(1, columns.start, columns.len())?)
    }

    fn scale(&mut self, rows: &mut Tensor, factor: f64) -> Result<()> {
        *rows = (&*rows * factor)?;
        Ok(())
    }

    fn multiply(&mut self, rows: Tensor, gates: &Tensor, activation: Activation) -> Result<Tensor> {
        Ok(rows.broadcast_mul(&activate(gates, activation)?)?)
    }

    fn norm(&mut self, rows: &Tensor, norm: &Norm) -> Result<Tensor> {
        Ok(norm.forward(rows)?)
    }

    fn add(&mut self, residual: &mut Tensor, delta: Tensor) -> Result<()> {
        *residual = (&*residual + delta)?;
        Ok(())
    }

    fn project(&mut self, rows: &Tensor, linear: &Linear) -> Result<Tensor> {
        Ok(linear.forward(rows)?)
    }

    fn attend(&mut self, rows: &Tensor, attention: &Attention<Candle>) -> Result<Tensor> {
        let Heads { queries: heads, keys: key_heads, width, window } = attention.heads;
        let projected = attention.query_key_value.forward(rows)?.reshape((rows.dim(0)?, (), width))?;
        let part = |index: usize, first: usize, count: usize| {
            let part = projected.narrow(1, first, count)?;
            attention.norms[index].as_ref().map_or(Ok(part.clone()), |norm| norm.forward(&part))
        };
        let angles = self.angles(&attention.rope, rows)?;
        let queries = (angles.rotate(&part(0, 0, heads)?)? * attention.scale)?;
        let new = match attention.has_keys {
            true => {
                Some([angles.rotate(&part(1, heads, key_heads)?)?, part(2, heads + key_heads, key_heads)?])
            }
            false => None,
        };
        let sinks = |sinks: &Vec<f32>| {
            Tensor::from_slice(sinks, (heads, 1, 1), rows.device())?.to_dtype(rows.dtype())
        };
        let sinks = attention.sinks.as_ref().map(sinks).transpose()?;
        let looks_ahead = attention.may_look_ahead && self.batch.is_bidirectional();
        let sight = Sight { window, looks_ahead, sinks: sinks.as_ref() };

        let mut outputs = Vec::new();
        for chunk in &self.batch.chunks {
            let own = |all: &Tensor| all.narrow(0, chunk.offset, chunk.len)?.transpose(0, 1);
            if let Some([keys, values]) = &new {
                let new = [&Cached(own(keys)?), &Cached(own(values)?)];
                self.caches.append(chunk.seq, attention.layer, chunk.position, new)?;
            }
            let [keys, values] = self.caches.keys(chunk.seq, attention.layer, chunk.position + chunk.len)?;
            self.causal.attend(&own(&queries)?, &keys.0, &values.0, sight, &mut outputs)?;
        }
        Ok(Tensor::cat(&outputs, 0)?)
    }

    fn recur(&mut self, mixed: &Tensor, gates: &Tensor, net: &DeltaNet<Candle>) -> Result<Tensor> {
        let mut outputs = Vec::new();
        for chunk in &self.batch.chunks {
            let own = |all: &Tensor| all.narrow(0, chunk.offset, chunk.len);
            let (output, state) =
                delta::recur(&own(mixed)?, &own(gates)?, net, self.caches.state(chunk.seq, net.layer))?;
            self.caches.set_state(chunk.seq, net.layer, state);
            outputs.push(output);
        }
        Ok(Tensor::cat(&outputs, 0)?)
    }

    fn gate(&mut self, rows: &Tensor, gate_up: &Linear, activation: Activation) -> Result<Tensor> {
        Ok(gate_up.gated(rows, activation)?)
    }

    fn mix_experts(&mut self, rows: &Tensor, routed: &Tensor, mixture: &Mixture<Candle>) -> Result<Tensor> {
        Ok(experts::mix(rows, routed, mixture)?)
    }

    fn outputs(&mut self, rows: &Tensor) -> Result<Tensor> {
        Ok(rows.index_select(&Tensor::from_iter(self.batch.output_rows(), rows.device())?, 0)?)
    }

    fn logits(&mut self, rows: &Tensor, head: &Linear, cap: Option<f64>) -> Result<Vec<f32>> {
        let mut logits = head.forward(rows)?.to_dtype(DType::F32)?;
        if let Some(cap) = cap {
            logits = ((logits / cap)?.tanh()? * cap)?;
        }
        Ok(logits.flatten_all()?.to_vec1()?)
    }
}
