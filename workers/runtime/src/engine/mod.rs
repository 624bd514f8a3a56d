//! The seam between the runtime and a model's arithmetic.
//!
//! An engine holds a cache for each of a fixed number of sequences and runs steps over them. The runtime decides
//! what runs, keeps within the [`Limits`] that the engine states, and recomputes whatever the engine cannot keep.

mod batch;
mod embedder;
mod limits;
mod pair;
mod tokenizer;
mod vision;

use std::collections::HashMap;
use std::sync::Arc;

pub use drover_proto::worker::{LoadRequest, SamplingDefaults};
pub use drover_shared::Plan;

pub use self::batch::*;
pub use self::embedder::*;
pub use self::limits::*;
pub use self::pair::PairFrame;
pub use self::tokenizer::*;
pub use self::vision::*;

pub type Token = u32;

/// Names one cached sequence, from 0 to [`Limits::sequences`]. Every sequence starts empty.
pub type SeqId = usize;

/// One model on one dedicated thread, so it need not be `Send`.
pub trait Engine: Sized {
    /// The backend's name in the config, such as "gguf".
    const BACKEND: &'static str;

    /// Says what this build can do, without loading a model.
    fn probe(architecture: Option<&str>) -> Probe;

    /// Says what the model would take, on the CPU and on GPUs, without loading it. The request's sizes and devices
    /// are not set yet.
    fn plan(request: &LoadRequest) -> Result<Plan, EngineError>;

    /// The model's tokenizer, without its weights.
    fn tokenizer(request: &LoadRequest) -> Result<Arc<dyn Tokenizer>, EngineError>;

    /// Tests this build's own kernels on every GPU that it sees, without a model. `None` if it has none to test.
    fn self_check() -> Option<Result<(), EngineError>> {
        None
    }

    /// Loads the model. The runtime has replaced a zero `threads` or `parallel` with its default.
    fn load(request: &LoadRequest) -> Result<Loaded<Self>, EngineError>;

    /// Loads an embedding model, in place of [`Engine::load`]. None of the methods below is then called.
    fn load_embedder(_request: &LoadRequest) -> Result<LoadedEmbedder, EngineError> {
        Err(EngineError::Invalid(format!(
            "the {} worker does not run embedding models; set `backend = \"safetensors\"`, or use a GGUF build",
            Self::BACKEND
        )))
    }

    /// Starts a step, which appends each chunk to its sequence. A sequence appears at most once in a batch.
    ///
    /// An engine with a device returns at once, so that the runtime builds grammar masks while the device works.
    /// Any error but [`EngineError::CacheFull`] ends the worker, and the orchestrator restarts it.
    fn submit(&mut self, batch: &Batch) -> Result<(), EngineError>;

    /// Waits for the submitted step. It follows every `submit` that succeeded.
    ///
    /// `masks` has an entry for each row, or none at all. Only an engine that lists candidates needs them.
    fn collect(&mut self, masks: &[Option<Mask>]) -> Result<(), EngineError>;

