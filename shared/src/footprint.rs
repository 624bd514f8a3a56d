//! A worker's answer to `--plan`: what a model would take, as a function of the sizes that placement chooses.

use serde::{Deserialize, Serialize};

use crate::{LayerWeights, Weights};

/// The most tokens in a step, unless a GPU or the config gives reason for more.
pub const BATCH_TOKENS: u32 = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub on_cpu: Footprint,
    pub on_gpu: Footprint,
    /// Layers and experts can stay on the CPU while the rest is on GPUs.
    pub offloads: bool,
    /// Where a larger batch than this would not pay.
    pub most_batch_tokens: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// As the worker holds them. `input` stays in system memory, and `output` goes with the last layer.
    pub weights: Weights,
    /// Of all layers together.
    pub cache: Cost,
    /// Sliding-window layers, which cache this many tokens, or all if those are fewer.
    pub window_tokens: Cost,
    pub window_token_bytes: u64,
    /// Buffers and the runtime, on each device in use.
    pub scratch: Cost,
}

/// The choices of one load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub context: u32,
    pub cache_tokens: u32,
    pub parallel: u32,
    pub batch_tokens: u32,
}

/// A sum of terms, each in proportion to a size or to a product of two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub fixed: f64,
    pub per_request: f64,
    pub per_token: f64,
    pub per_batch_token: f64,
    /// As for a mask of every token of a step against the whole cache.
    pub per_batch_and_cache_token: f64,
    /// As for an encoder, which reads its whole context in one step.
    pub per_token_squared: f64,
}

impl Cost {
    /// It saturates, so an absurd model is merely too large.
    pub fn at(&self, size: Size) -> u64 {
        let [requests, tokens, batch] = [size.parallel, size.cache_tokens, size.batch_tokens].map(f64::from);
        let per_token =
            self.per_token + self.per_batch_and_cache_token * batch + self.per_token_squared * tokens;
        (self.fixed + self.per_request * requests + self.per_batch_token * batch + per_token * tokens) as u64
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.fixed += other.fixed;
        self.per_request += other.per_request;
        self.per_token += other.per_token;
        self.per_batch_token += other.per_batch_token;
        self.per_batch_and_cache_token += other.per_batch_and_cache_token;
        self.per_token_squared += other.per_token_squared;
    }
}

impl Footprint {
    pub fn cache_bytes(&self, size: Size) -> u64 {
        let window_tokens = self.window_tokens.at(size).min(size.cache_tokens.into());
        self.cache.at(size).saturating_add(window_tokens.saturating_mul(self.window_token_bytes))
    }

    /// Whether each of `parallel` takes as much as a long prompt does, for its windows or its recurrent state.
    pub fn reserves_per_request(&self) -> bool {
        self.window_token_bytes > 0 || self.cache.per_request > 256.0 * self.cache.per_token
    }

    /// Adds a draft model, which is whole on the last device. Its windows count as if they were full.
    fn add_draft(&mut self, draft: &Self) {
        self.weights.input = self.weights.input.saturating_add(draft.weights.input);
        self.weights.output = self.weights.output.saturating_add(draft.weights.total() - draft.weights.input);
        self.cache += draft.cache;
        self.cache.per_token += draft.window_token_bytes as f64;
        self.scratch += Cost { fixed: 0.0, ..draft.scratch };
    }
}

impl Plan {
    /// For files that only their worker can read: their size, and no cache.
    pub fn opaque(bytes: u64) -> Self {
        let weights = Weights { layers: vec![LayerWeights { bytes, experts: 0 }], ..Weights::default() };
        let footprint = Footprint { weights, ..Footprint::default() };
        Self { on_cpu: footprint.clone(), on_gpu: footprint, ..Self::default() }
    }

    pub fn add_draft(&mut self, draft: &Self) {
        self.on_cpu.add_draft(&draft.on_cpu);
        self.on_gpu.add_draft(&draft.on_gpu);
    }
}
