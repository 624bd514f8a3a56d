//! Chunked prefill: chooses how many prompt tokens go into a step, from how long steps have taken.
//!
//! A long step stalls the streams that decode beside it, and delays cancelling. A short one wastes the device. So chunk
//! sizes double from [`SMALLEST`], each has an expected time, and the largest that stays within a limit is taken.
//! Only the size in use is ever timed. The others' times are bounded by it: twice the tokens take at least as long,
//! and at most twice as long.

use std::time::Duration;

const SMALLEST: usize = 32;

/// How long a step may take while other sequences are decoding, and while none is.
const SHARED_STEP: Duration = Duration::from_millis(100);
const LONE_STEP: Duration = Duration::from_millis(500);

pub struct Pace {
    /// The expected time of a step with `SMALLEST << index` prompt tokens.
    times: Vec<Duration>,
}

impl Pace {
    pub fn new(batch_tokens: usize) -> Self {
        let sizes = batch_tokens.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize + 1;
        Self { times: vec![Duration::MAX; sizes] }
    }

    pub fn allowance(&self, others_decode: bool) -> usize {
        // Where a step has a high fixed cost, as with weights streamed to a GPU, small steps would only multiply it.
        let limit = if others_decode { SHARED_STEP } else { LONE_STEP }.max(self.times[0].saturating_mul(3));
        SMALLEST << self.times.iter().rposition(|&time| time <= limit && time != Duration::MAX).unwrap_or(0)
    }

    /// Learns from a step of `tokens`, if it was about as large as its `allowance`.
    pub fn observe(&mut self, allowance: usize, tokens: usize, took: Duration) {
        if allowance >= SMALLEST && tokens * 4 >= allowance * 3 {
            let observed = (allowance / SMALLEST).ilog2() as usize;
            self.bound_by(observed, took);
            self.correct_smallest(observed, took);
        }
    }

    /// Moves each size's time into the range that a step of the size `observed` leaves possible.
    fn bound_by(&mut self, observed: usize, took: Duration) {
        // After a slow step, larger ones must not look as quick, or they would seem to be all fixed cost.
        let has_slowed = self.times.get(observed).is_some_and(|&expected| took * 4 / 5 > expected);
        for (size, time) in self.times.iter_mut().enumerate() {
            let ratio = 1 << size.abs_diff(observed);
            *time = if size < observed {
                (*time).clamp(took / ratio, took)
            } else if has_slowed {
                took * ratio
            } else {
                (*time).clamp(took, took * ratio)
            };
        }
    }

    /// The smallest step stands for the fixed cost, but may have been timed only once, and cold. The line through the
    /// last two sizes gives a second estimate, and the lower one wins.
    fn correct_smallest(&mut self, observed: usize, took: Duration) {
        let Some(&half_took) = observed.checked_sub(1).and_then(|size| self.times.get(size)) else { return };
        let chunks_in_half = 1 << (observed - 1);
        let per_chunk = (took - half_took) / chunks_in_half;
        self.times[0] = self.times[0].min(half_took.saturating_sub(per_chunk * (chunks_in_half - 1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(pace: &mut Pace, others_decode: bool, fixed_ms: u64, token_us: u64) -> usize {
        for _ in 0..10 {
            let tokens = pace.allowance(others_decode);
            pace.observe(tokens, tokens, Duration::from_micros(fixed_ms * 1000 + token_us * tokens as u64));
        }
        pace.allowance(others_decode)
    }

    #[test]
    fn chunks_are_as_large_as_a_short_step_allows() {
        assert_eq!(Pace::new(512).allowance(false), 32);
        assert_eq!(settle(&mut Pace::new(512), true, 5, 50), 512);
        assert_eq!(settle(&mut Pace::new(512), true, 5, 1000), 64);
        assert_eq!(settle(&mut Pace::new(512), false, 5, 1000), 256);
        assert_eq!(settle(&mut Pace::new(512), false, 0, 100_000), 64);
    }

    #[test]
    fn a_high_fixed_cost_is_not_paid_for_every_few_tokens() {
        assert!(settle(&mut Pace::new(512), true, 2000, 100) >= 256);
    }

    #[test]
    fn one_stall_does_not_leave_the_chunks_large() {
        let mut pace = Pace::new(512);
        assert_eq!(settle(&mut pace, true, 5, 4000), 64);
        pace.observe(64, 64, Duration::from_secs(3));
        assert!(settle(&mut pace, true, 5, 4000) <= 128);
    }

    #[test]
    fn a_cold_first_step_is_not_taken_for_a_fixed_cost() {
        let mut pace = Pace::new(512);
        pace.observe(32, 32, Duration::from_millis(400));
        assert_eq!(settle(&mut pace, true, 5, 4000), 64);
    }

    #[test]
    fn chunks_follow_a_change_of_speed() {
        let mut pace = Pace::new(512);
        assert_eq!(settle(&mut pace, false, 5, 50), 512);
        assert_eq!(settle(&mut pace, false, 5, 5000), 64);
        assert_eq!(settle(&mut pace, false, 5, 50), 512);
    }
}
