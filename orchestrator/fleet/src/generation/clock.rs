//! Times one turn.

use drover_chat::Timings;
use tokio::time::Instant;

pub(super) struct Clock {
    asked: Instant,
    /// When its worker had loaded, and when the turn got its place there.
    leased: Option<(Instant, Instant)>,
    first_output: Option<Instant>,
}

impl Clock {
    pub fn start() -> Self {
        Self { asked: Instant::now(), leased: None, first_output: None }
    }

    pub fn leased(&mut self, ready_since: Option<Instant>) {
        self.leased = Some((ready_since.unwrap_or(self.asked).max(self.asked), Instant::now()));
    }

    pub fn saw_output(&mut self) {
        self.first_output.get_or_insert_with(Instant::now);
    }

    pub fn stop(&self) -> Timings {
        let now = Instant::now();
        let ((ready, leased), first) = (self.leased.unwrap_or((now, now)), self.first_output.unwrap_or(now));
        Timings {
            load: ready - self.asked,
            queue: leased - ready,
            prompt: first - leased,
            generation: now - first,
        }
    }
}
