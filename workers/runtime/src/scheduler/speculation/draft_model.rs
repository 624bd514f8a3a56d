//! A second engine, with a prefix cache of its own, that follows the running requests whenever it is asked to draft.

use std::collections::HashMap;
use std::time::Instant;

use crate::engine::{Batch, Cuts, Engine, EngineError, SeqId, Token};
use crate::images::Images;
use crate::prompt_cache::PromptCache;
use crate::scheduler::budget::Budget;
use crate::scheduler::cache::{Cache, common_prefix};
use crate::scheduler::{Draft, Running};

/// A sequence that is this close is caught up in its first round.
const NEARLY_THERE: usize = 12;

const CATCH_UP_TOKENS: usize = 128;

pub struct DraftModel<E> {
    cache: Cache<E>,
    vocabulary: usize,
    /// By request.
    sequences: HashMap<u64, SeqId>,
    /// Where the engine cannot cut: each sequence with proposals in it, and its fork from before them.
    backups: HashMap<SeqId, SeqId>,
    batch: Batch,
}

impl<E: Engine> DraftModel<E> {
    pub fn new(Draft { engine, limits, vocabulary }: Draft<E>) -> Self {
        let cache = Cache::new(engine, limits, PromptCache::default());
        Self {
            cache,
            vocabulary,
            sequences: HashMap::new(),
            backups: HashMap::new(),
            batch: Batch::default(),
        }
    }

    pub fn release_others(&mut self, running: &[Running]) {
        for (_, seq) in self.sequences.extract_if(|id, _| running.iter().all(|job| job.id != *id)) {
            self.cache.release(seq);
        }
    }

    /// Computes what it lacks of the jobs' tokens while there is `time`, and leaves only the jobs that are ready.
    pub fn catch_up(&mut self, jobs: &mut Vec<&mut Running>, time: &mut Budget) -> Result<(), EngineError> {
        let batch_tokens = self.cache.limits().batch_tokens;
        let (mut ready, mut room) = (Vec::new(), batch_tokens);
        for job in jobs.drain(..) {
            let tokens = job.generation.tokens();
            let seq = self.follow(job.id, &tokens[..tokens.len() - 1])?;
            while let (computed, true) = (self.cache.tokens(seq).len(), time.is_left())
                && let behind @ NEARLY_THERE.. = tokens.len() - 1 - computed
            {
                let started = Instant::now();
                self.batch.clear();
                self.batch.push(
                    seq,
                    computed,
                    &tokens[computed..][..behind.min(CATCH_UP_TOKENS).min(batch_tokens)],
                    0,
                );
                match self.run() {
                    Err(EngineError::CacheFull) => break,
                    result => result?,
                }
                time.spend(started.elapsed());
            }
            let behind = tokens.len() - self.cache.tokens(seq).len();
            if behind <= room.min(NEARLY_THERE) {
                room -= behind;
                ready.push(job);
            }
        }
        *jobs = ready;
        Ok(())
    }

    /// One round: a row for each job, which follows its tokens and its proposals so far.
    pub fn step(&mut self, jobs: &[&mut Running]) -> Result<&mut Cache<E>, EngineError> {
        self.batch.clear();
        for job in jobs {
            let seq = self.sequences[&job.id];
            let computed = self.cache.tokens(seq).len();
            let Some(proposal) = job.speculation.proposals.last() else {
                self.batch.push(seq, computed, &job.generation.tokens()[computed..], 1);
                continue;
            };
            if self.cache.limits().cuts == Cuts::Never && !self.backups.contains_key(&seq) {
                self.backups.insert(seq, self.cache.back_up(seq)?.ok_or(EngineError::CacheFull)?);
            }
            self.batch.push(seq, computed, &[proposal.token], 1);
        }
        self.run().map(|()| &mut self.cache)
    }

    /// Ends a step's rounds.
    pub fn finish(&mut self) -> Result<(), EngineError> {
        for (seq, backup) in self.backups.drain() {
            self.cache.revert(seq, backup, 0)?;
            self.cache.discard(backup);
        }
        Ok(())
    }

    /// The request's sequence, holding nothing but a prefix of `tokens`.
    fn follow(&mut self, id: u64, tokens: &[Token]) -> Result<SeqId, EngineError> {
        if let Some(&seq) = self.sequences.get(&id) {
            self.cache.rewind(seq, common_prefix(self.cache.tokens(seq), tokens))?;
            return Ok(seq);
        }
        let (seq, _) = self.cache.claim(&self.cache.look_up(tokens, &Images::default()))?;
        self.sequences.insert(id, seq);
        Ok(seq)
    }

    fn run(&mut self) -> Result<(), EngineError> {
        // A draft model cannot see, so it stops drafting at an image.
        if self.batch.tokens.iter().any(|&token| token as usize >= self.vocabulary) {
            return Err(EngineError::CacheFull);
        }
        let growth: usize =
            self.batch.chunks.iter().map(|chunk| self.cache.growth(chunk.seq, chunk.len)).sum();
        self.cache.grow_for(self.cache.pinned() + growth)?;
        self.cache.submit(&mut self.batch)?;
        self.cache.collect(&[])
    }
}
