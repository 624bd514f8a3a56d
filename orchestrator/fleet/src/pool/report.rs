//! What `drover ps` shows.

use std::time::Duration;

use drover_shared::Format;
use tokio::time::Instant;

use super::Pool;
use crate::machine;
use crate::schedule::Slot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerInfo {
    pub model: String,
    pub backend: Format,
    pub pid: Option<u32>,
    /// `loading`, `ready`, `draining` or `stopping`.
    pub state: &'static str,
    pub devices: Vec<String>,
    pub memory_bytes: u64,
    pub context: u32,
    pub cache_tokens: u32,
    pub active: u32,
    pub parallel: u32,
    pub expires_in: Option<Duration>,
    pub warnings: Vec<String>,
    /// They join `warnings` once a turn has had tools.
    pub tool_warnings: Vec<String>,
}

impl Pool {
    pub async fn workers(&self) -> Vec<WorkerInfo> {
        if self.0.state.lock().running.is_empty() {
            return Vec::new();
        }
        self.read_machine().await;
        let (state, now) = (self.0.state.lock(), Instant::now());
        let info = |slot: &Slot| {
            let running = state.running.get(&slot.id);
            let worker = running.and_then(|running| running.worker.as_ref());
            let handshake = worker.map(|worker| &worker.handshake);
            let status = running.and_then(|running| running.status.as_ref());
            let disk_problem =
                status.map(|status| status.disk_problem.clone()).filter(|problem| !problem.is_empty());
            WorkerInfo {
                model: slot.spec.name.clone(),
                backend: slot.spec.format,
                pid: running.map(|running| running.process.pid),
                state: slot.state(),
                devices: slot.placement.devices(),
                memory_bytes: machine::total(&slot.held),
                context: handshake.map_or(slot.placement.size.context, |handshake| handshake.context),
                cache_tokens: handshake
                    .map_or(slot.placement.size.cache_tokens, |handshake| handshake.cache_tokens),
                active: slot.turns() as u32,
                parallel: handshake.map_or(slot.placement.size.parallel, |handshake| handshake.parallel),
                expires_in: slot.expires(state.schedule.keep_alive).map(|at| at - now),
                warnings: [
                    slot.placement.warnings.clone(),
                    worker.map(|w| w.warnings()).unwrap_or_default(),
                    Vec::from_iter(disk_problem),
                ]
                .concat(),
                tool_warnings: worker.map(|worker| worker.tool_warnings().to_vec()).unwrap_or_default(),
            }
        };
        state.schedule.slots.iter().map(info).collect()
    }
}
