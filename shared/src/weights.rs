//! What sets an embedding model's memory apart.

use crate::gguf::Header;
use crate::shape::{BATCH, product, sum};
use crate::{Format, Settings, Shape};

/// The architectures for which llama.cpp keeps no cache. They cannot generate text.
const GGUF_ENCODERS: [&str; 9] = [
    "bert",
    "eurobert",
    "gemma-embedding",
    "jina-bert-v2",
    "jina-bert-v3",
    "modern-bert",
    "neo-bert",
    "nomic-bert",
    "nomic-bert-moe",
];

impl Shape {
    /// An encoder reads each input whole, and caches nothing.
    pub(crate) fn into_encoder(mut self) -> Self {
        self.layers.iter_mut().for_each(|layer| layer.cache_width = 0);
        Self { embeds: true, ..self }
    }

    /// A decoder that was tuned to embed differs from its chat sibling only by stating a pooling.
    pub(crate) fn with_gguf_purpose(self, header: &Header, architecture: &str) -> Self {
        if GGUF_ENCODERS.contains(&architecture) {
            return self.into_encoder();
        }
        Self {
            embeds: header.number(&format!("{architecture}.pooling_type")).is_some_and(|kind| kind > 0),
            ..self
        }
    }

    /// What embedding needs beyond the buffers of an ordinary step.
    pub(crate) fn embedding_overhead(&self, settings: &Settings) -> u64 {
        if !self.embeds {
            return 0;
        }
        let is_encoder = self.layers.iter().all(|layer| layer.cache_width == 0);
        let tokens = if is_encoder { BATCH.max(settings.cache_tokens.into()) } else { BATCH };
        let activations = product([tokens - BATCH, self.width.into(), 16 * 4]);
        if self.format == Format::Gguf {
            // llama.cpp masks every pair of tokens, and keeps room for logits although none is read.
            let logits = if settings.on_gpu { 0 } else { product([tokens, self.vocabulary.into(), 4]) };
            return sum([activations, product([tokens, tokens, 6]), logits]);
        }
        // Scores and their softmax, for a block of queries in heads of 32 or more.
        let scores = product([BATCH, tokens, u64::from(self.width) / 32, 2 * 4]);
        let weights = sum(self.layers.iter().map(|layer| layer.weights).chain([self.other_weights]));
        let widened = if self.full_precision || settings.on_gpu { 0 } else { weights };
        sum([activations, scores, widened])
    }
}
