//! Continuous batching. Each step gives every decoding sequence its next token and fills up with chunks of prompts.

mod admission;
mod budget;
mod cache;
mod images;
mod masks;
mod offload;
mod pace;
mod speculation;

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use self::budget::Budget;
use self::cache::Cache;
use self::masks::MaskBuilder;
use self::pace::Pace;
use self::speculation::{Cost, MAX_BACKLOG, Proposer, Speculation};
use crate::engine::{Batch, Cuts, Engine, EngineError, Limits, SeqId};
use crate::generation::{Generation, Scratch};
use crate::images::Encodings;
use crate::prompt_cache::{PromptCache, Restore};
use crate::status::Gauges;

/// How often an idle worker looks whether the disk has caught up.
const DISK_POLL: Duration = Duration::from_millis(10);

/// A smaller model that proposes tokens.
pub struct Draft<E> {
    pub engine: E,
    pub limits: Limits,
    pub vocabulary: usize,
}

pub struct Scheduler<E> {
    cache: Cache<E>,
    /// As at the load. The cache knows its present size.
    limits: Limits,
    parallel: usize,
    /// Both are kept oldest first.
    waiting: VecDeque<Waiting>,
    running: Vec<Running>,
    arrived: u64,
    /// Nothing more fits the cache until a sequence leaves.
    full: bool,
    pace: Pace,
    cost: Cost,
    proposer: Option<Proposer<E>>,
    encodings: Option<Encodings>,
    saving_time: Budget,
    /// Alternates, so that a short prompt gets past a long one, yet cannot starve it.
    shortest_first: bool,
    batch: Batch,
    masks: MaskBuilder,
    scratch: Scratch,
}

struct Waiting {
    /// The order of arrival.
    id: u64,
    generation: Generation,
    /// A running request, and the length at which it will have computed a prefix of this one.
    awaits: Option<(u64, usize)>,
}

struct Running {
    id: u64,
    generation: Generation,
    seq: SeqId,
    /// How many of the generation's tokens the engine has.
    computed: usize,
    /// Lengths at which to leave a checkpoint.
    checkpoints: Vec<usize>,
    /// How many of its tokens are in the current batch.
    share: usize,
    /// It takes no part in steps until its prefix is back from the prompt cache.
    restore: Option<Restore>,
    speculation: Speculation,
}

impl Running {
    fn remaining(&self) -> usize {
        self.generation.tokens().len() - self.computed
    }

    fn decodes(&self) -> bool {
        self.remaining() == 1 && self.takes_text()
    }

    /// Whether an ordinary step can go on with it.
    fn takes_text(&self) -> bool {
        self.restore.is_none() && self.generation.images.at(self.computed).is_none()
    }

    /// Its client would feel a long step. After rejected draft tokens it may have a few tokens to compute again.
    fn is_answering(&self) -> bool {
        self.decodes()
            || self.remaining() <= MAX_BACKLOG
                && self.generation.tokens().len() > self.generation.prompt_len()
    }

    /// Whether the current batch reaches its last token, and so gives it logits.
    fn draws(&self) -> bool {
        self.share == self.remaining()
    }

    /// The most that one step may take.
    fn next_stretch(&self) -> usize {
        let image = self.generation.images.next(self.computed).map(|span| span.start);
        let ahead = self.checkpoints.iter().copied().chain(image).filter(|&len| len > self.computed);
        ahead.map(|len| len - self.computed).fold(self.remaining(), usize::min)
    }
}

impl<E: Engine> Scheduler<E> {
    pub fn new(
        engine: E,
        limits: Limits,
        prompts: PromptCache,
        draft: Option<Draft<E>>,
        encodings: Option<Encodings>,
        parallel: usize,
        threads: usize,
    ) -> Self {
        Self {
            cache: Cache::new(engine, limits, prompts),
            limits,
            parallel,
            waiting: VecDeque::new(),
            running: Vec::new(),
            arrived: 0,
            full: false,
            pace: Pace::new(limits.batch_tokens),
            cost: Cost::new(limits.cuts == Cuts::Never),
            proposer: Proposer::choose(draft, &limits),
            encodings,
            saving_time: Budget::new(Duration::from_millis(20)),
            shortest_first: false,
            batch: Batch::default(),
            masks: MaskBuilder::new(threads),
            scratch: Scratch::default(),
        }
    }