    /// The likeliest tokens of the collected step's `row`th output, counted across its chunks in order.
    ///
    /// An engine whose logits are on a device lists these, and most draws then need nothing more.
    fn candidates(&self, _row: usize) -> Option<Candidates<'_>> {
        None
    }

    /// That output's whole row, unmasked.
    ///
    /// The runtime ignores values past [`Tokenizer::size`], so a padded output layer needs no trimming.
    fn logits(&mut self, row: usize) -> Result<&[f32], EngineError>;

    /// A whole step, for a caller with nothing to do meanwhile.
    fn step(&mut self, batch: &Batch) -> Result<(), EngineError> {
        self.submit(batch)?;
        self.collect(&[])
    }

    /// Runs the vision tower on what [`Loaded::vision`] prepared. An error ends only the request.
    fn encode(&mut self, _pixels: Pixels) -> Result<Encoded, EngineError> {
        Err(EngineError::Failed("this model has no vision".into()))
    }

    /// Keeps the first `len` tokens of `seq`: at least one, and at least [`Engine::shortest_cut`].
    fn truncate(&mut self, seq: SeqId, len: usize) -> Result<(), EngineError>;

    /// Gives the empty sequence `to` the first `len` tokens of `from`. `len` is bounded as for `truncate`.
    ///
    /// If [`Engine::restore_state`] is to follow, `len` may be any length.
    /// After [`EngineError::CacheFull`], `to` is still empty and the runtime does without the fork.
    fn fork(&mut self, from: SeqId, to: SeqId, len: usize) -> Result<(), EngineError>;

    /// Empties `seq`.
    fn free(&mut self, seq: SeqId);

    /// The shortest prefix to which `seq` can still be truncated or forked. Not asked under [`Cuts::Anywhere`].
    ///
    /// For recurrent state it is the whole length. For a sliding window it rises as old cells are dropped.
    fn shortest_cut(&self, _seq: SeqId) -> usize {
        0
    }

    /// Under [`Cuts::Never`], drops rejected draft tokens: `seq` becomes `backup` again, its fork from before the last step.
    ///
    /// The first `right` tokens of `seq` will come again.
    fn revert(&mut self, seq: SeqId, backup: SeqId, len: usize, _right: usize) -> Result<(), EngineError> {
        self.free(seq);
        self.fork(backup, seq, len)
    }

    /// A whole step of the model's own head for drafting, where [`Limits::has_head`]. Its rows replace the last step's.
    ///
    /// Each chunk is one token, which follows its sequence or the head's own last step. No sequence changes.
    fn step_head(&mut self, _batch: &Batch) -> Result<(), EngineError> {
        Err(EngineError::Failed("this model has no head for drafting".into()))
    }

    /// Copies out what is cached for each of a block's tokens.
    fn save(&mut self, block: &Block) -> Result<Vec<u8>, EngineError>;

    /// Appends a saved block to its sequence, which ends where the block starts.
    ///
    /// After [`EngineError::Invalid`] or [`EngineError::CacheFull`] nothing has changed, and the runtime recomputes.
    fn restore(&mut self, block: &Block, bytes: &[u8]) -> Result<(), EngineError>;

    /// Copies out what exists only for the whole of `seq`: windows and recurrent state. Not called under
    /// [`Cuts::Anywhere`].
    fn save_state(&mut self, _seq: SeqId) -> Result<Vec<u8>, EngineError> {
        Ok(Vec::new())
    }

    /// Completes a sequence that was forked and restored to the length at which `bytes` were saved.
    fn restore_state(&mut self, _seq: SeqId, _bytes: &[u8]) -> Result<(), EngineError> {
        Ok(())
    }

    /// Enlarges the cache to `limits.cache_tokens`, and keeps what it holds. An engine that allocates as it goes has
    /// nothing to do.
    ///
    /// After [`EngineError::OutOfMemory`] it goes on at its old size.
    fn grow(&mut self, _limits: &Limits) -> Result<(), EngineError> {
        Ok(())
    }
}

/// A bit for each token, set if a grammar allows it.
pub type Mask<'a> = &'a [u32];

/// The top of a row of logits, within [`Tokenizer::size`].
#[derive(Clone, Copy, Debug)]
pub struct Candidates<'a> {
    /// Every token that the row's mask allows and whose logit is above `floor`, in any order.
    pub list: &'a [Candidate],
    pub floor: f32,
    /// Of the whole row, masked tokens too. Not finite if a logit is NaN or infinitely high.
    pub log_sum_exp: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate {
    pub token: Token,
    /// A logit, or in the sampler a weight. Higher is likelier.
    pub score: f32,
}

/// What [`Engine::load`] returns.
pub struct Loaded<E> {
    pub engine: E,
    pub tokenizer: Arc<dyn Tokenizer>,
    pub vision: Option<Arc<dyn Vision>>,
    pub limits: Limits,
    pub about: About,
    /// Whatever decides the meaning of saved bytes, besides the files, the backend and Drover's version.
    pub cache_layout: String,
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

/// The answer to `--probe [ARCHITECTURE]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// "cuda" or "metal", if this build has one.
    pub accelerator: Option<&'static str>,
    /// Why this build cannot use the accelerator here, although its driver may be well.
    pub problem: Option<String>,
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
