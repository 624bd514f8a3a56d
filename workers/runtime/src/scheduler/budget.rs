//! Time for work between steps, earned as a share of the time that steps take.

use std::time::Duration;

pub struct Budget {
    seconds: f32,
    most: f32,
}

impl Budget {
    /// No more than `most` is ever saved up, so that it is not all spent in one pause.
    pub fn new(most: Duration) -> Self {
        Self { seconds: 0.0, most: most.as_secs_f32() }
    }

    pub fn earn(&mut self, step: Duration, share: f32) {
        let earned = step.as_secs_f32() * share;
        self.seconds = (self.seconds + earned).min(self.most.max(earned));
    }

    /// It may go into debt, since the length of a piece of work is known only afterwards.
    pub fn spend(&mut self, time: Duration) {
        self.seconds -= time.as_secs_f32();
    }

    pub fn is_left(&self) -> bool {
        self.seconds > 0.0
    }
}
