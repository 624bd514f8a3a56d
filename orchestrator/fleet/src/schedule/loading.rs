//! Starting workers: making room, backing off after deaths, and trying again after a failed load.

use std::time::Duration;

use drover_chat::Error;
use drover_shared::Size;
use tokio::time::Instant;

use super::{Action, Decisions, Phase, Schedule, Slot, SlotId, Ticket, TicketId};
use crate::machine::{Device, Machine, Shares, share};
use crate::placement::{Decision, Demand, Placement, Resident, after_shortage, place};
use crate::spec::Spec;
use crate::worker::{LoadCause, LoadFailure};

const MAX_LOAD_TRIES: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A worker that lived this long was not part of a run of crashes.
const STABLE: Duration = Duration::from_secs(30);
/// How often to look again for room for another replica.
const REPLICA_RETRY: Duration = Duration::from_secs(30);

/// Added to a model's need each time that it runs out of memory in a step.
const SHORTAGE_MARGIN: u64 = 256 << 20;

/// What the schedule remembers of a model between its workers.
#[derive(Default)]
pub(super) struct Health {
    deaths_in_a_row: u32,
    retry_at: Option<Instant>,
    replica_at: Option<Instant>,
    failed_tries: u32,
    shrink: u32,
    /// The last try ran out of memory although the plan fitted, so something must leave.
    must_evict: bool,
    correction: u64,
    /// For the worker that replaces one that died.
    previous: Option<Size>,
}

impl Schedule {
    pub fn loaded(&mut self, id: SlotId, seen: &Shares, now: Instant) {
        let Some(slot) = self.slots.iter_mut().find(|slot| slot.id == id && slot.phase == Phase::Loading)
        else {
            return;
        };
        slot.phase = Phase::Ready { since: now };
        let health = self.health.entry(slot.spec.id).or_default();
        (health.failed_tries, health.shrink, health.must_evict, health.previous) = (0, 0, false, None);
        // Beside GPUs, system memory holds libraries and mapped files that say nothing of the plan.
        let on_host = slot.placement.gpus.is_empty();
        let Placement { shares, first_shares, .. } = &mut slot.placement;
        for ((device, most), (_, first)) in shares.iter_mut().zip(first_shares) {
            let beyond = share(seen, *device).saturating_sub(*first);
            if (*device == Device::Host) == on_host {
                (*first, *most) = (*first + beyond, most.saturating_add(beyond));
                health.correction = health.correction.saturating_add(beyond);
            }
        }
        slot.observe(seen, None);
    }

