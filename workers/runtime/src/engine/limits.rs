use drover_shared::Cost;

use super::LoadRequest;

/// Drafted tokens in one step. Each needs a row of logits, so this bounds their memory too.
pub const MAX_DRAFT_TOKENS_PER_STEP: usize = 64;

/// What the runtime may ask of an engine.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens in one sequence.
    pub context: usize,
    /// Tokens in all sequences, for now.
    pub cache_tokens: usize,
    /// What `cache_tokens` may grow to. At least `context`.
    pub most_cache_tokens: usize,
    /// Sequences, running and idle. At least the request's `parallel`; the rest hold prefixes for later.
    pub sequences: usize,
    /// Tokens in one step. At least the request's `parallel`.
    pub batch_tokens: usize,
    /// Rows of logits in one step.
    pub outputs: usize,
    /// Draft tokens at the end of one chunk. Zero turns speculation off.
    pub draft_tokens: usize,
    pub forks: Forks,
    pub cuts: Cuts,
    /// Whether [`Engine::step_head`](super::Engine::step_head) works.
    pub has_head: bool,
    /// Attention visits every cell up to the last in use, and a token takes the first that is free. So idle tokens
    /// slow every step.
    pub scans_whole_cache: bool,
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
            cache_tokens: or(request.first_cache_tokens, cache_tokens).min(cache_tokens),
            most_cache_tokens: cache_tokens,
            sequences: (parallel * 4).clamp(16, 256).max(parallel),
            batch_tokens: or(request.batch_tokens, 512).max(parallel),
            outputs: parallel + MAX_DRAFT_TOKENS_PER_STEP,
            draft_tokens: 31,
            forks: Forks::Copy,
            cuts: Cuts::Anywhere,
            has_head: false,
            scans_whole_cache: false,
        }
    }

    /// Where each has its own window or state: those that run, a checkpoint for each, and two for shared prefixes.
    pub fn stateful_sequences(parallel: usize) -> usize {
        2 * (parallel.max(1) + 1)
    }

    /// One for an engine that takes no page tables.
    pub fn page_tokens(&self) -> usize {
        if let Forks::Pages(tokens) = self.forks { tokens } else { 1 }
    }

    /// The cache's pages. One is spare, so that a sequence as long as the cache can still copy its last page.
    pub fn pages(&self) -> usize {
        self.cache_tokens.div_ceil(self.page_tokens()) + usize::from(self.page_tokens() > 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forks {
    /// A forked prefix is stored once, and counts once against `cache_tokens`.
    Share,
    /// As `Share`, but the runtime allocates the cache, in pages of this many tokens, and gives each step its page
    /// tables. Such an engine never answers `CacheFull`.
    Pages(usize),
    /// A forked prefix counts again.
    Copy,
    /// [`Engine::fork`] is never called.
    Never,
}

impl Forks {
    pub fn share(self) -> bool {
        matches!(self, Self::Share | Self::Pages(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cuts {
    Anywhere,
    /// Only from [`Engine::shortest_cut`] on. The runtime keeps checkpoints, as forks, where prompts tend to part.
    ///
    /// A step's last tokens can still be cut off right after it, as in a sliding window.
    Limited,
    /// Not even those, as in recurrent state. The runtime also keeps a fork from before each step with draft tokens.
    Never,
}

/// For a [`Plan`](super::Plan): what any worker takes of system memory, besides its engine.
pub fn process_overhead(vocabulary: usize) -> Cost {
    // Code, threads and the gRPC service; then the tokenizer's tables and the grammar's trie.
    Cost { fixed: f64::from(24 << 20) + 600.0 * vocabulary as f64, ..Cost::default() }
}

/// For a [`Plan`](super::Plan): the driver's context, the matrix library's workspace, and a margin for what a step takes later.
pub fn gpu_overhead() -> Cost {
    Cost { fixed: f64::from((448 + 256) << 20), ..Cost::default() }
}
