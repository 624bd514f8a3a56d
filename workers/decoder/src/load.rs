//! Finds each part's weights by their names in `transformers`, and hands them to the backend.

use std::f64::consts::FRAC_1_SQRT_2;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use drover_folder::{EMBEDDINGS, Error, Weight, WeightSource};
use drover_shared::Problem;
use drover_shared::folder::{self as described, Family, Heads, Rope};

use crate::feed_forward::FeedForward;
use crate::model::{Layer, Normed, PerLayerGate, PerLayerInputs};
use crate::{Backend, Decoder, Projection, Rotation, Stage};

/// Deals out layers, in order, in proportion to each device's share.
pub fn spread(shares: &[f32], layers: usize) -> impl Iterator<Item = Range<usize>> {
    let total: f32 = shares.iter().sum();
    let (mut given, mut start) = (0.0, 0);
    shares.iter().map(move |share| {
        given += share;
        let end = (given / total * layers as f32).round() as usize;
        std::mem::replace(&mut start, end)..end
    })
}

impl<B: Backend> Decoder<B> {
    /// Makes a stage for each of `shares`.
    pub fn load(
        backend: &mut B,
        family: &Family,
        source: &impl WeightSource,
        context: usize,
        shares: &[f32],
    ) -> Result<Self, B::Error> {
        let last = shares.len().saturating_sub(1);
        let mut loader = Loader { backend, family, source, context, stage: last, ropes: Vec::new() };
        // The two largest tensors go first, while there is most room for their passing copies.
        let shape = [family.vocabulary, family.width];
        let embeddings = loader.table(source.weight(EMBEDDINGS, &shape)?, shape)?;
        let head = source.head(&shape)?.map(|head| loader.table(head, shape)).transpose()?;

        let all_on_last: Vec<f32> = (0..=last).map(|stage| f32::from(stage == last)).collect();
        let shares = if family.is_indivisible() { &all_on_last } else { shares };
        let mut stages = Vec::new();
        for (stage, range) in spread(shares, family.layers.len()).enumerate() {
            (loader.stage, loader.ropes) = (stage, Vec::new());
            let per_layer = family.per_layer_width.filter(|_| stage == last);
            stages.push(Stage {
                per_layer: per_layer.map(|width| loader.per_layer_inputs(width)).transpose()?,
                layers: range.clone().map(|index| loader.layer(index)).collect::<Result<_, _>>()?,
                range,
            });
        }
        let norm = loader.norm("model.norm", family.width)?;
        let Family { embedding_scale, logit_cap, .. } = *family;
        Ok(Self { stages, embeddings, embedding_scale, norm, head, logit_cap })
    }
}

pub(crate) struct Loader<'a, B: Backend, S> {
    pub backend: &'a mut B,
    pub family: &'a Family,
    source: &'a S,
    context: usize,
    pub stage: usize,
    /// Those that the stage has so far, each with its head width.
    ropes: Vec<(&'a Rope, usize, Arc<B::Rope>)>,
}

