//! What the shared decoder takes of memory, for a worker's plan.

use std::path::Path;

use drover_runtime::{
    ENCODED_IMAGE_BYTES, Limits, LoadRequest, MAX_DRAFT_TOKENS_PER_STEP, most_image_tokens,
};
use drover_shared::folder::{Family, Model, Tower, TowerKind};
use drover_shared::{BATCH_TOKENS, Cost, Footprint};

use crate::error::Result;
use crate::kept::{Kept, WINDOW_SLACK};

/// A cache of its own gives each sequence room for this many tokens at a time.
pub const CACHE_BLOCK_TOKENS: usize = 128;

/// A model's config and sizes.
pub struct Sizes {
    pub model: Model,
    embeds: bool,
    sees: bool,
}

impl Sizes {
    pub fn read(request: &LoadRequest) -> Result<Self> {
        Ok(Self {
            model: Model::open(Path::new(&request.path))?,
            embeds: request.embeds,
            sees: request.vision,
        })
    }

    /// With weights that take `weight_factor` times their stored bytes, and `number_bytes` for a cached number.
    pub fn footprint(&self, weight_factor: f64, number_bytes: f64, on_gpu: bool) -> Footprint {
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
        let images =
            self.model.tower.as_ref().filter(|_| self.sees).map_or(0.0, |it| tower_bytes(it, on_gpu));
        let scratch = Cost {
            fixed: MAX_DRAFT_TOKENS_PER_STEP as f64 * 4.0 * vocabulary + images,
            per_request: 4.0 * vocabulary,
            per_batch_token: activations,
            // Scores, for a block of queries.
            per_token: 4.0 * batch,
            ..Cost::default()
        };
        // A family that cannot be run is refused by name, later.
        let kept = Family::of(config).map(|family| Kept::of(&family, true)).unwrap_or_default();
        Footprint { weights, scratch, ..caches(&kept, number_bytes) }
    }
}

fn caches(kept: &[Kept], number_bytes: f64) -> Footprint {
    let (mut per_token, mut per_window_token, mut state) = (0.0, 0.0, 0.0);
    for layer in kept {
        match *layer {
            Kept::Tokens(heads) => per_token += 2.0 * heads.keys as f64 * heads.width as f64 * number_bytes,
            Kept::Window(heads, _) => {
                per_window_token += 2.0 * heads.keys as f64 * heads.width as f64 * number_bytes
            }
            Kept::State(delta) => state += 4.0 * delta.state_numbers() as f64,
            Kept::Nothing => {}
        }
    }
    let [one, two] = [1, 2].map(|parallel| Limits::stateful_sequences(parallel) as f64);
    let per_sequence = |each: f64| Cost {
        fixed: each * (2.0 * one - two),
        per_request: each * (two - one),
        ..Cost::default()
    };
    let mut cache = Cost { per_token, ..per_sequence(state) };
    cache.per_request += per_token * CACHE_BLOCK_TOKENS as f64;
    let window = Kept::window(kept).map_or(0, |window| window + WINDOW_SLACK);
    let window_tokens = Cost { per_batch_token: 1.0, ..per_sequence(window as f64) };
    Footprint { cache, window_tokens, window_token_bytes: per_window_token as u64, ..Footprint::default() }
}

/// The activations of the largest image, and the embeddings that the runtime keeps.
fn tower_bytes(tower: &Tower, on_gpu: bool) -> f64 {
    let tokens = match tower.kind {
        TowerKind::Idefics { tile, .. } => (tile / tower.token_side()).pow(2),
        TowerKind::Qwen { most_pixels, .. } => {
            most_image_tokens(on_gpu).min(most_pixels / tower.token_side().pow(2))
        }
        TowerKind::Gemma { tokens, .. } | TowerKind::Unified { tokens, .. } => tokens,
    };
    let numbers =
        (tokens * tower.merge.pow(2)) as f64 * (8 * tower.width + 3 * tower.feed_forward_width) as f64;
    // Attention's scores and their softmax, for a block of queries.
    let scores = if on_gpu { 256 << 20 } else { 64 << 20 };
    numbers * if on_gpu { 2.0 } else { 4.0 } + f64::from(scores) + ENCODED_IMAGE_BYTES as f64
}
