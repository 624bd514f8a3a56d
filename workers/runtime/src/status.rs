//! What the engine's thread publishes for `Status`.

use std::time::{Duration, Instant};

use drover_proto::worker::StatusResponse;
use parking_lot::Mutex;

use crate::prompt_cache::Memory;

#[derive(Default)]
pub struct Gauges {
    state: Mutex<State>,
    pub prompt_cache: Memory,
}

#[derive(Default)]
struct State {
    status: StatusResponse,
    busy_since: Option<Instant>,
}

impl Gauges {
    pub fn read(&self) -> StatusResponse {
        let state = self.state.lock();
        let busy_ms = state.busy_since.map_or(0, |since| since.elapsed().as_millis() as u64);
        StatusResponse { busy_ms, prompt_cache_bytes: self.prompt_cache.bytes(), ..state.status.clone() }
    }

    /// Publishes the load, and restarts the busy clock if there is any.
    pub fn set_load(&self, running: usize, waiting: usize) {
        let mut state = self.state.lock();
        state.busy_since = (running + waiting > 0).then(Instant::now);
        state.status.running = running as u32;
        state.status.waiting = waiting as u32;
    }

    pub fn update(&self, change: impl FnOnce(&mut StatusResponse)) {
        change(&mut self.state.lock().status);
    }

    pub fn count_restored(&self, tokens: usize) {
        self.state.lock().status.restored_tokens += tokens as u64;
    }

    pub fn count_draft(&self, drafted: usize, accepted: usize) {
        let status = &mut self.state.lock().status;
        status.draft_tokens += drafted as u64;
        status.accepted_tokens += accepted as u64;
    }

    pub fn count_step(&self, took: Duration) {
        let status = &mut self.state.lock().status;
        status.steps += 1;
        status.slowest_step_ms = status.slowest_step_ms.max(took.as_millis() as u64);
    }
}
