use candle_core::{Result, Tensor};
use drover_runtime::Chunk;

use super::attention::Causal;
use super::cache::Cache;
use super::feed_forward::FeedForward;
use super::linear::{Linear, Loader, Norm};
use super::rotary::Angles;
use crate::error;

pub struct Layer {
    index: usize,
    heads: usize,
    key_heads: usize,
    head_width: usize,
    window: Option<usize>,
    attention_scale: f64,
    attention_norm: Norm,
    query_key_value: Linear,
    query_key_norms: Option<(Norm, Norm)>,
    output: Linear,
    feed_forward_norm: Norm,
    feed_forward: FeedForward,
    /// For the outputs of attention and of the feed-forward block.
    output_norms: Option<(Norm, Norm)>,
}

/// What the layers on one device share during a step.
pub struct Step<'a> {
    pub chunks: &'a [Chunk],
    pub angles: &'a Angles,
    /// For layers with a window.
    pub window_angles: &'a Angles,
    pub causal: &'a Causal,
}

impl Layer {
    pub fn load(loader: &Loader, index: usize) -> error::Result<Self> {
        let (config, family) = (&loader.folder.config, &loader.folder.family);
        let [width, heads, key_heads, head_width] =
            [config.width, config.heads, config.key_value_heads, config.head_width].map(|size| size as usize);
        let (queries, keys) = (heads * head_width, key_heads * head_width);
        let projections: &[_] = match family.fused_projections {
            true => &[("qkv_proj", queries + 2 * keys)],
            false => &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
        };
        let layer = format!("model.layers.{index}");
        let attention = format!("{layer}.self_attn");
        let norm = |name: &str, width| loader.norm(&format!("{layer}.{name}"), width);
        let pair = |first, second, width| error::Result::Ok((norm(first, width)?, norm(second, width)?));
        // In most families, the name "post attention" means the norm before the feed-forward block.
        let after_attention = "post_attention_layernorm";
        let before_feed_forward =
            if family.output_norms { "pre_feedforward_layernorm" } else { after_attention };
        Ok(Self {
            index,
            heads,
            key_heads,
            head_width,
            window: family.layers[index].window,
            attention_scale: family.attention_scale,
            attention_norm: norm("input_layernorm", width)?,
            query_key_value: loader.fused(&attention, projections, width)?,
            query_key_norms: (family.query_key_norms)
                .then(|| pair("self_attn.q_norm", "self_attn.k_norm", head_width))
                .transpose()?,
            output: loader.fused(&attention, &[("o_proj", width)], queries)?,
            feed_forward_norm: norm(before_feed_forward, width)?,
            feed_forward: FeedForward::load(loader, &format!("{layer}.mlp"), family.layers[index].experts)?,
            output_norms: (family.output_norms)
                .then(|| pair(after_attention, "post_feedforward_layernorm", width))
                .transpose()?,
        })
    }

    /// `hidden` has one row for each token of the batch.
    pub fn forward(&self, hidden: &Tensor, step: &Step, caches: &mut [Cache]) -> Result<Tensor> {
        let mut attended =
            self.output.forward(&self.attend(&self.attention_norm.forward(hidden)?, step, caches)?)?;
        if let Some((norm, _)) = &self.output_norms {
            attended = norm.forward(&attended)?;
        }
        let hidden = (hidden + attended)?;
        let mut fed = self.feed_forward.forward(&self.feed_forward_norm.forward(&hidden)?)?;
        if let Some((_, norm)) = &self.output_norms {
            fed = norm.forward(&fed)?;
        }
        hidden + fed
    }

    fn attend(&self, input: &Tensor, step: &Step, caches: &mut [Cache]) -> Result<Tensor> {
        let Self { heads, key_heads, head_width, window, .. } = *self;
        let projected =
            self.query_key_value.forward(input)?.reshape(((), heads + 2 * key_heads, head_width))?;
        let (mut queries, mut keys) =
            (projected.narrow(1, 0, heads)?, projected.narrow(1, heads, key_heads)?);
        if let Some((query_norm, key_norm)) = &self.query_key_norms {
            (queries, keys) = (query_norm.forward(&queries)?, key_norm.forward(&keys)?);
        }
        let angles = if window.is_some() { step.window_angles } else { step.angles };
        let (queries, keys) = ((angles.rotate(&queries)? * self.attention_scale)?, angles.rotate(&keys)?);
        let values = projected.narrow(1, heads + key_heads, key_heads)?;

        let mut outputs = Vec::new();
        for chunk in step.chunks {
            let own = |all: &Tensor| all.narrow(0, chunk.offset, chunk.len)?.transpose(0, 1);
            let (keys, values) =
                caches[chunk.seq].append(self.index, chunk.position, &own(&keys)?, &own(&values)?)?;
            step.causal.attend(&own(&queries)?, &keys, &values, window, &mut outputs)?;
        }
        Tensor::cat(&outputs, 0)
    }
}
