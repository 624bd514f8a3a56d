use std::time::Duration;

use drover_chat::ErrorKind;
use proptest::prelude::*;

use super::*;
use crate::config::ModelConfig;
use crate::machine::Device;
use crate::placement::tests::{GIB, machine, machines, model, models, seeded, within_budget};
use crate::worker::{LoadCause, LoadFailure};

const TICK: Duration = Duration::from_millis(100);
const LOAD_TICKS: u32 = 10;

/// A machine on which every load takes a second, in simulated time.
struct World {
    schedule: Schedule,
    machine: Machine,
    now: Instant,
    /// Each loading worker, and the ticks that it has left.
    loading: Vec<(SlotId, u32)>,
    failure: Option<(LoadCause, u32)>,
    leases: HashMap<TicketId, SlotId>,
    refused: HashMap<TicketId, Error>,
    loads: Vec<(String, u32)>,
}

impl World {
    fn new(machine: Machine) -> Self {
        let (schedule, loading, failure, leases, refused, loads) = Default::default();
        Self { schedule, machine, now: Instant::now(), loading, failure, leases, refused, loads }
    }

    fn claim(spec: &Arc<Spec>) -> Claim {
        let keep_alive = Some(KeepAlive::For(Duration::from_secs(600)));
        let (caller, prefixes) = Default::default();
        Claim {
            spec: Arc::clone(spec),
            need: Need::Turn,
            keep_alive,
            asked_keep_alive: None,
            caller,
            prefixes,
            resumed: false,
        }
    }

    fn ask(&mut self, spec: &Arc<Spec>) -> TicketId {
        self.schedule.enqueue(Self::claim(spec), usize::MAX).unwrap()
    }

    fn release(&mut self, ticket: TicketId) {
        self.leases.remove(&ticket);
        self.schedule.release(ticket, self.now);
    }

    /// Also checks what must hold at every moment.
    fn tick(&mut self) {
        for action in self.schedule.advance(self.now, Some(&self.machine)).actions {
            match action {
                Action::Grant { ticket, slot } => drop(self.leases.insert(ticket, slot)),
                Action::Refuse { ticket, error } | Action::Displace { ticket, error } => {
                    drop(self.refused.insert(ticket, error))
                }
                Action::Start { slot, .. } => {
                    let started = self.schedule.slot(slot).unwrap();
                    self.loads.push((started.spec.name.clone(), started.placement.size.context));
                    self.loading.push((slot, LOAD_TICKS));
                }
                Action::Stop { slot, .. } => {
                    assert!(!self.leases.values().any(|held| *held == slot), "leased")
                }
            }
        }
        assert!(within_budget(&self.machine, self.schedule.slots.iter().map(|slot| &slot.shares)));
        assert!(self.schedule.slots.iter().all(|slot| slot.turns() <= slot.placement.size.parallel as usize));

        self.now += TICK;
        let stopping = self.schedule.slots.iter().filter(|slot| slot.phase == Phase::Stopping);
        for slot in stopping.map(|slot| slot.id).collect::<Vec<_>>() {
            self.schedule.exited(slot, self.now);
        }
        self.loading.iter_mut().for_each(|(_, ticks)| *ticks -= 1);
        for (slot, _) in self.loading.extract_if(.., |(_, ticks)| *ticks == 0).collect::<Vec<_>>() {
            let Some((cause, times @ 1..)) = &mut self.failure else {
                self.schedule.loaded(slot, &Vec::new(), self.now);
                continue;
            };
            *times -= 1;
            let failure = LoadFailure { error: Error::new(ErrorKind::LoadFailed, "failed"), cause: *cause };
            let refused = self.schedule.load_failed(slot, &failure, self.now);
            self.refused.extend(refused.into_iter().map(|ticket| (ticket, failure.error.clone())));
        }
    }

    fn pass(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.tick());
    }

    /// The ticks until the ticket is granted or refused.
    fn wait(&mut self, ticket: TicketId) -> u32 {
        let answered = |_: &u32| {
            self.tick();
            self.leases.contains_key(&ticket) || self.refused.contains_key(&ticket)
        };
        (0..2000).find(answered).expect("the ticket starved")
    }

    fn lease(&mut self, spec: &Arc<Spec>) -> TicketId {
        let ticket = self.ask(spec);
        self.wait(ticket);
        ticket
    }

    fn use_once(&mut self, spec: &Arc<Spec>) {
        let ticket = self.lease(spec);
        self.release(ticket);
    }

    fn loaded(&self) -> Vec<&str> {
        self.schedule.slots.iter().map(|slot| slot.spec.name.as_str()).collect()
    }
}

/// Takes 10.5 GiB with its cache.
fn ten(name: &str, adjust: impl FnOnce(&mut ModelConfig)) -> Arc<Spec> {
    Arc::new(model(name, 9 * GIB, |config| {
        config.cache_tokens = Some(8192);
        adjust(config);
    }))
}

