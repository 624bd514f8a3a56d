//! The decoder's layers, and how a step passes through them.

use drover_shared::folder::Activation;

use crate::feed_forward::FeedForward;
use crate::mixer::Mixer;
use crate::{Backend, Ops};

/// The embeddings and the output head are on the last stage's device.
pub struct Decoder<B: Backend> {
    pub stages: Vec<Stage<B>>,
    pub(crate) embeddings: B::Linear,
    pub(crate) embedding_scale: f64,
    pub(crate) norm: B::Norm,
    /// `None` when the embeddings serve.
    pub(crate) head: Option<B::Linear>,
    pub(crate) logit_cap: Option<f64>,
}

/// The layers on one device. There may be none.
pub struct Stage<B: Backend> {
    /// Their indices.
    pub range: std::ops::Range<usize>,
    pub(crate) layers: Vec<Layer<B>>,
    /// A stage with these has all the layers.
    pub(crate) per_layer: Option<PerLayerInputs<B>>,
}

pub(crate) struct Layer<B: Backend> {
    pub mixer: Normed<B, Mixer<B>>,
    pub feed_forward: Normed<B, FeedForward<B>>,
    pub per_layer: Option<PerLayerGate<B>>,
    /// What the residual is multiplied by at the end.
    pub scalar: f64,
}

/// A block with the norm of its input, and in some families that of its output.
pub(crate) struct Normed<B: Backend, T> {
    pub before: B::Norm,
    pub block: T,
    pub after: Option<B::Norm>,
}

/// Makes a token's inputs for all layers, side by side: one part looked up, and one projected from its embedding.
pub(crate) struct PerLayerInputs<B: Backend> {
    pub table: B::Linear,
    pub scale: f64,
    pub projection: B::Linear,
    pub norm: B::Norm,
}

/// Adds one layer's input to the residual.
pub(crate) struct PerLayerGate<B: Backend> {
    pub columns: std::ops::Range<usize>,
    pub gate: B::Linear,
    pub activation: Activation,
    pub projection: B::Linear,
    pub norm: B::Norm,
}

impl<B: Backend> Decoder<B> {
    pub fn embed<O: Ops<B>>(&self, ops: &mut O) -> Result<O::Rows, B::Error> {
        ops.embed(&self.embeddings, self.embedding_scale)
    }

    /// For a step with at least one output.
    pub fn logits<O: Ops<B>>(&self, ops: &mut O, residual: &O::Rows) -> Result<O::Logits, B::Error> {
        let outputs = ops.outputs(residual)?;
        let normed = ops.norm(&outputs, &self.norm)?;
        ops.logits(&normed, self.head.as_ref().unwrap_or(&self.embeddings), self.logit_cap)
    }
}

impl<B: Backend> Stage<B> {
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub fn forward<O: Ops<B>>(&self, ops: &mut O, residual: &mut O::Rows) -> Result<(), B::Error> {
        let inputs = self.per_layer.as_ref().map(|inputs| inputs.forward(ops, residual)).transpose()?;
        // A block's output joins the residual in the same operation that normalizes the next block's input.
        let mut delta = None;
        for Layer { mixer, feed_forward, per_layer, scalar } in &self.layers {
            let mixed =
                mixer.forward(ops, residual, delta, |mixer, ops, input, _| mixer.forward(ops, input))?;
            let mut last = feed_forward.forward(ops, residual, Some(mixed), FeedForward::forward)?;
            if let Some((gate, inputs)) = per_layer.as_ref().zip(inputs.as_ref()) {
                ops.add(residual, last)?;
                last = gate.forward(ops, residual, inputs)?;
            }
            delta = if *scalar == 1.0 {
                Some(last)
            } else {
                ops.add(residual, last)?;
                ops.scale(residual, *scalar)?;
                None
            };
        }
        delta.map_or(Ok(()), |delta| ops.add(residual, delta))
    }
}

impl<B: Backend, T> Normed<B, T> {
    /// `block` gets its input, and the residual.
    fn forward<O: Ops<B>>(
        &self,
        ops: &mut O,
        residual: &mut O::Rows,
        delta: Option<O::Rows>,
        block: impl FnOnce(&T, &mut O, &O::Rows, &O::Rows) -> Result<O::Rows, B::Error>,
    ) -> Result<O::Rows, B::Error> {
        let input = match delta {
            Some(delta) => ops.add_norm(residual, delta, &self.before)?,
            None => ops.norm(residual, &self.before)?,
        };
        let output = block(&self.block, ops, &input, residual)?;
        match &self.after {
            Some(norm) => ops.norm(&output, norm),
            None => Ok(output),
        }
    }
}

impl<B: Backend> PerLayerInputs<B> {
    fn forward<O: Ops<B>>(&self, ops: &mut O, embeddings: &O::Rows) -> Result<O::Rows, B::Error> {
        let projected = ops.project(embeddings, &self.projection)?;
        let (mut inputs, own) = (ops.norm(&projected, &self.norm)?, ops.look_up(&self.table, self.scale)?);
        ops.add(&mut inputs, own).map(|()| inputs)
    }
}

impl<B: Backend> PerLayerGate<B> {
    fn forward<O: Ops<B>>(
        &self,
        ops: &mut O,
        residual: &O::Rows,
        inputs: &O::Rows,
    ) -> Result<O::Rows, B::Error> {
        let (own, gates) = (ops.columns(inputs, self.columns.clone())?, ops.project(residual, &self.gate)?);
        let gated = ops.multiply(own, &gates, self.activation)?;
        let projected = ops.project(&gated, &self.projection)?;
        ops.norm(&projected, &self.norm)
    }
}
