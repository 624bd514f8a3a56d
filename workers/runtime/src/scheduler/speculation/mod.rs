//! Adds guessed tokens to a step while they are expected to pay for themselves, and keeps those that prove right.
//!
//! A guess is right if the usual draw gives the same token, so the output is what it would have been without it.

use std::time::Duration;

use super::Scheduler;
use super::cache::common_prefix;
use crate::engine::{Engine, EngineError, MAX_DRAFT_TOKENS_PER_STEP};
use crate::status::Gauges;

/// A guess must be this much better than even, since both its odds and its price are estimates.
const MARGIN: f32 = 1.1;

impl<E: Engine> Scheduler<E> {
    /// Gives the sequences that will draw a token in this step up to `room` guesses in all, the likeliest first.
    pub(super) fn draft(&mut self, room: usize) {
        let mut tokens = self.running.iter().filter(|job| job.draws()).count();
        let mut expected = tokens as f32;
        // A draft of one token may take a whole page.
        let spare = self.spare().saturating_sub(tokens * (self.limits.page_tokens() - 1));
        let room = room.min(spare).min(MAX_DRAFT_TOKENS_PER_STEP);
        for job in &mut self.running {
            job.draft.clear();
            job.guesses.clear();
            if job.draws() && room > 0 {
                let most = room.min(self.limits.draft_tokens);
                job.generation.guess(most, self.cost.break_even(expected, tokens), &mut job.guesses);
            }
        }
        for _ in 0..room {
            let offers =
                self.running.iter_mut().filter_map(|job| Some((*job.guesses.get(job.draft.len())?, job)));
            let best = offers.max_by(|(a, _), (b, _)| a.chance.total_cmp(&b.chance));
            let Some((guess, job)) =
                best.filter(|(it, _)| it.chance > self.cost.break_even(expected, tokens))
            else {
                break;
            };
            job.draft.push(guess.token);
            (expected, tokens) = (expected + guess.chance, tokens + 1);
        }
    }

    /// Draws each sequence's tokens for as long as they bear out its draft, and cuts the rest from the cache.
    pub(super) fn verify(&mut self, gauges: &Gauges) -> Result<(), EngineError> {
        let mut first_row = 0;
        for job in self.running.iter_mut().filter(|job| job.share > 0) {
            job.computed += job.share;
            if job.remaining() > 0 {
                continue;
            }
            // Row n holds the logits that follow the first n drafted tokens, so it is of use only if the generation
            // has taken exactly those. A draw may add several tokens, when a grammar forces the next ones.
            while let taken = &job.generation.tokens()[job.computed..]
                && job.draft.starts_with(taken)
                && !job.generation.is_over()
            {
                let row = self.cache.row(first_row + taken.len());
                job.generation.advance(row, &mut self.scratch)?;
            }
            first_row += 1 + job.draft.len();
            let accepted = common_prefix(&job.generation.tokens()[job.computed..], &job.draft);
            gauges.count_guesses(job.draft.len(), accepted);
            job.computed = self.cache.rewind(job.seq, job.computed + accepted)?;
        }
        Ok(())
    }
}

/// What one more token adds to a decoding step: much on a CPU or in a full batch, and little on an idle GPU.
pub struct Cost {
    /// A step takes as long as its tokens and this many more.
    overhead: f32,
    /// The last step's tokens and seconds.
    last: Option<(f32, f32)>,
}

impl Cost {
    const OVERHEAD_RANGE: (f32, f32) = (0.5, 100.0);
    const ADJUSTMENT: f32 = 1.08;

    pub fn new() -> Self {
        Self { overhead: 3.0, last: None }
    }

    /// The chance above which a guess speeds up a step of `tokens`, of which `expected` should be kept.
    fn break_even(&self, expected: f32, tokens: usize) -> f32 {
        MARGIN * expected / (self.overhead + tokens as f32)
    }

    /// Compares a decoding step with the one before, so that the lengths of the sequences and the load on the machine
    /// cancel out. Only the direction of the error counts, so one disturbed step does little harm.
    pub fn observe(&mut self, tokens: usize, took: Duration) {
        let step = (tokens as f32, took.as_secs_f32());
        let Some(last) = self.last.replace(step) else { return };
        let (small, large) = if last.0 < step.0 { (last, step) } else { (step, last) };
        if large.0 < small.0 * 1.25 {
            return;
        }
        let predicted = small.1 * (self.overhead + large.0) / (self.overhead + small.0);
        let factor = if large.1 < predicted { Self::ADJUSTMENT } else { Self::ADJUSTMENT.recip() };
        self.overhead = (self.overhead * factor).clamp(Self::OVERHEAD_RANGE.0, Self::OVERHEAD_RANGE.1);
    }

    /// After a step with a prompt in it, which has other costs and may start other sequences.
    pub fn interrupt(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps of mixed sizes, on a machine that slows down and sometimes stalls.
    fn measured(fixed_us: usize, token_us: usize) -> Cost {
        let mut cost = Cost::new();
        for (index, tokens) in [1, 1, 5, 1, 9, 2].into_iter().cycle().take(400).enumerate() {
            let stall = if index % 11 == 0 { 500_000 } else { 0 };
            let micros = (fixed_us + token_us * tokens) * (400 + index) / 400 + stall;
            cost.observe(tokens, Duration::from_micros(micros as u64));
        }
        cost
    }

    #[test]
    fn the_price_of_a_guess_is_measured() {
        assert!(measured(20_000, 200).break_even(1.0, 1) < 0.05);
        assert!((0.17..0.28).contains(&measured(8000, 2000).break_even(1.0, 1)));
        assert!(measured(0, 5000).break_even(1.0, 1) > 0.6);
    }

    #[test]
    fn a_full_batch_takes_only_guesses_that_are_nearly_certain() {
        let cost = measured(8000, 2000);
        assert!(cost.break_even(8.0, 8) > 0.65);
        assert!(cost.break_even(64.0, 64) > 1.0);
    }
}
