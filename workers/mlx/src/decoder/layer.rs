use drover_runtime::Chunk;
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::{Array, ops};

use super::attention::Causal;
use super::cache::Cache;
use super::feed_forward::FeedForward;
use super::linear::{Linear, Norm};
use super::loader::Loader;
use super::rotary::Rotary;
use crate::error::Result;

pub struct Layer {
    index: usize,
    head_width: i32,
    causal: Causal,
    attention_norm: Norm,
    projections: Projections,
    query_key_norms: Option<(Norm, Norm)>,
    output: Linear,
    feed_forward_norm: Norm,
    feed_forward: FeedForward,
    /// For the outputs of attention and of the feed-forward block.
    output_norms: Option<(Norm, Norm)>,
}

/// For queries, keys and values. Separate ones are not joined, since each may be quantized in its own way.
enum Projections {
    Separate([Linear; 3]),
    /// With the outputs at which the keys and the values begin.
    Fused(Linear, [i32; 2]),
}

/// What the layers share during a step.
pub struct Step<'a> {
    pub chunks: &'a [Chunk],
    /// Of each token.
    pub positions: Array,
    pub rotary: &'a Rotary,
    /// For layers with a window.
    pub window_rotary: &'a Rotary,
}

impl Layer {
    pub fn load(loader: &Loader, index: usize) -> Result<Self> {
        let (config, family) = (&loader.folder.config, &loader.folder.family);
        let [width, heads, key_heads, head_width] =
            [config.width, config.heads, config.key_value_heads, config.head_width].map(|size| size as usize);
        let (queries, keys) = (heads * head_width, key_heads * head_width);
        let (layer, block) = (format!("model.layers.{index}"), family.layers[index]);
        let project =
            |name: &str, outputs| loader.linear(&format!("{layer}.self_attn.{name}"), outputs, width);
        let norm = |name: &str, width| loader.norm(&format!("{layer}.{name}"), width);
        let pair = |first, second, width| Result::Ok((norm(first, width)?, norm(second, width)?));
        // In most families, the name "post attention" means the norm before the feed-forward block.
        let after_attention = "post_attention_layernorm";
        let before_feed_forward =
            if family.output_norms { "pre_feedforward_layernorm" } else { after_attention };
        Ok(Self {
            index,
            head_width: head_width as i32,
            causal: Causal {
                scale: family.attention_scale as f32,
                window: block.window.map(|size| size as i32),
            },
            attention_norm: norm("input_layernorm", width)?,
            projections: if family.fused_projections {
                let starts = [queries as i32, (queries + keys) as i32];
                Projections::Fused(project("qkv_proj", queries + 2 * keys)?, starts)
            } else {
                Projections::Separate([
                    project("q_proj", queries)?,
                    project("k_proj", keys)?,
                    project("v_proj", keys)?,
                ])
            },
            query_key_norms: (family.query_key_norms)
                .then(|| pair("self_attn.q_norm", "self_attn.k_norm", head_width))
                .transpose()?,
            output: loader.linear(&format!("{layer}.self_attn.o_proj"), width, queries)?,
            feed_forward_norm: norm(before_feed_forward, width)?,
            feed_forward: FeedForward::load(loader, &format!("{layer}.mlp"), block.experts)?,
            output_norms: (family.output_norms)
                .then(|| pair(after_attention, "post_feedforward_layernorm", width))
                .transpose()?,
        })
    }

    /// `hidden` has one row for each token of the batch.
    pub fn forward(&self, hidden: &Array, step: &Step, caches: &mut [Cache]) -> Result<Array> {
        let mut attended =
            self.output.forward(&self.attend(&self.attention_norm.forward(hidden)?, step, caches)?)?;
        if let Some((norm, _)) = &self.output_norms {
            attended = norm.forward(&attended)?;
        }
        let hidden = hidden.add(attended)?;
        let mut fed = self.feed_forward.forward(&self.feed_forward_norm.forward(&hidden)?)?;
        if let Some((_, norm)) = &self.output_norms {
            fed = norm.forward(&fed)?;
        }
        Ok(hidden.add(fed)?)
    }

    fn attend(&self, input: &Array, step: &Step, caches: &mut [Cache]) -> Result<Array> {
        let projected = match &self.projections {
            Projections::Separate(parts) => {
                parts.iter().map(|part| part.forward(input)).collect::<Result<_>>()?
            }
            Projections::Fused(all, starts) => all.forward(input)?.split_at_indices(starts, 1)?,
        };
        let heads = |part: usize| projected[part].reshape(&[input.dim(0), -1, self.head_width]);
        let (mut queries, mut keys, values) = (heads(0)?, heads(1)?, heads(2)?);
        if let Some((query_norm, key_norm)) = &self.query_key_norms {
            (queries, keys) = (query_norm.forward(&queries)?, key_norm.forward(&keys)?);
        }
        let rotary = if self.causal.window.is_some() { step.window_rotary } else { step.rotary };
        let (queries, keys) =
            (rotary.rotate(&queries, &step.positions)?, rotary.rotate(&keys, &step.positions)?);

        let mut outputs = Vec::new();
        for chunk in step.chunks {
            let rows = chunk.offset as i32..(chunk.offset + chunk.len) as i32;
            let own = |all: &Array| all.try_index(rows.clone())?.swap_axes(0, 1)?.expand_dims(0);
            let (keys, values) =
                caches[chunk.seq].append(self.index, chunk.position as i32, &own(&keys)?, &own(&values)?)?;
            self.causal.attend(&own(&queries)?, &keys, &values, &mut outputs)?;
        }
        Ok(ops::concatenate(&outputs, 0)?)
    }
}