#[test]
fn many_requests_share_one_load_and_wait_for_a_place_in_order() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |config| config.parallel = Some(2)));
    let tickets: Vec<_> = (0..4).map(|_| world.ask(&spec)).collect();
    world.wait(tickets[1]);
    assert_eq!((world.loads.len(), world.leases.len()), (1, 2));
    world.release(tickets[0]);
    world.tick();
    assert!(world.leases.contains_key(&tickets[2]) && !world.leases.contains_key(&tickets[3]));
}

#[test]
fn the_least_recently_used_model_leaves() {
    let mut world = World::new(machine(64, &[24]));
    let [a, b, c] = ["a", "b", "c"].map(|name| ten(name, |_| {}));
    [&a, &b, &a, &c].into_iter().for_each(|spec| world.use_once(spec));
    assert_eq!(world.loaded(), ["a", "c"]);
}

#[test]
fn a_model_in_use_drains_before_it_is_evicted() {
    let (mut world, a, b) = (World::new(machine(64, &[12])), ten("a", |_| {}), ten("b", |_| {}));
    let (running, other) = (world.lease(&a), world.ask(&b));
    world.pass(100);
    let later = world.ask(&a);
    world.pass(100);
    assert_eq!((world.leases.len(), world.schedule.slots[0].state()), (1, "draining"));
    world.release(running);
    world.wait(other);
    assert!(!world.leases.contains_key(&later));
}

#[test]
fn draining_ends_when_the_request_behind_it_leaves() {
    let (mut world, a, b) = (World::new(machine(64, &[12])), ten("a", |_| {}), ten("b", |_| {}));
    let (_, other) = (world.lease(&a), world.ask(&b));
    world.pass(100);
    world.release(other);
    let next = world.ask(&a);
    assert_eq!(world.wait(next), 0);
}

#[test]
fn two_clients_of_models_that_cannot_fit_together_neither_thrash_nor_starve() {
    let mut world = World::new(machine(64, &[12]));
    let specs = ["a", "b"].map(|name| ten(name, |_| {}));
    let (mut tickets, mut turns) = ([None; 2], [0; 2]);
    for _ in 0..1000 {
        for client in 0..2 {
            match tickets[client] {
                None => tickets[client] = Some(world.ask(&specs[client])),
                Some(ticket) if world.leases.contains_key(&ticket) => {
                    world.release(ticket);
                    (tickets[client], turns[client]) = (None, turns[client] + 1);
                }
                Some(_) => {}
            }
        }
        world.tick();
    }
    assert!(turns.iter().all(|count| *count > 150), "{turns:?}");
    assert!(world.loads.len() <= 21, "{} loads", world.loads.len());
}

#[test]
fn an_idle_worker_leaves_after_its_keep_alive_and_a_busy_one_stays() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |_| {}));
    let ticket = world.lease(&spec);
    world.pass(7000);
    world.release(ticket);
    world.pass(5990);
    assert_eq!(world.loaded(), ["a"]);
    world.pass(20);
    assert!(world.loaded().is_empty());
}

#[test]
fn a_full_queue_refuses_only_those_who_would_wait() {
    let (mut world, a, b) =
        (World::new(machine(64, &[24])), ten("a", |c| c.parallel = Some(1)), ten("b", |_| {}));
    world.use_once(&b);
    world.lease(&a);
    assert!(world.schedule.enqueue(World::claim(&a), 1).is_ok());
    assert_eq!(world.schedule.enqueue(World::claim(&a), 1).unwrap_err().kind, ErrorKind::Overloaded);
    assert!(world.schedule.enqueue(Claim { resumed: true, ..World::claim(&a) }, 1).is_ok());
    assert!(world.schedule.enqueue(World::claim(&b), 1).is_ok());
}

fn as_key(world: &mut World, key: &str, spec: &Arc<Spec>, max_queue: usize) -> Result<TicketId, Error> {
    world.schedule.enqueue(Claim { caller: Caller(key.into()), ..World::claim(spec) }, max_queue)
}

#[test]
fn keys_take_turns_and_none_starves() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |c| c.parallel = Some(1)));
    world.use_once(&spec);
    let mut keys = HashMap::new();
    for key in ["a"; 20].into_iter().chain(["b", "c"]) {
        keys.insert(as_key(&mut world, key, &spec, 99).unwrap(), key);
    }
    let mut served = String::new();
    while served.len() < 12 {
        world.tick();
        let ticket = *world.leases.keys().next().unwrap();
        world.release(ticket);
        served += keys[&ticket];
        // These two send one request at a time.
        if let key @ ("b" | "c") = keys[&ticket] {
            keys.insert(as_key(&mut world, key, &spec, 99).unwrap(), key);
        }
    }
    assert_eq!(served, "abcabcabcabc");
}

