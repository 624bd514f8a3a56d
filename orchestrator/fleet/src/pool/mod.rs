//! Leases on real workers. The schedule decides, and the pool does what it says.

mod driver;
mod memory;
mod report;
mod usage;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use drover_chat::Error;
use drover_proto::worker::StatusResponse;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;

use crate::catalog::{Entry, Identity};
use crate::config::FleetSettings;
use crate::machine::WorkerDevice;
use crate::schedule::{Claim, Phase, Schedule, SlotId, TicketId};
use crate::spec::Spec;
use crate::worker::{Death, Process, Worker};
pub use report::{DeviceInfo, PlacementInfo, WorkerInfo};
pub use usage::{ModelUsage, Totals, Usage};

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Asks the driver for another pass.
    changed: Notify,
    /// Ticks whenever a worker has gone.
    exits: watch::Sender<()>,
    /// Each worker's share of the system memory for idle prefixes.
    prompt_cache_share: watch::Sender<u64>,
    output_tokens: AtomicU64,
}

#[derive(Default)]
struct State {
    settings: FleetSettings,
    schedule: Schedule,
    waiters: HashMap<TicketId, Waiter>,
    running: HashMap<SlotId, Running>,
    totals: HashMap<String, Totals>,
    /// When the metrics last had the workers' memory measured.
    memory_read: Option<Instant>,
    /// The GPUs as a worker last listed them, and the system memory as last read.
    devices: Vec<WorkerDevice>,
    host: u64,
    stopping: bool,
}

type Granted = Result<(SlotId, Arc<Worker>), Error>;

struct Waiter {
    entry: Arc<Entry>,
    reply: oneshot::Sender<Granted>,
}

struct Running {
    process: Process,
    identity: Weak<Identity>,
    /// Once it has loaded.
    worker: Option<Arc<Worker>>,
    /// The last that it gave.
    status: Option<StatusResponse>,
    /// What of its own counts is in the totals.
    draft_tokens: u64,
    accepted_tokens: u64,
}

/// While this is held, the worker is not evicted.
pub(crate) struct Lease {
    pub worker: Arc<Worker>,
    slot: SlotId,
    release: Release,
}

/// Dropping it ends the wait or the lease.
struct Release {
    pool: Pool,
    id: TicketId,
}

impl Pool {
    pub fn new() -> Self {
        let pool = Self(Arc::default());
        tokio::spawn(driver::drive(pool.clone()));
        pool
    }

    pub fn apply(&self, settings: FleetSettings) {
        self.change(|state| {
            state.schedule.keep_alive = Some(settings.keep_alive);
            state.settings = settings;
        });
    }

    pub fn settings(&self) -> FleetSettings {
        self.0.state.lock().settings.clone()
    }

    pub fn count_output(&self, tokens: usize) {
        self.0.output_tokens.fetch_add(tokens as u64, Ordering::Relaxed);
    }

    /// What all workers have generated.
    pub fn output_tokens(&self) -> u64 {
        self.0.output_tokens.load(Ordering::Relaxed)
    }

    /// Waits for a worker of the model, and starts one if need be.
    pub async fn lease(&self, entry: &Arc<Entry>, claim: Claim) -> Result<Lease, Error> {
        let (reply, granted) = oneshot::channel();
        let id = self.change(|state| {
            if state.stopping {
                return Err(Error::stopping());
            }
            state.see_devices(&claim.spec);
            let id = state.schedule.enqueue(claim, state.settings.max_queue)?;
            state.waiters.insert(id, Waiter { entry: Arc::clone(entry), reply });
            Ok(id)
        })?;
        let release = Release { pool: self.clone(), id };
        let (slot, worker) = granted.await.map_err(|_| Error::stopping())??;
        Ok(Lease { worker, slot, release })
    }

    /// The most context that a waiting turn can get. `None` once a worker is ready, or if nobody can tell.
    pub fn context_to_come(&self, spec: &Spec) -> Option<u32> {
        let state = self.0.state.lock();
        let own = || state.schedule.slots.iter().filter(|slot| slot.spec.id == spec.id);
        let placed = own().map(|slot| slot.placement.size.context).max();
        let context = placed.or(spec.config.context).unwrap_or(spec.trained_context);
        (context > 0 && own().all(|slot| slot.phase == Phase::Loading)).then_some(context)
    }

    pub async fn unload(&self, model: &str) -> usize {
        let slots = self.change(|state| state.schedule.retire(Some(model)));
        self.gone(&slots).await;
        slots.len()
    }

    pub async fn shutdown(&self) {
        let slots = self.change(|state| {
            state.stopping = true;
            state.waiters.clear();
            state.running.keys().for_each(|slot| state.stop(*slot, "was stopped with the service".into()));
            state.schedule.retire(None)
        });
        self.gone(&slots).await;
    }

    async fn gone(&self, slots: &[SlotId]) {
        let mut exits = self.0.exits.subscribe();
        while slots.iter().any(|slot| self.0.state.lock().schedule.slot(*slot).is_some()) {
            let _ = exits.changed().await;
        }
    }

    /// Whoever first sees a death calls this, so that no request is given the dead worker or a plan for older files.
    async fn exited(&self, slot: SlotId, death: &Death) {
        let known = {
            let state = self.0.state.lock();
            let identity = state.running.get(&slot).and_then(|running| running.identity.upgrade());
            identity.zip(state.schedule.slot(slot).map(|slot| Arc::clone(&slot.spec)))
        };
        if let Some((identity, spec)) = known
            && spec.is_stale().await
        {
            identity.forget_specs();
        }
        self.change(|state| {
            if death.out_of_memory {
                state.schedule.ran_out_of_memory(slot);
            }
            state.running.remove(&slot);
            state.schedule.exited(slot, Instant::now());
        });
        self.0.exits.send_replace(());
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.0.state.lock());
        self.0.changed.notify_one();
        result
    }
}

impl State {
    fn see_devices(&mut self, spec: &Spec) {
        if !spec.devices.is_empty() {
            self.devices.clone_from(&spec.devices);
        }
    }
}

impl Lease {
    pub fn ready_since(&self) -> Option<Instant> {
        match self.release.pool.0.state.lock().schedule.slot(self.slot)?.phase {
            Phase::Ready { since } => Some(since),
            _ => None,
        }
    }

    /// The worker has produced tokens for this lease. With `share`, others may join one that was alone.
    pub fn made_progress(&self, share: bool) {
        self.release.pool.change(|state| {
            state.schedule.made_progress(self.slot);
            if share {
                state.schedule.share(self.release.id);
            }
        });
    }

    /// Says that the process has ended, so that the holder's next lease cannot be on the same worker.
    pub async fn worker_died(self, death: &Death) {
        self.release.pool.exited(self.slot, death).await;
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.pool.change(|state| {
            state.waiters.remove(&self.id);
            state.schedule.release(self.id, Instant::now());
        });
    }
}
