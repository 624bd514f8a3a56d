//! Moves waiting requests into the batch, oldest first, each with the longest prefix that it can get.

use super::cache::{Lookup, common_prefix};
use super::{Running, Scheduler, Speculation, Waiting};
use crate::engine::{Cuts, Engine, EngineError, Forks};
use crate::prompt_cache::Plan;

/// A shorter shared prefix is not worth a wait or a checkpoint.
const MIN_SHARED: usize = 16;

/// A checkpoint sits this far before a prompt's end, since the next turn often renders the last tokens differently:
/// a template drops the opening of a reasoning block once the turn is history.
const CHECKPOINT_SETBACK: usize = 16;

/// Room that each sequence must have to grow for another to be admitted, so that it is not preempted at once.
const HEADROOM: usize = 16;

impl<E: Engine> Scheduler<E> {
    pub(super) fn admit(&mut self) -> Result<(), EngineError> {
        let mut index = 0;
        while let Some(job) = self.waiting.get(index)
            && self.running.len() < self.parallel
            && (!self.full || self.running.is_empty())
        {
            if job
                .awaits
                .is_some_and(|(id, len)| self.running.iter().any(|it| it.id == id && it.computed < len))
            {
                index += 1;
                continue;
            }
            // The last token is always computed, for its logits.
            let (tokens, images) = (job.generation.tokens(), &job.generation.images);
            let reusable = &tokens[..tokens.len() - 1];
            let lookup = self.cache.look_up(reusable, images);

            let computing = self.running.iter_mut().filter(|it| it.remaining() > 1);
            let leader = computing
                .map(|it| (images.whole(common_prefix(it.generation.tokens(), reusable)), it))
                .filter(|(len, it)| *len > it.computed && *len >= lookup.len + MIN_SHARED)
                .max_by_key(|(len, _)| *len);
            if let Some((len, leader)) = leader.filter(|_| self.limits.forks != Forks::Never) {
                if self.limits.cuts != Cuts::Anywhere {
                    leader.checkpoints.push(len);
                }
                self.waiting[index].awaits = Some((leader.id, len));
                continue;
            }

            let plan = self.cache.plan(reusable, &lookup);
            let lookup = plan.as_ref().map_or(lookup, |plan| lookup.up_to(plan.start));
            let headroom = HEADROOM.max(self.limits.page_tokens()) * (self.running.len() + 1);
            let needed = self.cache.room_to_start(&lookup, tokens.len()) + headroom;
            // A prefix that was evicted and is wanted again shows that idle ones need room too, where they do no harm.
            let keeps_idle = plan.is_some() && !self.limits.scans_whole_cache;
            let idle = if keeps_idle { self.cache.used() - self.cache.pinned() } else { 0 };
            self.cache.grow_for(self.committed() + idle + needed)?;
            // Later requests wait too, or small ones would starve a large one.
            self.full = !self.running.is_empty() && needed > self.spare();
            if !self.full
                && let Some(job) = self.waiting.remove(index)
            {
                self.start(job, &lookup, plan)?;
            }
        }
        Ok(())
    }

    fn start(&mut self, job: Waiting, lookup: &Lookup, mut plan: Option<Plan>) -> Result<(), EngineError> {
        let Waiting { id, mut generation, .. } = job;
        let (seq, computed) = self.cache.claim(lookup)?;
        if computed < lookup.len {
            // The engine could not fork.
            let tokens = generation.tokens();
            plan = self.cache.plan(&tokens[..tokens.len() - 1], &Lookup::default());
        }
        let cached = plan.as_ref().map_or(computed, |plan| plan.len);
        let restore = plan.map(|plan| self.cache.begin_restore(seq, plan));
        if restore.is_none() {
            generation.note_cached(computed);
        }
        let mut checkpoints = Vec::new();
        if self.limits.cuts != Cuts::Anywhere && self.limits.forks != Forks::Never {
            // Where this prompt parts from a cached one, as after a system prompt, others will too.
            let near_end = generation.prompt_len().saturating_sub(CHECKPOINT_SETBACK);
            checkpoints.extend(
                [lookup.common, near_end].into_iter().filter(|&len| generation.images.whole(len) == len),
            );
            // Another question about the same images shares this much.
            checkpoints.extend(generation.images.end());
            checkpoints.retain(|&len| len >= cached + MIN_SHARED);
        }
        let speculation = Speculation::default();
        let job = Running { id, generation, seq, computed, checkpoints, share: 0, restore, speculation };
        let place = self.running.partition_point(|job| job.id < id);
        self.running.insert(place, job);
        Ok(())
    }
}