#[test]
fn a_full_queue_is_shared_out_between_keys() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |c| c.parallel = Some(1)));
    world.lease(&spec);
    let flood: Vec<_> = (0..9).filter_map(|_| as_key(&mut world, "a", &spec, 6).ok()).collect();
    let second = (0..9).filter(|_| as_key(&mut world, "b", &spec, 6).is_ok()).count();
    world.tick();
    assert_eq!((flood.len(), second, world.schedule.waiting().count()), (6, 3, 6));
    assert!(flood[3..].iter().all(|ticket| world.refused[ticket].kind == ErrorKind::Overloaded));
}

#[test]
fn a_conversation_returns_to_its_replica() {
    let (mut world, spec) =
        (World::new(machine(64, &[24, 24])), ten("a", |config| config.replicas = Some(2)));
    let mut turn = |prefixes: &[u64]| {
        let ticket =
            world.schedule.enqueue(Claim { prefixes: prefixes.into(), ..World::claim(&spec) }, 9).unwrap();
        world.wait(ticket);
        let slot = world.leases[&ticket];
        world.release(ticket);
        world.schedule.slot(slot).unwrap().placement.devices()
    };
    let (first, second) = (turn(&[1, 10]), turn(&[1, 20]));
    assert_ne!(first, second);
    assert_eq!(
        [turn(&[1, 20, 21]), turn(&[1, 20, 21, 22]), turn(&[1, 10, 11])],
        [second.clone(), second, first]
    );
}

#[test]
fn a_load_that_runs_out_of_memory_evicts_and_shrinks_a_bounded_number_of_times() {
    let mut world = World::new(machine(64, &[80]));
    world.use_once(&ten("old", |_| {}));
    let spec = Arc::new(Spec { trained_context: 131_072, ..model("new", GIB, |_| {}) });
    world.failure = Some((LoadCause::OutOfMemory, u32::MAX));
    let ticket = world.lease(&spec);
    assert!(world.refused.contains_key(&ticket) && world.loaded().is_empty());
    assert_eq!(
        Vec::from_iter(world.loads[1..].iter().map(|(_, context)| *context)),
        [131_072, 16_384, 8192, 4096]
    );
}

#[test]
fn restarts_back_off_until_a_worker_makes_progress() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |_| {}));
    let mut crash = |progress: bool| {
        let ticket = world.ask(&spec);
        let waited = world.wait(ticket) - LOAD_TICKS;
        if progress {
            world.schedule.made_progress(world.leases[&ticket]);
        }
        world.schedule.exited(world.leases[&ticket], world.now);
        world.release(ticket);
        waited
    };
    assert_eq!([(); 12].map(|()| crash(false)), [0, 0, 1, 1, 2, 4, 8, 16, 32, 64, 100, 100]);
    assert_eq!([crash(true), crash(false)], [100, 0]);
}

#[test]
fn what_a_worker_really_took_counts_now_and_at_its_next_load() {
    let (mut world, spec) = (World::new(machine(64, &[24])), ten("a", |_| {}));
    let on_gpu = |world: &World| crate::machine::share(&world.schedule.slots[0].shares, Device::Gpu(0)) / GIB;
    world.ask(&spec);
    world.tick();
    let (slot, _) = world.loading.remove(0);
    world.schedule.loaded(slot, &vec![(Device::Gpu(0), 15 * GIB)], world.now);
    assert_eq!(on_gpu(&world), 15);
    world.schedule.exited(slot, world.now);
    world.tick();
    assert_eq!((on_gpu(&world), world.schedule.slots[0].phase), (15, Phase::Loading));
}

proptest! {
    #![proptest_config(seeded(60))]

    /// `tick` checks the budget and the leases.
    #[test]
    fn every_request_is_answered_on_any_machine(
        machine in machines(),
        specs in prop::collection::vec(models(), 1..5),
        requests in prop::collection::vec((any::<prop::sample::Index>(), 0u32..8, 1u32..30, 0..10), 1..30),
    ) {
        let specs: Vec<_> = specs.into_iter().zip('a'..).map(|(spec, name)| Arc::new(Spec { id: name.into(), name: name.into(), ..spec })).collect();
        let mut world = World::new(machine);
        let (mut arrivals, mut open) = (requests.into_iter().peekable(), Vec::new());
        for _ in 0..20_000 {
            if let Some((which, _, work, kind)) = arrivals.next_if(|(_, gap, ..)| *gap == 0) {
                let need = [Need::Alone, Need::Tokenizer, Need::Loaded].get(kind as usize).copied().unwrap_or(Need::Turn);
                let claim = Claim { need, ..World::claim(which.get(&specs)) };
                open.push((world.schedule.enqueue(claim, usize::MAX).unwrap(), work));
            } else if let Some((_, gap, ..)) = arrivals.peek_mut() {
                *gap -= 1;
            } else if open.is_empty() {
                return Ok(());
            }
            world.tick();
            open.retain_mut(|(ticket, work)| {
                *work -= u32::from(world.leases.contains_key(ticket));
                if *work == 0 {
                    world.release(*ticket);
                }
                *work > 0 && !world.refused.contains_key(ticket)
            });
        }
        prop_assert!(false, "{open:?} starved");
    }
}
