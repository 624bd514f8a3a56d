//! The schedule's record of one worker.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use drover_chat::KeepAlive;
use drover_proto::worker::StatusResponse;
use tokio::time::Instant;

use super::{Action, Claim, Decisions, Need, SlotId, TicketId};
use crate::machine::{Device, Shares, share};
use crate::placement::Placement;
use crate::spec::Spec;

/// Conversations remembered for each worker. About as many as its cache can hold.
const REMEMBERED: usize = 256;

pub(crate) struct Slot {
    pub id: SlotId,
    pub spec: Arc<Spec>,
    pub placement: Placement,
    /// What is reserved for it: the placement's shares, corrected by what the process was seen to hold.
    pub shares: Shares,
    /// What it holds now, its prompt cache too.
    pub held: Shares,
    pub phase: Phase,
    /// An earlier ticket waits for its memory. Decided anew on each pass.
    pub draining: bool,
    pub retired: bool,
    pub(super) started: Instant,
    pub(super) last_grant: Instant,
    keep_alive: Option<KeepAlive>,
    /// By the last request that said. Clients send theirs unasked, so it yields to a config's "forever".
    asked_keep_alive: Option<KeepAlive>,
    leases: Vec<(TicketId, Need)>,
    idle_since: Instant,
    prefixes: VecDeque<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Loading,
    Ready { since: Instant },
    Stopping,
}

impl Slot {
    pub(super) fn new(id: SlotId, claim: &Claim, placement: Placement, now: Instant) -> Self {
        Self {
            id,
            spec: Arc::clone(&claim.spec),
            shares: placement.shares.clone(),
            held: placement.first_shares.clone(),
            placement,
            phase: Phase::Loading,
            draining: false,
            retired: false,
            started: now,
            last_grant: now,
            keep_alive: claim.keep_alive,
            asked_keep_alive: None,
            leases: Vec::new(),
            idle_since: now,
            prefixes: VecDeque::new(),
        }
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Loading => "loading",
            Phase::Ready { .. } if self.draining || self.retired => "draining",
            Phase::Ready { .. } => "ready",
            Phase::Stopping => "stopping",
        }
    }

    pub fn turns(&self) -> usize {
        self.leases.iter().filter(|(_, need)| matches!(need, Need::Turn | Need::Alone)).count()
    }

    pub fn is_idle(&self) -> bool {
        self.leases.is_empty()
    }

    pub fn expires(&self, usual: Option<KeepAlive>) -> Option<Instant> {
        let configured = self.keep_alive.or(usual);
        let asked = self.asked_keep_alive.filter(|_| self.keep_alive != Some(KeepAlive::Forever));
        match (asked.or(configured)?, self.phase) {
            (KeepAlive::For(time), Phase::Ready { since }) if self.is_idle() => {
                Some(self.idle_since.max(since) + time)
            }
            _ => None,
        }
    }

    /// A measurement replaces the plan's buffers, but not the weights and the cache, which an engine may touch or grow
    /// only later. The prompt cache gives way to other models, so nothing is reserved for it.
    pub fn observe(&mut self, seen: &Shares, status: Option<&StatusResponse>) {
        let (cache_tokens, prompt_cache) =
            status.map_or((0, 0), |it| (it.cache_tokens, it.prompt_cache_bytes));
        for ((device, reserved), (_, held)) in self.shares.iter_mut().zip(&mut self.held) {
            let planned = share(&self.placement.shares, *device);
            let yields = if *device == Device::Host { prompt_cache } else { 0 };
            (*held, *reserved) = match share(seen, *device) {
                0 => (self.placement.held(*device, cache_tokens) + yields, planned),
                seen => {
                    (seen, seen.saturating_sub(yields).max(planned.saturating_sub(self.placement.overhead)))
                }
            };
        }
    }

    /// Loading or ready, and not on its way out.
    pub(super) fn is_live(&self) -> bool {
        self.phase != Phase::Stopping && !self.retired
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_live() && self.phase != Phase::Loading
    }

    pub(super) fn free_places(&self) -> usize {
        match self.leases.iter().any(|(_, need)| *need == Need::Alone) {
            true => 0,
            false => (self.placement.size.parallel as usize).saturating_sub(self.turns()),
        }
    }

    pub(super) fn admits(&self, need: Need) -> bool {
        let has_place = match need {
            Need::Turn => self.free_places() > 0,
            Need::Alone => self.turns() == 0,
            Need::Tokenizer | Need::Loaded => true,
        };
        has_place && self.is_open() && !self.draining
    }

    /// Higher for the worker that has seen most of a conversation, then for the least busy or recently used.
    pub(super) fn appeal(&self, prefixes: &[u64]) -> impl Ord + use<> {
        let known = prefixes.iter().rposition(|prefix| self.prefixes.contains(prefix));
        (known, Reverse(self.turns()), Reverse(self.last_grant))
    }

    pub(super) fn grant(&mut self, ticket: TicketId, claim: &Claim, now: Instant) {
        self.leases.push((ticket, claim.need));
        self.last_grant = now;
        self.asked_keep_alive = claim.asked_keep_alive.or(self.asked_keep_alive);
        if claim.keep_alive == Some(KeepAlive::Forever) {
            self.keep_alive = claim.keep_alive;
        }
        if let Some(whole) = claim.prefixes.last() {
            self.prefixes.truncate(REMEMBERED - 1);
            self.prefixes.push_front(*whole);
        }
    }

    pub(super) fn release(&mut self, ticket: TicketId, now: Instant) {
        if let Some(at) = self.leases.iter().position(|(id, _)| *id == ticket) {
            self.leases.swap_remove(at);
            self.idle_since = now;
        }
    }

    pub(super) fn share(&mut self, ticket: TicketId) {
        if let Some(lease) = self.leases.iter_mut().find(|lease| **lease == (ticket, Need::Alone)) {
            lease.1 = Need::Turn;
        }
    }

    /// Until when a new worker is safe from eviction: for a few load times while it is in use, where a
    /// pause shorter than a load, such as a quick tool call, counts as use.
    pub(super) fn protected_until(&self) -> Option<Instant> {
        let Phase::Ready { since } = self.phase else { return None };
        let load = since - self.started;
        let turn_over = since + (load * 4).clamp(Duration::from_secs(2), Duration::from_secs(120));
        let pause = load.clamp(Duration::from_millis(250), Duration::from_secs(10));
        Some(if self.is_idle() { turn_over.min(self.idle_since.max(since) + pause) } else { turn_over })
    }

    pub(super) fn stop(&mut self, why: &'static str, decided: &mut Decisions) {
        self.phase = Phase::Stopping;
        decided.actions.push(Action::Stop { slot: self.id, why });
    }
}
