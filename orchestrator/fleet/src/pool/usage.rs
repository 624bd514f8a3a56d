//! What the metrics show. Routers ask many times a second, so nothing here waits for long.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Pool;

const MEMORY_REFRESH: Duration = Duration::from_secs(10);

/// The load on every model that has been asked for, by name.
pub type Usage = BTreeMap<String, ModelUsage>;

#[derive(Clone, Debug, Default)]
pub struct ModelUsage {
    pub totals: Totals,
    pub workers: u32,
    /// Turns that wait for a worker, or inside one for room in its cache.
    pub waiting: u32,
    pub running: u32,
    /// The tokens that running turns hold, of those that the workers' caches can.
    pub cache_held: u64,
    pub cache_size: u64,
    /// Bytes on `cpu` and on each `gpu:N`.
    pub memory: BTreeMap<String, u64>,
}

/// Counts since the service started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub loads: u64,
    pub deaths: u64,
    pub draft_tokens: u64,
    pub accepted_tokens: u64,
}

impl Pool {
    pub async fn usage(&self) -> Usage {
        let is_stale = {
            let mut state = self.0.state.lock();
            let is_stale = !state.running.is_empty()
                && state.memory_read.is_none_or(|at| at.elapsed() >= MEMORY_REFRESH);
            if is_stale {
                state.memory_read = Some(Instant::now());
            }
            is_stale
        };
        if is_stale {
            self.read_machine().await;
        } else {
            self.poll().await;
        }

        let state = &mut *self.0.state.lock();
        let mut usage = Usage::new();
        for (id, running) in &mut state.running {
            let (Some(slot), Some(worker)) = (state.schedule.slot(*id), &running.worker) else { continue };
            let model = usage.entry(slot.spec.name.clone()).or_default();
            model.workers += 1;
            model.cache_size += u64::from(worker.handshake.cache_tokens);
            for (device, bytes) in &slot.held {
                *model.memory.entry(device.to_string()).or_default() += bytes;
            }
            let Some(status) = &running.status else {
                model.running += slot.turns() as u32;
                continue;
            };
            model.waiting += status.waiting;
            model.running += status.running;
            model.cache_held += u64::from(status.cache_held_tokens);
            let totals = state.totals.entry(slot.spec.name.clone()).or_default();
            totals.draft_tokens += advance(&mut running.draft_tokens, status.draft_tokens);
            totals.accepted_tokens += advance(&mut running.accepted_tokens, status.accepted_tokens);
        }
        for name in state.schedule.waiting() {
            usage.entry(name.to_owned()).or_default().waiting += 1;
        }
        for (name, totals) in &state.totals {
            usage.entry(name.clone()).or_default().totals = *totals;
        }
        usage
    }
}

/// What is new in a worker's count. Two scrapes can finish out of order.
fn advance(seen: &mut u64, count: u64) -> u64 {
    let new = count.saturating_sub(*seen);
    *seen += new;
    new
}
