//! Enlarges the engine's cache when requests need more than it has.

use std::time::{Duration, Instant};

use super::Cache;
use crate::engine::{Engine, EngineError, Limits};

const STEP_TOKENS: usize = 256;

/// A try can copy the whole cache, so one that failed is not repeated at once.
const RETRY: Duration = Duration::from_secs(30);

impl<E: Engine> Cache<E> {
    /// Grows until `tokens` fit, as far as the limits and the memory allow.
    ///
    /// It doubles where it can, so that the cache is copied only a few times in a worker's life.
    pub fn grow_for(&mut self, tokens: usize) -> Result<(), EngineError> {
        if tokens <= self.capacity() || !self.may_grow() || Instant::now() < self.next_growth {
            return Ok(());
        }
        let Limits { cache_tokens: present, most_cache_tokens: most, .. } = self.limits;
        let needed = tokens.next_multiple_of(STEP_TOKENS);
        let mut sizes = vec![needed.max(2 * present).min(most), needed.max(present + present / 8).min(most)];
        sizes.dedup();
        for cache_tokens in sizes {
            let limits = Limits { cache_tokens, ..self.limits };
            match self.engine.grow(&limits) {
                Ok(()) => {
                    tracing::info!("the cache grew from {present} to {cache_tokens} tokens");
                    self.limits = limits;
                    return Ok(());
                }
                Err(EngineError::OutOfMemory(reason)) => {
                    tracing::warn!("the cache cannot grow to {cache_tokens} tokens: {reason}");
                }
                Err(error) => return Err(error),
            }
        }
        self.next_growth = Instant::now() + RETRY;
        Ok(())
    }

    pub fn may_grow(&self) -> bool {
        self.limits.cache_tokens < self.limits.most_cache_tokens
    }
}
