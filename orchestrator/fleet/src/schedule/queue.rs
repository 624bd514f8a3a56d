//! The order of the queue, and who is turned away when it is full.
//!
//! Keys take turns at each model: a ticket gets the round after its key's last, and waits behind the tickets of that
//! round and earlier ones. So a key with one request waits for one of each other key, however many those have sent.

use std::collections::HashMap;

use drover_chat::{Caller, Error, ErrorKind};

use super::{Claim, Schedule, Ticket, TicketId};
use crate::spec::ModelId;

impl Schedule {
    pub fn enqueue(&mut self, claim: Claim, max_queue: usize) -> Result<TicketId, Error> {
        if !claim.resumed && self.queue.len() >= max_queue && self.would_wait(&claim, max_queue) {
            let full = Error::new(
                ErrorKind::Overloaded,
                format!("the queue is full: {max_queue} requests are waiting"),
            )
            .hint("try again shortly, or raise the model's `parallel` or `[fleet] max_queue`");
            let Some(displaced) = self.displace_for(&claim.caller) else { return Err(full) };
            self.displaced.push((displaced, full));
        }
        let model = claim.spec.id;
        self.rounds.retain(|model, _| self.queue.iter().any(|ticket| ticket.claim.spec.id == *model));
        let own = self.queue.iter().filter(|it| it.claim.spec.id == model && it.claim.caller == claim.caller);
        let round =
            own.map(|ticket| ticket.round).chain(self.rounds.get(&model).copied()).max().unwrap_or(0) + 1;
        let (round, at) = if claim.resumed {
            (0, self.queue.iter().position(|ticket| !ticket.claim.resumed))
        } else {
            (
                round,
                self.queue.iter().position(|ticket| ticket.claim.spec.id == model && ticket.round > round),
            )
        };
        let id = self.next_id();
        self.queue.insert(at.unwrap_or(self.queue.len()), Ticket { id, round, claim });
        Ok(id)
    }

    /// Takes out the newest ticket of the key with the most, unless `caller` would then have more than that key.
    fn displace_for(&mut self, caller: &Caller) -> Option<TicketId> {
        let mut counts: HashMap<&Caller, usize> = HashMap::new();
        for ticket in self.queue.iter().filter(|ticket| !ticket.claim.resumed) {
            *counts.entry(&ticket.claim.caller).or_default() += 1;
        }
        let own = counts.get(caller).copied().unwrap_or(0);
        let (busiest, _) =
            counts.into_iter().filter(|&(_, count)| count > own + 1).max_by_key(|&(_, count)| count)?;
        let at = self.queue.iter().rposition(|ticket| ticket.claim.caller == *busiest)?;
        self.queue.remove(at).map(|ticket| ticket.id)
    }

    /// Whether the claim would be one waiter too many. Tickets that the next pass will grant do not count.
    fn would_wait(&self, claim: &Claim, max_queue: usize) -> bool {
        let mut places: HashMap<ModelId, usize> = HashMap::new();
        for slot in self.slots.iter().filter(|slot| slot.is_open() && !slot.draining) {
            *places.entry(slot.spec.id).or_default() += slot.free_places();
        }
        let mut waits = |claim: &Claim| match places.get_mut(&claim.spec.id) {
            Some(free @ 1..) => {
                *free -= 1;
                false
            }
            _ => true,
        };
        let waiting = self.queue.iter().filter(|ticket| waits(&ticket.claim)).count();
        waits(claim) && waiting >= max_queue
    }
}
