//! Decides when prefixes move between the engine and the prompt cache. Running requests give it a share of their time.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::engine::{Engine, EngineError, Forks, SeqId};
use crate::status::Gauges;

/// Saving may take this part of the time that steps do.
pub(super) const SAVING_SHARE: f32 = 0.2;

/// Restoring takes at most this long between two steps, as a chunk of a prompt would.
const RESTORING_TIME: Duration = Duration::from_millis(50);

/// This many idle tokens add about 1% to a step of an 8B model.
const HARMLESS_TOKENS: usize = 512;

impl<E: Engine> Scheduler<E> {
    /// Between steps: keeps idle prefixes out of the running requests' way, and the disk up to date.
    pub(super) fn offload(&mut self) -> Result<(), EngineError> {
        if self.limits.scans_whole_cache {
            self.offload_idle()?;
            self.compact()?;
        }
        while self.cache.prompts().writes_to_disk()
            && let Some(seq) = self.cache.next_to_save(true)
            && self.save_in_time(seq)?
        {}
        Ok(())
    }

    /// With nothing to run: a sequence to save now, so that no request waits for that when it must leave.
    pub(super) fn next_to_save_early(&self) -> Option<SeqId> {
        let Self { cache, limits, .. } = self;
        let will_leave = match limits.forks {
            _ if limits.scans_whole_cache => cache.used() > HARMLESS_TOKENS,
            // A step on a GPU is as quick as copying its tokens out.
            Forks::Pages(_) => cache.used() > cache.capacity() / 2,
            _ => false,
        };
        (will_leave || cache.prompts().writes_to_disk()).then(|| cache.next_to_save(false))?
    }

    /// Gives the engine what has been read for the requests that are being restored.
    pub(super) fn restore(&mut self, gauges: &Gauges) -> Result<(), EngineError> {
        let deadline = Instant::now() + RESTORING_TIME;
        let mut index = 0;
        while index < self.running.len() {
            if self.restore_job(index, deadline, gauges)? {
                index += 1;
            } else {
                tracing::warn!("part of a saved prefix is missing or damaged, so it is computed again");
                self.running[index]
                    .restore
                    .take()
                    .into_iter()
                    .for_each(|restore| self.cache.abandon(restore));
                self.requeue(index);
            }
        }
        Ok(())
    }

    /// False if a part cannot be had.
    fn restore_job(&mut self, index: usize, deadline: Instant, gauges: &Gauges) -> Result<bool, EngineError> {
        let may_wait = self.running.iter().all(|job| job.restore.is_some());
        let job = &mut self.running[index];
        while let Some(restore) = &mut job.restore
            && let Some(time) = deadline.checked_duration_since(Instant::now())
            && let Some(&key) = restore.keys.front()
        {
            let bytes = match restore.parts.recv_timeout(if may_wait { time } else { Duration::ZERO }) {
                Ok(bytes) => bytes,
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return Ok(false),
            };
            if !self.cache.restore(job.seq, key, &bytes, job.generation.tokens())? {
                return Ok(false);
            }
            let restored = self.cache.tokens(job.seq).len() - job.computed;
            gauges.count_restored(restored);
            job.computed += restored;
            restore.keys.pop_front();
            if restore.keys.is_empty() {
                job.restore = None;
                job.computed = self.cache.rewind(job.seq, job.generation.images.whole(job.computed))?;
                job.generation.note_cached(job.computed);
            }
        }
        Ok(true)
    }

    /// Moves idle sequences out while they add more than a quarter to the cells that attention visits.
    fn offload_idle(&mut self) -> Result<(), EngineError> {
        let running = self.committed();
        while self.cache.used() - self.cache.pinned() > HARMLESS_TOKENS.max(running / 4) {
            match self.cache.next_to_offload(running) {
                Some((seq, true)) => self.cache.evict(seq)?,
                Some((seq, false)) if self.save_in_time(seq)? => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// Sequences that came when the cache was full stay at its far end after the others have left. Once most of what
    /// attention visits is vacant, they leave too, and are restored at its start.
    fn compact(&mut self) -> Result<(), EngineError> {
        if self.cache.gaps() <= HARMLESS_TOKENS.max(self.cache.used()) {
            return Ok(());
        }
        let Some(holders) = self.cache.movable_from_the_end() else { return Ok(()) };
        for &seq in &holders {
            while self.save_in_time(seq)? {}
        }
        if !self.may_save() {
            return Ok(());
        }
        while let Some(index) = self.running.iter().position(|job| holders.contains(&job.seq)) {
            self.requeue(index);
        }
        holders.into_iter().try_for_each(|seq| self.cache.evict(seq))
    }

    /// Saves one part of `seq`. False if there is none, or no time for it.
    fn save_in_time(&mut self, seq: SeqId) -> Result<bool, EngineError> {
        let started = Instant::now();
        let saved = self.may_save() && self.cache.save_next(seq, self.limits.scans_whole_cache)?;
        self.saving_time.spend(started.elapsed());
        Ok(saved)
    }

    fn may_save(&self) -> bool {
        self.saving_time.is_left() && !self.cache.prompts().is_behind()
    }
}
