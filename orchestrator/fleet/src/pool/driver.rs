//! The task that runs the schedule's passes, and one task for the life of each worker.

use std::sync::{Arc, Weak};

use drover_chat::Error;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Pool, Running, State};
use crate::catalog::Identity;
use crate::machine::Machine;
use crate::placement::Placement;
use crate::schedule::{Action, Decisions, Phase, SlotId, TicketId};
use crate::spec::Spec;
use crate::worker::{self, LoadCause, LoadFailure, Worker};

pub(super) async fn drive(pool: Pool) {
    loop {
        let mut decided = pool.pass(None);
        if decided.needs_machine {
            let machine = pool.read_machine().await;
            decided = pool.pass(Some(&machine));
        }
        let changed = pool.0.changed.notified();
        match decided.wake {
            Some(at) => drop(tokio::time::timeout_at(at, changed).await),
            None => changed.await,
        }
    }
}

impl Pool {
    fn pass(&self, machine: Option<&Machine>) -> Decisions {
        let mut state = self.0.state.lock();
        let mut decided = state.schedule.advance(Instant::now(), machine);
        for action in decided.actions.drain(..) {
            match action {
                Action::Grant { ticket, slot } => {
                    let worker = state.running.get(&slot).and_then(|running| running.worker.clone());
                    if let (Some(waiter), Some(worker)) = (state.waiters.remove(&ticket), worker) {
                        let _ = waiter.reply.send(Ok((slot, worker)));
                    }
                }
                Action::Refuse { ticket, error } => state.refuse(ticket, error),
                Action::Displace { ticket, error } => {
                    if let Some(waiter) = state.waiters.remove(&ticket) {
                        let _ = waiter.reply.send(Err(error));
                    }
                }
                Action::Start { slot, ticket } => {
                    let identity = state.waiters.get(&ticket).map(|waiter| &waiter.entry.identity);
                    let unwanted = identity.map(|identity| identity.gone.clone()).unwrap_or_default();
                    let identity = identity.map(Arc::downgrade).unwrap_or_default();
                    if let Some(slot) = state.schedule.slot(slot) {
                        let (spec, placement) = (Arc::clone(&slot.spec), slot.placement.clone());
                        tokio::spawn(self.clone().supervise(slot.id, identity, unwanted, spec, placement));
                    }
                }
                Action::Stop { slot, why } => state.stop(slot, format!("was stopped, because {why}")),
            }
        }
        let share = state.prompt_cache_share();
        self.0.prompt_cache_share.send_if_modified(|known| std::mem::replace(known, share) != share);
        decided
    }

    /// `unwanted` fires when a reload has replaced the model, and the last response on it has ended.
    async fn supervise(
        self,
        slot: SlotId,
        identity: Weak<Identity>,
        unwanted: CancellationToken,
        spec: Arc<Spec>,
        placement: Placement,
    ) {
        let (model, started) = (&spec.name, Instant::now());
        let forget_spec = || identity.upgrade().iter().for_each(|identity| identity.forget_specs());
        let worker = match self.load(slot, identity.clone(), &spec, &placement).await {
            Ok(worker) => Arc::new(worker),
            Err(failure) => {
                forget_spec();
                self.change(|state| {
                    if state.schedule.slot(slot).is_some_and(|slot| !slot.retired) {
                        tracing::warn!(model, cause = ?failure.cause, reason = ?failure.error.message, "a load failed");
                    }
                    state.running.remove(&slot);
                    for ticket in state.schedule.load_failed(slot, &failure, Instant::now()) {
                        state.refuse(ticket, failure.error.clone());
                    }
                });
                self.0.exits.send_replace(());
                return;
            }
        };

        let (process, context) = (worker.process.clone(), worker.handshake.context);
        let pid = process.pid;
        tokio::spawn(self.clone().share_prompt_cache(Arc::clone(&worker)));
        let seen = self.read_machine().await.seen.remove(&pid).unwrap_or_default();
        let devices = placement.devices().join(",");
        tracing::info!(model, pid, devices, context, "loaded in {:.2?}", started.elapsed());
        for warning in placement.warnings.iter().chain(&worker.warnings()) {
            tracing::warn!(model, "{warning}");
        }
        self.change(|state| {
            state.running.entry(slot).and_modify(|running| running.worker = Some(worker));
            state.totals.entry(model.clone()).or_default().loads += 1;
            state.schedule.loaded(slot, &seen, Instant::now());
        });

        if unwanted.run_until_cancelled(process.death()).await.is_none() {
            self.change(|state| {
                state.schedule.slot_mut(slot).into_iter().for_each(|slot| slot.retired = true)
            });
        }
        let death = process.death().await;
        let asked = self.change(|state| {
            state.stopping || state.schedule.slot(slot).is_some_and(|slot| slot.phase == Phase::Stopping)
        });
        if asked {
            tracing::info!(model, pid, "the worker {}", death.reason);
            forget_spec();
        } else {
            self.change(|state| state.totals.entry(model.clone()).or_default().deaths += 1);
            tracing::warn!(model, pid, log = ?death.log, "the worker {}", death.reason);
        }
        self.exited(slot, &death).await;
    }

    async fn load(
        &self,
        slot: SlotId,
        identity: Weak<Identity>,
        spec: &Spec,
        placement: &Placement,
    ) -> Result<Worker, LoadFailure> {
        let started =
            worker::spawn(spec, placement).map_err(|error| LoadFailure { error, cause: LoadCause::Final })?;
        self.change(|state| {
            // It may have been called off since the schedule asked for it.
            if state.stopping || state.schedule.slot(slot).is_none_or(|slot| slot.phase == Phase::Stopping) {
                started.0.kill("was stopped");
            }
            let process = started.0.clone();
            state.running.insert(
                slot,
                Running {
                    process,
                    identity,
                    worker: None,
                    status: None,
                    draft_tokens: 0,
                    accepted_tokens: 0,
                },
            );
        });
        let prompt_cache_memory = self.0.state.lock().prompt_cache_share();
        let pool = self.clone();
        Worker::load(started, spec, placement, move || pool.settings(), prompt_cache_memory).await
    }
}

impl State {
    /// An idle worker first gets a moment to put its prefixes on disk.
    pub(super) fn stop(&self, slot: SlotId, reason: String) {
        let Some(running) = self.running.get(&slot) else { return };
        let saves = self.settings.prompt_cache_disk > 0
            && self.schedule.slot(slot).is_some_and(|slot| slot.is_idle());
        match running.worker.clone().filter(|_| saves) {
            Some(worker) => drop(tokio::spawn(async move {
                worker.finish_saving().await;
                worker.process.kill(reason);
            })),
            None => running.process.kill(reason),
        }
    }

    fn refuse(&mut self, ticket: TicketId, error: Error) {
        if let Some(waiter) = self.waiters.remove(&ticket) {
            waiter.entry.identity.forget_specs();
            let _ = waiter.reply.send(Err(waiter.entry.config.explain(error)));
        }
    }
}
