//! What the shared decoder takes of memory, for a worker's plan.

use std::path::Path;

use drover_runtime::{LoadRequest, MAX_DRAFT_TOKENS_PER_STEP};
use drover_shared::folder::Model;
use drover_shared::{BATCH_TOKENS, Cost, Footprint};

use crate::error::Result;

/// A cache of its own gives each sequence room for this many tokens at a time.
pub const CACHE_BLOCK_TOKENS: usize = 128;

/// A model's config and sizes.
pub struct Sizes {
    pub model: Model,
    embeds: bool,
}

impl Sizes {
    pub fn read(request: &LoadRequest) -> Result<Self> {
        Ok(Self { model: Model::open(Path::new(&request.path))?, embeds: request.embeds })
    }

    /// With weights that take `weight_factor` times their stored bytes, and `number_bytes` for a cached number.
    pub fn footprint(&self, weight_factor: f64, number_bytes: f64) -> Footprint {
        let config = &self.model.config;
        let [width, vocabulary, batch] = [config.width, config.vocabulary, BATCH_TOKENS].map(f64::from);
        let weights = self.model.sizes().scaled(weight_factor);
        // The feed-forward block is the widest point of a step.
        let activations = 16.0 * 4.0 * width;
        if self.embeds {
            // An input is read whole. Scores and their softmax are for a block of queries, in heads of 32 or more.
            let per_token = activations + batch * width / 32.0 * 2.0 * 4.0;
            let scratch = Cost { fixed: activations * batch, per_token, ..Cost::default() };
            return Footprint { weights, scratch, ..Footprint::default() };
        }
        let heads = f64::from(config.key_value_heads) * f64::from(config.head_width);
        let per_token = config.layers.len() as f64 * 2.0 * heads * number_bytes;
        let scratch = Cost {
            fixed: MAX_DRAFT_TOKENS_PER_STEP as f64 * 4.0 * vocabulary,
            per_request: 4.0 * vocabulary,
            per_batch_token: activations,
            // Scores, for a block of queries.
            per_token: 4.0 * batch,
            ..Cost::default()
        };
        let cache = Cost { per_token, per_request: per_token * CACHE_BLOCK_TOKENS as f64, ..Cost::default() };
        Footprint { weights, cache, scratch, ..Footprint::default() }
    }
}
