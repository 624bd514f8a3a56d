//! What workers really hold, and each one's share of the prompt cache.

use std::sync::Arc;

use drover_proto::worker::PromptCacheLimit;
use futures::future::join_all;

use super::{Pool, Running, State};
use crate::machine::{Device, Machine, Tenant, share};
use crate::schedule::{Phase, SlotId};
use crate::worker::Worker;

/// By default, idle prefixes may take this part of the system memory that workers can have.
const PROMPT_CACHE_PART: u64 = 8;

impl Pool {
    /// Asks every loaded worker for its status.
    pub(super) async fn poll(&self) {
        let loaded = |(id, running): (&SlotId, &Running)| Some((*id, running.worker.clone()?));
        let workers: Vec<_> = self.0.state.lock().running.iter().filter_map(loaded).collect();
        let statuses = join_all(workers.iter().map(|(_, worker)| worker.status())).await;
        let mut state = self.0.state.lock();
        for ((id, _), status) in workers.iter().zip(statuses) {
            state.running.entry(*id).and_modify(|running| running.status = status);
        }
    }

    /// Also corrects each loaded worker's memory with what it holds now.
    pub(super) async fn read_machine(&self) -> Machine {
        self.poll().await;
        let (ids, tenants, devices, limit) = {
            let state = self.0.state.lock();
            let tenant = |(id, running): (&SlotId, &Running)| {
                let planned = |device| {
                    let slot = state.schedule.slot(*id).filter(|_| running.worker.is_some())?;
                    Some((
                        device,
                        slot.placement.held(device, running.status.as_ref().map_or(0, |it| it.cache_tokens)),
                    ))
                };
                let devices = state.schedule.slot(*id).into_iter().flat_map(|slot| &slot.shares);
                let assumed = devices.filter_map(|(device, _)| planned(*device)).collect();
                (*id, Tenant { pid: running.process.pid, assumed })
            };
            let (ids, tenants): (Vec<SlotId>, Vec<Tenant>) = state.running.iter().map(tenant).unzip();
            (ids, tenants, state.devices.clone(), state.settings.memory_limit)
        };
        let machine =
            crate::blocking(move || Machine::read(&tenants, &devices, limit)).await.unwrap_or_default();
        let state = &mut *self.0.state.lock();
        state.host = machine.host;
        for id in ids {
            let slot = state.schedule.slot_mut(id).filter(|slot| slot.phase != Phase::Loading);
            if let (Some(slot), Some(running)) = (slot, state.running.get(&id))
                && let Some(seen) = machine.seen.get(&running.process.pid)
            {
                slot.observe(seen, running.status.as_ref());
            }
        }
        machine
    }

    /// Tells the worker its share whenever that changes, for as long as it lives.
    pub(super) async fn share_prompt_cache(self, worker: Arc<Worker>) {
        let mut shares = self.0.prompt_cache_share.subscribe();
        let telling = async {
            loop {
                let bytes = *shares.borrow_and_update();
                let _ = worker.client.clone().limit_prompt_cache(PromptCacheLimit { bytes }).await;
                // The pool outlives this task.
                let _ = shares.changed().await;
            }
        };
        tokio::select! {
            _ = worker.process.death() => {}
            () = telling => {}
        }
    }
}

impl State {
    /// The prompt cache gets only memory that no model has a claim on, so it never costs an eviction.
    pub(super) fn prompt_cache_share(&self) -> u64 {
        let slots = &self.schedule.slots;
        let reserved = drover_shared::sum(slots.iter().map(|slot| share(&slot.shares, Device::Host)));
        let spare = self.host.saturating_sub(reserved);
        let wanted =
            self.settings.prompt_cache_memory.unwrap_or((self.host / PROMPT_CACHE_PART).min(spare / 2));
        wanted.min(spare) / slots.iter().filter(|slot| slot.spec.task.generates()).count().max(1) as u64
    }
}
