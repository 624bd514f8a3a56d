//! Who gets which worker, and when workers start and stop, as a state machine without I/O or a clock.
//!
//! Tickets are served in order. One that needs memory holds back later loads, and the workers in its way
//! take no later turns, so nobody starves. A new worker is safe from that for a few times as long as it
//! took to load, so two models that cannot fit together do not swap on every turn.

mod loading;
mod queue;
mod slot;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use drover_chat::{Caller, Error, KeepAlive};
use tokio::time::Instant;

use crate::machine::Machine;
use crate::spec::{ModelId, Spec};
use loading::Health;
pub(crate) use slot::{Phase, Slot};

pub(crate) type TicketId = u64;
pub(crate) type SlotId = u64;

#[derive(Default)]
pub(crate) struct Schedule {
    pub slots: Vec<Slot>,
    /// For workers whose model has none of its own. Without one they stay.
    pub keep_alive: Option<KeepAlive>,
    queue: VecDeque<Ticket>,
    /// The latest round that was served, of each model that has a queue.
    rounds: HashMap<ModelId, u64>,
    /// Taken out of a full queue, and not yet told so.
    displaced: Vec<(TicketId, Error)>,
    health: HashMap<ModelId, Health>,
    last_id: u64,
}

/// A claim on a worker of one model. It becomes a lease once granted.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub spec: Arc<Spec>,
    pub need: Need,
    /// The model's own, and the request's.
    pub keep_alive: Option<KeepAlive>,
    pub asked_keep_alive: Option<KeepAlive>,
    pub caller: Caller,
    /// A hash of each prefix of the conversation, shortest first.
    pub prefixes: Vec<u64>,
    /// It lost its worker, so it goes first and is never turned away.
    pub resumed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A place in the batch.
    Turn,
    /// A worker to itself, to show whether it is what kills workers.
    Alone,
    /// No place in the batch.
    Tokenizer,
    /// Every replica that fits, loaded.
    Loaded,
}

struct Ticket {
    id: TicketId,
    round: u64,
    claim: Claim,
}

#[derive(Debug)]
pub(crate) enum Action {
    Grant {
        ticket: TicketId,
        slot: SlotId,
    },
    Refuse {
        ticket: TicketId,
        error: Error,
    },
    /// Its place in a full queue went to another key.
    Displace {
        ticket: TicketId,
        error: Error,
    },
    Start {
        slot: SlotId,
        ticket: TicketId,
    },
    Stop {
        slot: SlotId,
        why: &'static str,
    },
}

/// What one pass over the queue decided.
#[derive(Debug, Default)]
pub(crate) struct Decisions {
    pub actions: Vec<Action>,
    /// When to look again if nothing else happens.
    pub wake: Option<Instant>,
    /// The pass stopped at a load. Read the machine and call again.
    pub needs_machine: bool,
    /// An earlier ticket waits for memory, which later ones must not take.
    memory_is_claimed: bool,
}

impl Schedule {
    /// Ends a wait or a lease.
    pub fn release(&mut self, ticket: TicketId, now: Instant) {
        self.queue.retain(|waiting| waiting.id != ticket);
        self.slots.iter_mut().for_each(|slot| slot.release(ticket, now));
    }

    /// Lets others join a lease that was alone.
    pub fn share(&mut self, ticket: TicketId) {
        self.slots.iter_mut().for_each(|slot| slot.share(ticket));
    }

    /// The model's workers take no more turns, and stop when idle. `None` means every model.
    pub fn retire(&mut self, model: Option<&str>) -> Vec<SlotId> {
        let chosen = self.slots.iter_mut().filter(|slot| model.is_none_or(|name| name == slot.spec.name));
        let retire = |slot: &mut Slot| {
            slot.retired = true;
            slot.id
        };
        chosen.map(retire).collect()
    }

    /// The model of each turn in the queue.
    pub fn waiting(&self) -> impl Iterator<Item = &str> {
        let turns = self.queue.iter().filter(|ticket| matches!(ticket.claim.need, Need::Turn | Need::Alone));
        turns.map(|ticket| ticket.claim.spec.name.as_str())
    }

    pub fn slot(&self, id: SlotId) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.id == id)
    }

    pub fn slot_mut(&mut self, id: SlotId) -> Option<&mut Slot> {
        self.slots.iter_mut().find(|slot| slot.id == id)
    }

    pub fn advance(&mut self, now: Instant, machine: Option<&Machine>) -> Decisions {
        let mut decided = Decisions::default();
        decided
            .actions
            .extend(self.displaced.drain(..).map(|(ticket, error)| Action::Displace { ticket, error }));
        self.slots.iter_mut().for_each(|slot| slot.draining = false);
        // Models with a waiting turn, which later turns must not overtake.
        let mut held: HashSet<ModelId> = HashSet::new();
        let mut waiting = VecDeque::new();
        while let Some(ticket) = self.queue.pop_front() {
            if decided.needs_machine || !self.serve(&ticket, &mut held, now, machine, &mut decided) {
                waiting.push_back(ticket);
            }
        }
        self.queue = waiting;
        if !decided.needs_machine {
            self.expire(now, &mut decided);
        }
        decided
    }

    /// Whether the ticket was granted or refused.
    fn serve(
        &mut self,
        ticket: &Ticket,
        held: &mut HashSet<ModelId>,
        now: Instant,
        machine: Option<&Machine>,
        decided: &mut Decisions,
    ) -> bool {
        let (claim, model) = (&ticket.claim, ticket.claim.spec.id);
        if let Err(error) = self.provide(ticket, now, machine, decided) {
            decided.actions.push(Action::Refuse { ticket: ticket.id, error });
            return true;
        }
        let in_batch = matches!(claim.need, Need::Turn | Need::Alone);
        let loading = || self.slots.iter().any(|slot| slot.spec.id == model && slot.phase == Phase::Loading);
        if decided.needs_machine
            || (in_batch && held.contains(&model))
            || (claim.need == Need::Loaded && loading())
        {
            return false;
        }
        let open = self.slots.iter_mut().filter(|slot| slot.spec.id == model && slot.admits(claim.need));
        match open.max_by_key(|slot| slot.appeal(&claim.prefixes)) {
            Some(slot) => {
                slot.grant(ticket.id, claim, now);
                let served = self.rounds.entry(model).or_default();
                *served = ticket.round.max(*served);
                decided.actions.push(Action::Grant { ticket: ticket.id, slot: slot.id });
                true
            }
            None => {
                held.extend(in_batch.then_some(model));
                false
            }
        }
    }

    fn expire(&mut self, now: Instant, decided: &mut Decisions) {
        for slot in self.slots.iter_mut().filter(|slot| slot.phase != Phase::Stopping && slot.is_idle()) {
            let wanted = self.queue.iter().any(|ticket| ticket.claim.spec.id == slot.spec.id);
            match slot.expires(self.keep_alive) {
                _ if slot.retired => slot.stop("it was unloaded", decided),
                Some(at) if at > now => decided.wake_at(at),
                Some(_) if !wanted => slot.stop("it was idle", decided),
                _ => {}
            }
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl Decisions {
    fn wake_at(&mut self, at: Instant) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }
}
