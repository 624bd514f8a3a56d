//! The seam for a model that turns texts into vectors or scores.

use std::sync::Arc;

use super::{EngineError, PairFrame, Token};

/// The tokens of one step, unless a single input is longer.
pub const EMBEDDING_BATCH_TOKENS: usize = 512;

pub struct EmbedderInput {
    pub tokens: Vec<Token>,
    /// Where a reranker's document starts. The length, if there is none.
    pub second_segment: usize,
    pub truncated: bool,
}

/// An embedding model or a reranker, on the engine's thread.
pub trait Embedder {
    /// One pooled vector for each input, not yet normalized. A reranker's starts with the score. No input is empty.
    ///
    /// Long work calls `still_wanted` between its parts, which shows progress, and gives `None` once that is false.
    fn embed(
        &mut self,
        inputs: &[&EmbedderInput],
        still_wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Option<Vec<Vec<f32>>>, EngineError>;
}

/// An embedding model's tokenizer, which other threads use.
pub trait InputTokenizer: Send + Sync {
    /// Reads the spelling of a control token as plain text. With `framed`, adds the tokens that the model wants
    /// around every input, such as `[CLS]` and `[SEP]`.
    fn encode(&self, text: &str, framed: bool) -> Result<Vec<Token>, EngineError>;
}

/// What [`Engine::load_embedder`](super::Engine::load_embedder) returns.
pub struct LoadedEmbedder {
    pub embedder: Box<dyn Embedder>,
    pub tokenizer: Arc<dyn InputTokenizer>,
    pub about: AboutEmbedder,
}

#[derive(Clone, Debug, Default)]
pub struct AboutEmbedder {
    /// Tokens in one input, with its frame.
    pub context: usize,
    /// Inputs in one step.
    pub batch_inputs: usize,
    pub vocabulary: usize,
    pub dimensions: usize,
    /// Vectors are scaled to unit length.
    pub normalize: bool,
    /// Set for a reranker.
    pub pairs: Option<PairFrame>,
    pub warnings: Vec<String>,
}

/// The longest input: as configured, or else `default`. Unlike a decoder, an encoder cannot run past its positions.
pub fn embedding_context(configured: u32, default: u32, positions: u32) -> Result<usize, EngineError> {
    if configured > positions {
        return Err(EngineError::Invalid(format!(
            "`context` is {configured}, but this embedding model reads at most {positions} tokens; lower it"
        )));
    }
    Ok(if configured == 0 { default } else { configured } as usize)
}
