//! The seam between the runtime and a model's arithmetic.
//!
//! An engine holds a cache for each of a fixed number of sequences and runs steps over them. The runtime decides
//! what runs, keeps within the [`Limits`] that the engine states, and recomputes whatever the engine cannot keep.

use std::collections::HashMap;
use std::sync::Arc;

pub use drover_proto::worker::{LoadRequest, SamplingDefaults};

use crate::embedding::LoadedEmbedder;

pub type Token = u32;

/// Names one cached sequence, from 0 to [`Limits::sequences`]. Every sequence starts empty.
pub type SeqId = usize;

/// One model on one dedicated thread, so it need not be `Send`.
pub trait Engine: Sized {
    /// The backend's name in the config, such as "gguf".
    const BACKEND: &'static str;

    /// Says what this build can do, without loading a model.
    fn probe(architecture: Option<&str>) -> Probe;

    /// Loads the model. The runtime has replaced a zero `threads` or `parallel` with its default.
    fn load(request: &LoadRequest) -> Result<Loaded<Self>, EngineError>;

    /// Loads an embedding model, in place of [`Engine::load`]. None of the methods below is then called.
    fn load_embedder(_request: &LoadRequest) -> Result<LoadedEmbedder, EngineError> {
        Err(EngineError::Invalid(format!(
            "the {} worker does not run embedding models; set `backend = \"safetensors\"`, or use a GGUF build",
            Self::BACKEND
        )))
    }

    /// Appends each chunk to its sequence. A sequence appears at most once in a batch.
    ///
    /// Any error but [`EngineError::CacheFull`] ends the worker, and the orchestrator restarts it.
    fn step(&mut self, batch: &Batch) -> Result<(), EngineError>;

    /// The logits of the last step's `row`th output, counted across its chunks in order.
    ///
    /// The runtime ignores values past [`Tokenizer::size`], so a padded output layer needs no trimming.
    fn logits(&self, row: usize) -> &[f32];

    /// Keeps the first `len` tokens of `seq`: at least one, and at least [`Engine::shortest_cut`].
    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<(), EngineError>;

    /// Gives the empty sequence `to` the first `len` tokens of `from`. `len` is bounded as for `truncate`.
    ///
    /// After [`EngineError::CacheFull`], `to` is still empty and the runtime does without the fork.
    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<(), EngineError>;

    /// Empties `seq`.
    fn free(&mut self, seq: SeqId);

    /// The shortest prefix to which `seq` can still be truncated or forked. Asked only under [`Cuts::Limited`].
    ///
    /// For recurrent state it is the whole length. For a sliding window it rises as old cells are dropped.
    fn shortest_cut(&self, _seq: SeqId) -> usize {
        0
    }
}

/// A model's tokenizer, which other threads use while the engine runs.
///
/// The runtime builds the rest on these: the reserved list, literal text, detokenizing and the grammar's trie.
pub trait Tokenizer: Send + Sync {
    /// The tokenizer's own ids. Control and added tokens are recognized, and no start or end token is added.
    fn encode(&self, text: &str) -> Result<Vec<Token>, EngineError>;

    /// One more than the highest id.
    fn size(&self) -> usize;

    /// Called once for each id, at load. An id without a token is an empty control piece.
    fn piece(&self, token: Token) -> Piece;

    /// The token that begins a raw prompt, if the tokenizer wants one.
    fn start_token(&self) -> Option<Token>;

    /// Every token that ends a generation.
    fn end_tokens(&self) -> Vec<Token>;