    /// Returns only if the engine fails, or nothing more can arrive.
    pub fn run(mut self, arrivals: &Receiver<Generation>, gauges: &Gauges) -> Result<(), EngineError> {
        loop {
            self.retire();
            self.publish(gauges);
            if self.running.is_empty() && self.waiting.is_empty() {
                let Some(generation) = self.wait(arrivals, gauges)? else { return Ok(()) };
                self.enqueue(generation);
            }
            for generation in arrivals.try_iter() {
                self.enqueue(generation);
            }
            self.publish(gauges);
            self.cache.grow_for(self.committed())?;
            while self.running.len() > 1 && self.committed() > self.cache.capacity() {
                self.preempt_newest();
            }
            self.admit()?;
            self.offload()?;
            self.restore(gauges)?;
            self.publish(gauges);
            if self.running.iter().any(|job| job.restore.is_none()) {
                self.step(gauges)?;
            }
        }
    }

    /// Saves prefixes until a request comes.
    fn wait(
        &mut self,
        arrivals: &Receiver<Generation>,
        gauges: &Gauges,
    ) -> Result<Option<Generation>, EngineError> {
        loop {
            let is_writing = self.cache.prompts().is_writing();
            self.publish(gauges);
            let patience = match self.next_to_save_early() {
                Some(seq) if !self.cache.prompts().is_behind() => {
                    self.cache.save_next(seq, self.limits.scans_whole_cache)?;
                    Duration::ZERO
                }
                None if !is_writing => return Ok(arrivals.recv().ok()),
                _ => DISK_POLL,
            };
            match arrivals.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return Ok(result.ok()),
            }
        }
    }

    fn publish(&self, gauges: &Gauges) {
        let (cache, prompts) = (&self.cache, self.cache.prompts());
        // The spare page is no part of the budget that users see.
        let reported = |room: usize| room.min(cache.limits().cache_tokens) as u32;
        gauges.update(|status| {
            (status.cache_used_tokens, status.cache_held_tokens) =
                (reported(cache.used()), reported(cache.pinned()));
            status.cache_tokens = reported(cache.capacity());
            status.is_saving = prompts.is_writing() || self.next_to_save_early().is_some();
            prompts.disk_problem().unwrap_or_default().clone_into(&mut status.disk_problem);
        });
        gauges.set_load(self.running.len(), self.waiting.len());
    }

    fn enqueue(&mut self, generation: Generation) {
        self.arrived += 1;
        self.waiting.push_back(Waiting { id: self.arrived, generation, awaits: None });
    }

    /// Drops what has finished or been cancelled. Its prefix stays in the cache.
    fn retire(&mut self) {
        let before = self.waiting.len() + self.running.len();
        self.waiting.retain(|job| !job.generation.is_over());
        for job in self.running.extract_if(.., |job| job.generation.is_over()) {
            job.generation.log_end();
            if job.generation.has_failed() {
                self.cache.discard(job.seq);
            } else {
                self.cache.release(job.seq);
            }
        }
        self.full &= self.waiting.len() + self.running.len() == before;
    }

    /// The cache that the running sequences hold, or need for the tokens that they already have.
    fn committed(&self) -> usize {
        let growth = self.running.iter().map(|job| self.cache.growth(job.seq, job.remaining()));
        self.cache.pinned() + growth.sum::<usize>()
    }

    fn spare(&self) -> usize {
        self.cache.capacity().saturating_sub(self.committed())
    }

    /// Makes room for the others. Whatever of its cache is lost meanwhile is computed again.
    fn preempt_newest(&mut self) {
        tracing::debug!("the cache is full, so a request is preempted");
        self.requeue(self.running.len() - 1);
        self.full = true;
    }

    fn requeue(&mut self, index: usize) {
        let Running { id, generation, seq, .. } = self.running.remove(index);
        self.cache.release(seq);
        let place = self.waiting.partition_point(|job| job.id < id);
        self.waiting.insert(place, Waiting { id, generation, awaits: None });
        self.full = false;
    }

    fn step(&mut self, gauges: &Gauges) -> Result<(), EngineError> {
        let mut allowance = self.pace.allowance(self.running.iter().any(Running::is_answering));
        let viewer = self.next_viewer();
        self.shortest_first ^= viewer.is_none();
        let mut may_draft = self.limits.draft_tokens > 0 && viewer.is_none();
        let started = loop {
            match viewer {
                Some(id) => self.fill_with_image(id, allowance),
                None => self.fill_batch(allowance, may_draft)?,
            }
            if self.batch.chunks.is_empty() {
                return Ok(());
            }
            let started = Instant::now();
            match self.cache.submit(&mut self.batch) {
                Err(EngineError::CacheFull) => self.drop_backups(),
                result => break result.map(|()| started)?,
            }
            if !std::mem::take(&mut may_draft) && !self.relieve(&mut allowance)? {
                return Ok(());
            }
        };
        self.cache.collect(&self.masks.build(&mut self.running)?)?;
        let took = started.elapsed();
        gauges.count_step(took);
        self.pace.observe(allowance, self.batch.tokens.len(), took);
        if self.batch.chunks.iter().all(|chunk| chunk.outputs == chunk.len) {
            self.cost.observe(self.batch.tokens.len(), took);
        } else {
            self.cost.interrupt();
        }
        self.saving_time.earn(took, offload::SAVING_SHARE);
        self.proposer.iter_mut().for_each(|proposer| proposer.earn(took));
        self.verify(gauges)?;
        self.leave_checkpoints()
    }

    /// Packs a token of each decoding sequence, and up to `allowance` tokens of prompts and draft tokens.
    fn fill_batch(&mut self, allowance: usize, may_draft: bool) -> Result<(), EngineError> {
        let mut room = self.limits.batch_tokens;
        for job in &mut self.running {
            job.share = usize::from(job.decodes());
            room -= job.share;
        }
        room = room.min(allowance);
        while room > 0 {
            let unserved = self.running.iter_mut().filter(|job| job.share == 0 && job.takes_text());
            let next = unserved.min_by_key(|job| if self.shortest_first { job.remaining() } else { 0 });
            let Some(job) = next else { break };
            job.share = job.next_stretch().min(room);
            room -= job.share;
        }
        self.draft(if may_draft { room } else { 0 })?;
        self.batch.clear();
        for job in self.running.iter().filter(|job| job.share > 0) {
            let tokens = &job.generation.tokens()[job.computed..][..job.share];
            self.batch.push(job.seq, job.computed, tokens, usize::from(job.draws()));
            self.batch.extend(&job.speculation.draft);
            if let Some(chunk) = self.batch.chunks.last_mut() {
                chunk.shift = job.generation.images.shift(job.computed);
            }
        }
        Ok(())
    }

    /// Gives way to an engine that found less room than its limits promised. False if this step cannot be tried again.
    fn relieve(&mut self, allowance: &mut usize) -> Result<bool, EngineError> {
        if self.cache.evict_oldest()? {
            return Ok(true);
        }
        if *allowance > 1 && self.batch.chunks.iter().any(|chunk| chunk.len > 1) {
            *allowance /= 2;
            return Ok(true);
        }
        if let [only] = &mut self.running[..] {
            let remedy = match self.cache.may_grow() {
                true => "the memory that it would grow into is taken, so stop what else uses it",
                false => "raise `cache_tokens`",
            };
            only.generation.fail(format!("the model's cache has no room for this request; {remedy}"));
            return Ok(false);
        }
        self.preempt_newest();
        Ok(self.running.iter().any(|job| job.restore.is_none()))
    }

    fn leave_checkpoints(&mut self) -> Result<(), EngineError> {
        let is_due = |job: &&Running| {
            job.share > 0 && job.checkpoints.contains(&job.computed) && !job.generation.has_failed()
        };
        if !self.limits.forks.share() {
            let due = self.running.iter().filter(is_due).map(|job| job.computed);
            let copied: usize = due.filter(|&len| !self.cache.offloads_checkpoint(len)).sum();
            self.cache.grow_for(self.committed() + copied)?;
        }
        let spare = self.spare();
        self.running.iter().filter(is_due).try_for_each(|job| self.cache.checkpoint(job.seq, spare))
    }
}