    /// The worker is dying for lack of memory, so the next one gets less to allocate.
    pub fn ran_out_of_memory(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.id == id && slot.is_open()) {
            slot.placement.size = after_shortage(&slot.spec.config, slot.placement.size);
            self.health.entry(slot.spec.id).or_default().correction += SHORTAGE_MARGIN;
        }
    }

    /// Gives the tickets that must be refused, once the model has run out of tries.
    pub fn load_failed(&mut self, id: SlotId, failure: &LoadFailure, now: Instant) -> Vec<TicketId> {
        let Some(slot) = self.remove(id).filter(|slot| slot.phase != Phase::Stopping) else {
            return Vec::new();
        };
        let model = slot.spec.id;
        let has_others = self.slots.iter().any(|other| other.spec.id == model && other.is_live());
        let health = self.health.entry(model).or_default();
        health.back_off(now);
        health.failed_tries += 1;
        if failure.cause != LoadCause::Final && health.failed_tries < MAX_LOAD_TRIES {
            if failure.cause == LoadCause::OutOfMemory {
                health.shrink += 1;
                health.must_evict = true;
                let smaller =
                    |size| Some(after_shortage(&slot.spec.config, size)).filter(|smaller| *smaller != size);
                health.previous = health.previous.and_then(smaller);
            }
            return Vec::new();
        }
        // The user may mend the cause at any moment, so the next request is not kept waiting for long.
        *health = Health {
            correction: health.correction,
            retry_at: Some(now + FIRST_BACKOFF),
            ..Health::default()
        };
        if has_others {
            health.replica_at = Some(now + REPLICA_RETRY);
            return Vec::new();
        }
        let refused;
        (refused, self.queue) = self.queue.drain(..).partition(|ticket| ticket.claim.spec.id == model);
        refused.into_iter().map(|ticket| ticket.id).collect()
    }

    /// The process has ended, whether or not it was asked to.
    pub fn exited(&mut self, id: SlotId, now: Instant) {
        let Some(slot) = self.remove(id) else { return };
        let health = self.health.entry(slot.spec.id).or_default();
        health.replica_at = None;
        if let Phase::Ready { since } = slot.phase {
            if now - since >= STABLE {
                health.deaths_in_a_row = 0;
            }
            health.back_off(now);
            health.previous = Some(slot.placement.size).filter(|_| !slot.is_idle());
        }
    }

    /// The worker has produced something, so its death would not be part of a run.
    pub fn made_progress(&mut self, id: SlotId) {
        let slot = self.slots.iter().find(|slot| slot.id == id);
        if let Some(health) = slot.and_then(|slot| self.health.get_mut(&slot.spec.id)) {
            health.deaths_in_a_row = 0;
        }
    }

    /// Starts what the claim's model lacks of its replicas. Only the first may evict.
    pub(super) fn provide(
        &mut self,
        ticket: &Ticket,
        now: Instant,
        machine: Option<&Machine>,
        decided: &mut Decisions,
    ) -> Result<(), Error> {
        let (claim, model) = (&ticket.claim, ticket.claim.spec.id);
        loop {
            let live = self.slots.iter().filter(|slot| slot.spec.id == model && slot.is_live()).count();
            if live >= claim.spec.config.replicas() || decided.memory_is_claimed {
                return Ok(());
            }
            let health = self.health.entry(model).or_default();
            let not_before = health.retry_at.max(health.replica_at.filter(|_| live > 0));
            if let Some(at) = not_before.filter(|at| *at > now) {
                decided.wake_at(at);
                return Ok(());
            }
            let Some(machine) = machine else {
                decided.needs_machine = true;
                return Ok(());
            };
            let must_evict = health.must_evict && live == 0;
            // The files may have been replaced by a model with a shorter context.
            let previous = health.previous.filter(|size| {
                size.context <= claim.spec.config.context.unwrap_or(claim.spec.trained_context)
            });
            let demand =
                Demand { spec: &claim.spec, correction: health.correction, shrink: health.shrink, previous };
            match self.decide(&demand, machine, live == 0, must_evict) {
                Ok((decision, victims)) if victims.is_empty() => {
                    let id = self.next_id();
                    self.slots.push(Slot::new(id, claim, decision.placement, now));
                    decided.actions.push(Action::Start { slot: id, ticket: ticket.id });
                }
                Ok((_, victims)) => {
                    decided.memory_is_claimed = true;
                    if self.evict(&victims, now, decided) {
                        self.health.entry(model).or_default().must_evict = false;
                    }
                }
                Err(_) if live > 0 => {
                    self.health.entry(model).or_default().replica_at = Some(now + REPLICA_RETRY);
                }
                // What a load in progress has taken may be counted as another program's, so look again later.
                Err(_)
                    if self
                        .slots
                        .iter()
                        .any(|slot| slot.phase == Phase::Loading && !machine.gpus.is_empty()) =>
                {
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Where a load would go now, and the models that would leave for it.
    pub fn preview(&self, spec: &Spec, machine: &Machine) -> Result<(Placement, Vec<String>), Error> {
        let correction = self.health.get(&spec.id).map_or(0, |health| health.correction);
        let demand = Demand { spec, correction, shrink: 0, previous: None };
        let (decision, victims) = self.decide(&demand, machine, true, false)?;
        let evicted = victims.into_iter().filter_map(|id| Some(self.slot(id)?.spec.name.clone()));
        Ok((decision.placement, evicted.collect()))
    }

    fn decide(
        &self,
        demand: &Demand,
        machine: &Machine,
        may_evict: bool,
        must_evict: bool,
    ) -> Result<(Decision, Vec<SlotId>), Error> {
        // By last grant, not last release: a draining worker then stays the oldest until it is gone.
        let mut order: Vec<&Slot> = self.slots.iter().collect();
        order.sort_by_key(|slot| (slot.is_live(), !slot.is_idle() || !slot.is_open(), slot.last_grant));
        let residents: Vec<Resident> = (order.iter())
            .map(|slot| Resident {
                shares: &slot.shares,
                same_model: slot.spec.id == demand.spec.id,
                evictable: may_evict,
            })
            .collect();
        let decision = place(demand, machine, &residents)?;
        let mut victims: Vec<SlotId> =
            decision.victims.iter().filter_map(|at| order.get(*at)).map(|s| s.id).collect();
        if must_evict && victims.is_empty() {
            victims.extend(
                order.iter().find(|slot| decision.placement.competes_with(&slot.shares)).map(|slot| slot.id),
            );
        }
        Ok((decision, victims))
    }

    /// Stops the victims once all are idle, and says whether it did. Until then they take no later turns.
    fn evict(&mut self, victims: &[SlotId], now: Instant, decided: &mut Decisions) -> bool {
        let mut all_free = true;
        for slot in
            self.slots.iter_mut().filter(|slot| victims.contains(&slot.id) && slot.phase != Phase::Stopping)
        {
            match slot.protected_until().filter(|until| *until > now && !slot.retired) {
                Some(until) => decided.wake_at(until),
                None => slot.draining = slot.phase != Phase::Loading,
            }
            all_free &= slot.draining && slot.is_idle();
        }
        if all_free {
            for slot in self.slots.iter_mut().filter(|slot| victims.contains(&slot.id) && slot.draining) {
                slot.stop("another model needs its memory", decided);
            }
        }
        all_free
    }

    fn remove(&mut self, id: SlotId) -> Option<Slot> {
        let at = self.slots.iter().position(|slot| slot.id == id)?;
        Some(self.slots.remove(at))
    }
}

impl Health {
    /// The first restart is immediate.
    fn back_off(&mut self, now: Instant) {
        let doublings = self.deaths_in_a_row.checked_sub(1);
        self.retry_at = doublings.map(|count| now + (FIRST_BACKOFF * (1 << count.min(10))).min(MAX_BACKOFF));
        self.deaths_in_a_row += 1;
    }
}
