//! How much memory a model needs, from its shape alone.

use crate::{CacheType, Format};

/// The safetensors worker gives each sequence room for this many tokens at a time.
pub const CACHE_BLOCK_TOKENS: usize = 128;

/// The most tokens in a step, unless a GPU or the config gives reason for more.
pub const BATCH_TOKENS: u32 = 512;

pub(crate) const BATCH: u64 = BATCH_TOKENS as u64;

/// A worker's code, threads and gRPC service.
const PROCESS_BYTES: u64 = 24 << 20;

/// The tokenizer's tables and the grammar's trie.
const BYTES_PER_VOCABULARY_ENTRY: u64 = 600;

/// The driver's context and the matrix library's workspace.
const GPU_CONTEXT_BYTES: u64 = 448 << 20;

/// What the CUDA kernels need whatever the batch: attention's partial results, the graphs and cuBLAS's kernels.
const FUSED_BYTES: u64 = 256 << 20;

/// What decides a model's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The engines hold the same model differently.
    pub format: Format,
    pub layers: Vec<Layer>,
    /// Bytes outside the layers: embeddings and the output head.
    pub other_weights: u64,
    pub vocabulary: u32,
    /// The hidden size.
    pub width: u32,
    /// The weights are stored at 32 bits, which the safetensors worker halves on a GPU.
    pub full_precision: bool,
    /// The model turns texts into vectors, and does not generate.
    pub embeds: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layer {
    /// Bytes, with the experts.
    pub weights: u64,
    /// The part of `weights` that `cpu_moe` keeps in system memory.
    pub experts: u64,
    /// Numbers cached for each token, keys and values together. Zero without attention.
    pub cache_width: u64,
    /// How many tokens a sliding-window layer looks back.
    pub window: Option<u32>,
    /// Bytes of recurrent state for each sequence.
    pub state: u64,
}

/// The choices of one load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub cache_tokens: u32,
    pub parallel: u32,
    pub batch_tokens: u32,
    pub cache_type: CacheType,
    pub cpu_moe: bool,
    pub on_gpu: bool,
}

/// Bytes by use. Every sum saturates, so an absurd model is merely too large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    /// At least one.
    pub layers: u32,
    /// All layers, less `host_weights`.
    pub layer_weights: u64,
    /// Embeddings and the output head.
    pub other_weights: u64,
    /// Experts that `cpu_moe` keeps in system memory.
    pub host_weights: u64,
    pub cache: u64,
    /// Scratch buffers and the runtime, for each device in use.
    pub overhead: u64,
}

impl Estimate {
    /// Everything, on one device.
    pub fn total(&self) -> u64 {
        sum([self.layer_weights, self.other_weights, self.host_weights, self.cache, self.overhead])
    }
}

impl Shape {
    /// For a file whose header we cannot read: its weights, and no cache.
    pub fn opaque(size_bytes: u64) -> Self {
        Self {
            format: Format::Gguf,
            layers: vec![Layer { weights: size_bytes, ..Layer::default() }],
            other_weights: 0,
            vocabulary: 0,
            width: 0,
            full_precision: false,
            embeds: false,
        }
    }

    pub fn estimate(&self, settings: &Settings) -> Estimate {
        let halved = self.format == Format::Safetensors && self.full_precision && settings.on_gpu;
        let held = |stored: u64| if halved { stored / 2 } else { stored };
        let splits_experts = self.format == Format::Gguf && settings.cpu_moe && settings.on_gpu;
        let on_host = |layer: &Layer| if splits_experts { layer.experts.min(layer.weights) } else { 0 };
        Estimate {
            layers: u32::try_from(self.layers.len()).unwrap_or(u32::MAX).max(1),
            layer_weights: held(sum(self.layers.iter().map(|layer| layer.weights - on_host(layer)))),
            other_weights: held(self.other_weights),
            host_weights: sum(self.layers.iter().map(on_host)),
            cache: sum(self.layers.iter().map(|layer| self.cache(layer, settings))),
            overhead: sum([self.overhead(settings), self.embedding_overhead(settings)]),
        }
    }

    fn cache(&self, layer: &Layer, settings: &Settings) -> u64 {
        let parallel = settings.parallel.max(1);
        let sequences =
            u64::from(if self.format == Format::Gguf { stateful_sequences(parallel) } else { parallel });
        // Only llama.cpp drops what has left a window.
        let window = layer.window.filter(|_| self.format == Format::Gguf);
        let windows = window
            .map_or(u64::MAX, |window| u64::from(window) * sequences + u64::from(settings.batch_tokens));
        let spare =
            if self.format == Format::Safetensors { sequences * CACHE_BLOCK_TOKENS as u64 } else { 0 };
        let tokens = windows.min(settings.cache_tokens.into()) + spare;
        let kind = match self.format {
            Format::Gguf => settings.cache_type,
            Format::Safetensors if !settings.on_gpu => CacheType::F32,
            Format::Safetensors | Format::Mlx => CacheType::Bf16,
        };
        sum([kind.bytes(layer.cache_width.saturating_mul(tokens)), layer.state.saturating_mul(sequences)])
    }

    fn overhead(&self, settings: &Settings) -> u64 {
        let (vocabulary, batch) = (u64::from(self.vocabulary), u64::from(settings.batch_tokens));
        // The feed-forward block is the widest point of a step.
        let activations = product([batch, self.width.into(), 16 * 4]);
        let attends = self.layers.iter().any(|layer| layer.cache_width > 0);
        // llama.cpp masks the whole cache for every token. The other engines take their queries in blocks.
        let masked = if self.format == Format::Gguf { batch } else { batch.min(BATCH) };
        let mask = if attends { product([masked, settings.cache_tokens.into(), 4]) } else { 0 };
        let logits = |rows: u64| product([rows, vocabulary, 4]);
        let parallel = u64::from(settings.parallel);
        match (settings.on_gpu, self.format) {
            // Each sequence has a row of logits, and so has each of 64 drafted tokens.
            (true, Format::Safetensors) if !self.embeds => {
                sum([GPU_CONTEXT_BYTES, FUSED_BYTES, activations, logits(parallel + 64)])
            }
            // llama.cpp reserves logits for a whole batch. The host pays only for the rows that are touched.
            (true, _) => sum([GPU_CONTEXT_BYTES, activations.max(logits(batch)), mask]),
            (false, _) => {
                let tokenizer = vocabulary * BYTES_PER_VOCABULARY_ENTRY;
                sum([PROCESS_BYTES, tokenizer, activations, logits((parallel * 8).min(BATCH)), mask])
            }
        }
    }

    pub fn has_experts(&self) -> bool {
        self.layers.iter().any(|layer| layer.experts > 0)
    }

    /// Whether each of `parallel` takes much memory of its own, for a window or a recurrent state.
    pub fn reserves_per_sequence(&self) -> bool {
        self.layers
            .iter()
            .any(|layer| layer.state > 0 || layer.window.is_some() && self.format == Format::Gguf)
    }
}

pub(crate) fn sum(parts: impl IntoIterator<Item = u64>) -> u64 {
    parts.into_iter().fold(0, u64::saturating_add)
}

pub(crate) fn product(factors: impl IntoIterator<Item = u64>) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul)
}

/// How many sequences the GGUF worker keeps when each has its own sliding window or recurrent state: those that run,
/// a checkpoint for each, and two for shared prefixes. llama.cpp allows 256.
pub fn stateful_sequences(parallel: u32) -> u32 {
    parallel.saturating_add(1).saturating_mul(2).min(256)
}