impl<B: Backend, S: WeightSource> Loader<'_, B, S> {
    fn layer(&mut self, index: usize) -> Result<Layer<B>, B::Error> {
        let (family, layer) = (self.family, format!("model.layers.{index}"));
        // In most families, the name "post attention" means the norm before the feed-forward block.
        let norms = match family.output_norms {
            true => [
                ("input_layernorm", Some("post_attention_layernorm")),
                ("pre_feedforward_layernorm", Some("post_feedforward_layernorm")),
            ],
            false => [("input_layernorm", None), ("post_attention_layernorm", None)],
        };
        let mixer = self.normed(&layer, norms[0], |this| match family.layers[index].mixer {
            described::Mixer::Attention(heads, keys) => {
                this.attention(&format!("{layer}.self_attn"), index, heads, keys)
            }
            described::Mixer::Delta(shape) => this.delta(&format!("{layer}.linear_attn"), index, shape),
        })?;
        let feed_forward = self.normed(&layer, norms[1], |this| match family.layers[index].feed_forward {
            described::FeedForward::Dense { width } => {
                this.dense(&format!("{layer}.mlp"), width).map(FeedForward::Dense)
            }
            described::FeedForward::Experts(rules) => this.sparse(&layer, rules),
        })?;
        let per_layer =
            family.per_layer_width.map(|width| self.per_layer_gate(&layer, index, width)).transpose()?;
        let scalar =
            family.layer_scalars.then(|| self.floats(&format!("{layer}.layer_scalar"), &[1])).transpose()?;
        Ok(Layer { mixer, feed_forward, per_layer, scalar: scalar.map_or(1.0, |it| it[0].into()) })
    }

    /// The two parts are averaged by root two, and the projection is divided by the root of its inputs before its norm.
    /// All of that goes into scales and an epsilon.
    fn per_layer_inputs(&mut self, width: usize) -> Result<PerLayerInputs<B>, B::Error> {
        let family = self.family;
        let shape @ [_, all] = [family.vocabulary, family.layers.len() * width];
        let mut scale = self.floats("model.per_layer_projection_norm.weight", &[width])?;
        scale.iter_mut().for_each(|it| *it *= FRAC_1_SQRT_2 as f32);
        Ok(PerLayerInputs {
            table: self.table(self.source.weight("model.embed_tokens_per_layer.weight", &shape)?, shape)?,
            scale: (width as f64).sqrt() * FRAC_1_SQRT_2,
            projection: self.linear("model", &[("per_layer_model_projection", all)], family.width)?,
            norm: self.backend.norm(self.stage, &scale, family.norm_epsilon * family.width as f64)?,
        })
    }

    fn per_layer_gate(&mut self, layer: &str, index: usize, own: usize) -> Result<PerLayerGate<B>, B::Error> {
        let Family { width, activation, .. } = *self.family;
        Ok(PerLayerGate {
            columns: index * own..(index + 1) * own,
            gate: self.linear(layer, &[("per_layer_input_gate", own)], width)?,
            activation,
            projection: self.linear(layer, &[("per_layer_projection", width)], own)?,
            norm: self.norm(&format!("{layer}.post_per_layer_input_norm"), width)?,
        })
    }

    fn normed<T>(
        &mut self,
        layer: &str,
        (before, after): (&str, Option<&str>),
        block: impl FnOnce(&mut Self) -> Result<T, B::Error>,
    ) -> Result<Normed<B, T>, B::Error> {
        let width = self.family.width;
        Ok(Normed {
            before: self.norm(&format!("{layer}.{before}"), width)?,
            block: block(self)?,
            after: after.map(|after| self.norm(&format!("{layer}.{after}"), width)).transpose()?,
        })
    }

    pub fn rope(&mut self, heads: Heads) -> Result<Arc<B::Rope>, B::Error> {
        let (rope, width) = (self.family.rope_of(heads), heads.width);
        if let Some((.., loaded)) = self.ropes.iter().find(|it| (it.0, it.1) == (rope, width)) {
            return Ok(loaded.clone());
        }
        let frequencies = rope.frequencies(rope.rotated(width), self.context);
        let frequencies = frequencies
            .map_err(|name| Error::from(Problem::Rope(name.into()).at(Path::new("config.json"))))?;
        let axes = (0..frequencies.len()).map(|pair| rope.axis(pair)).collect();
        let rotation = Rotation { frequencies, axes, magnitude: rope.magnitude(), head_width: width };
        let loaded = Arc::new(self.backend.rope(self.stage, rotation)?);
        self.ropes.push((rope, width, loaded.clone()));
        Ok(loaded)
    }

    /// One layer for the modules under `parent`, by name and output size.
    pub fn linear(
        &mut self,
        parent: &str,
        parts: &[(&str, usize)],
        inputs: usize,
    ) -> Result<B::Linear, B::Error> {
        let part =
            |&(name, outputs): &(&str, usize)| self.projection(&format!("{parent}.{name}"), outputs, inputs);
        let parts = parts.iter().map(part).collect::<Result<_, Error>>()?;
        self.backend.linear(self.stage, parts)
    }

    pub fn projection(&self, module: &str, outputs: usize, inputs: usize) -> Result<Projection, Error> {
        Projection::of(self.source, module, outputs, inputs)
    }

    pub fn norm(&mut self, module: &str, width: usize) -> Result<B::Norm, B::Error> {
        let mut scale = self.floats(&format!("{module}.weight"), &[width])?;
        scale.iter_mut().for_each(|it| *it += self.family.norm_offset as f32);
        self.backend.norm(self.stage, &scale, self.family.norm_epsilon)
    }

    pub fn vector(&mut self, name: &str, len: usize, change: fn(f32) -> f32) -> Result<B::Vector, B::Error> {
        let values: Vec<f32> = self.floats(name, &[len])?.into_iter().map(change).collect();
        self.backend.vector(self.stage, &values)
    }

    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        self.source.weight(name, shape)?.floats()
    }

    fn table(&mut self, weight: Weight, [outputs, inputs]: [usize; 2]) -> Result<B::Linear, B::Error> {
        self.backend.linear(self.stage, vec![Projection { weight, bias: None, outputs, inputs }])
    }
}