    /// Tokens that the model's files say must never be generated.
    fn suppressed_tokens(&self) -> Vec<Token> {
        Vec::new()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// What the token adds to a text: `Ġ` and `▁` as a space, `<0x0A>` as that byte, a control token spelled out.
    pub bytes: Vec<u8>,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    Text,
    /// Marked special by the tokenizer. Always reserved.
    Control,
    /// Added to the tokenizer but not marked special. Reserved if it looks like markup, as `<think>` does.
    Added,
}

/// What [`Engine::load`] returns.
pub struct Loaded<E> {
    pub engine: E,
    pub tokenizer: Arc<dyn Tokenizer>,
    pub limits: Limits,
    pub about: About,
}

/// What the model's files say. It is passed on in the handshake.
#[derive(Clone, Debug, Default)]
pub struct About {
    pub nudge_by_default: bool,
    /// Jinja templates by name: "default", and sometimes "tool_use". An adapter's own win.
    pub chat_templates: HashMap<String, String>,
    /// Template variables such as "bos_token" and "eos_token".
    pub special_tokens: HashMap<String, String>,
    pub sampling: SamplingDefaults,
    pub warnings: Vec<String>,
}

/// What the runtime may ask of an engine.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens in one sequence.
    pub context: usize,
    /// Tokens in all sequences. At least `context`.
    pub cache_tokens: usize,
    /// Sequences, running and idle. At least the request's `parallel`; the rest hold prefixes for later.
    pub sequences: usize,
    /// Tokens in one step. At least the request's `parallel`.
    pub batch_tokens: usize,
    /// Guessed tokens at the end of one chunk. Zero unless a step's last tokens can be cut off again right after it.
    pub draft_tokens: usize,
    pub forks: Forks,
    pub cuts: Cuts,
}

impl Limits {
    /// Resolves the request's defaults, for an engine that cuts anywhere and forks by copying.
    pub fn new(request: &LoadRequest, trained_context: usize) -> Self {
        let or = |asked: u32, default: usize| if asked == 0 { default } else { asked as usize };
        let wanted = or(request.context, trained_context);
        let cache_tokens = or(request.cache_tokens, wanted);
        let parallel = or(request.parallel, 1);
        Self {
            context: wanted.min(cache_tokens),
            cache_tokens,
            sequences: (parallel * 4).clamp(16, 256).max(parallel),
            batch_tokens: parallel.max(512),
            draft_tokens: 31,
            forks: Forks::Copy,
            cuts: Cuts::Anywhere,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forks {
    /// A forked prefix is stored once, and counts once against `cache_tokens`.
    Share,
    /// A forked prefix counts again.
    Copy,
    /// [`Engine::fork`] is never called.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuts {
    Anywhere,
    /// Only from [`Engine::shortest_cut`] on. The runtime keeps checkpoints, as forks, where prompts tend to part.
    Limited,
}

/// One step's work: the tokens of several sequences, packed end to end.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub tokens: Vec<Token>,
    pub chunks: Vec<Chunk>,
}

impl Batch {
    /// Each chunk with its tokens.
    pub fn iter(&self) -> impl Iterator<Item = (&Chunk, &[Token])> {
        self.chunks.iter().map(|chunk| (chunk, &self.tokens[chunk.offset..chunk.offset + chunk.len]))
    }

    pub fn push(&mut self, seq: SeqId, position: usize, tokens: &[Token], outputs: usize) {
        self.chunks.push(Chunk { seq, position, offset: self.tokens.len(), len: tokens.len(), outputs });
        self.tokens.extend_from_slice(tokens);
    }

    /// Adds tokens to the last chunk, each with an output.
    pub fn extend(&mut self, tokens: &[Token]) {
        if let Some(chunk) = self.chunks.last_mut() {
            chunk.len += tokens.len();
            chunk.outputs += tokens.len();
            self.tokens.extend_from_slice(tokens);
        }
    }

    pub fn clear(&mut self) {
        self.tokens.clear();
        self.chunks.clear();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub seq: SeqId,
    /// The first token's position, which is the sequence's length before the step.
    pub position: usize,
    /// Where the tokens start in [`Batch::tokens`].
    pub offset: usize,
    /// At least one.
    pub len: usize,
    /// How many of the last tokens need logits. Zero in the middle of a prompt.
    pub outputs: usize,
}

/// The answer to `--probe [ARCHITECTURE]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// "cuda" or "metal", if this build has one.
    pub accelerator: Option<&'static str>,
    /// Why the architecture cannot be loaded, and what would work.
    pub unsupported: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// The step found no room although it was within the limits, and changed nothing. The runtime evicts and retries.
    #[error("the cache has no room for the step")]
    CacheFull,
    /// The files or the settings are at fault, so trying again cannot help.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
}
