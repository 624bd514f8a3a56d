//! Measures what a draft token adds to a step's time.

use std::time::Duration;

/// A draft token must be this much better than even, since both its acceptance rate and its cost are estimates.
const MARGIN: f32 = 1.1;

/// A step that is being put together.
#[derive(Clone, Copy)]
pub struct Outlook {
    /// Sequences that draw a token.
    pub drawing: usize,
    pub drafted: usize,
    /// Tokens that should be kept.
    pub expected: f32,
    /// Spent on proposing.
    pub seconds: f32,
}

/// What one more token adds to a decoding step: much on a CPU or in a full batch, and little on an idle GPU.
pub struct Cost {
    /// A step takes as long as its tokens and this many more.
    overhead: f32,
    /// The last step's tokens and seconds.
    last: Option<(f32, f32)>,
    token_seconds: f32,
    /// The cost of a draft token, in tokens.
    draft_token: f32,
}

impl Cost {
    const OVERHEAD_RANGE: (f32, f32) = (0.5, 100.0);
    const ADJUSTMENT: f32 = 1.08;

    /// With `recomputes`, a rejected draft token has the tokens before it computed again.
    pub fn new(recomputes: bool) -> Self {
        Self {
            overhead: 3.0,
            last: None,
            token_seconds: 0.0,
            draft_token: if recomputes { 1.5 } else { 1.0 },
        }
    }

    /// The chance above which a draft token speeds up a step of `tokens`, of which `expected` should be kept.
    pub fn break_even(&self, expected: f32, tokens: usize) -> f32 {
        MARGIN * self.draft_token * expected / (self.overhead + tokens as f32)
    }

    /// Whether a step is quicker for each token that is kept if it goes from `before` to `after`.
    pub fn pays(&self, before: Outlook, after: Outlook) -> bool {
        let seconds = |it: Outlook| {
            (self.overhead + it.drawing as f32 + self.draft_token * it.drafted as f32) * self.token_seconds
                + it.seconds
        };
        let gain = (after.expected - before.expected) / before.expected;
        gain * seconds(before) > MARGIN * (seconds(after) - seconds(before))
    }

    /// Compares a decoding step with the one before, so that the lengths of the sequences and the load on the machine
    /// cancel out. Only the direction of the error counts, so one disturbed step does little harm.
    pub fn observe(&mut self, tokens: usize, took: Duration) {
        let step = (tokens as f32, took.as_secs_f32());
        self.token_seconds = step.1 / (self.overhead + step.0);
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
        let mut cost = Cost::new(false);
        for (index, tokens) in [1, 1, 5, 1, 9, 2].into_iter().cycle().take(400).enumerate() {
            let stall = if index % 11 == 0 { 500_000 } else { 0 };
            let micros = (fixed_us + token_us * tokens) * (400 + index) / 400 + stall;
            cost.observe(tokens, Duration::from_micros(micros as u64));
        }
        cost
    }

    #[test]
    fn the_cost_of_a_draft_token_is_measured() {
        assert!(measured(20_000, 200).break_even(1.0, 1) < 0.05);
        assert!((0.17..0.28).contains(&measured(8000, 2000).break_even(1.0, 1)));
        assert!(measured(0, 5000).break_even(1.0, 1) > 0.6);
    }

    #[test]
    fn a_full_batch_takes_only_drafts_that_are_nearly_certain() {
        let cost = measured(8000, 2000);
        assert!(cost.break_even(8.0, 8) > 0.65);
        assert!(cost.break_even(64.0, 64) > 1.0);
    }
}
