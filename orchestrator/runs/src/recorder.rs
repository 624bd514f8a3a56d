//! Drives one run: numbers its events, journals them, and shows them to its subscribers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use drover_agent::{Delta, Entries, Entry};
use drover_chat::{Error, ErrorKind, Event};
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedMutexGuard;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};

use crate::journal::Needs;
use crate::journal::tables::{self, json};
use crate::live::{Live, Numbered};
use crate::run::{Run, now_ms};
use crate::storage::Storage;

/// How often a foreground run writes. It is never resumed, so this only bounds what a crash loses of its record.
const FOREGROUND_PERIOD: Duration = Duration::from_secs(2);
/// Entries in one write, so that a model that is never idle still gets its events shown.
const MAX_BATCH: usize = 4096;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Recorder {
    storage: Arc<Storage>,
    live: Arc<Live>,
    /// As it was at the start.
    run: Run,
    /// The events that are not in the journal yet. The run can go on from the end of the first `settled`.
    unwritten: Vec<Numbered>,
    settled: usize,
    written: u64,
    checkpoint: Option<(String, oneshot::Sender<()>)>,
    deltas: Vec<Delta>,
    /// Set on a resumed run until it has got further. A suspect holds the turn of all suspects until then.
    on_trial: Option<Option<OwnedMutexGuard<()>>>,
}

impl Recorder {
    pub fn new(storage: Arc<Storage>, live: Arc<Live>) -> Self {
        let (run, (unwritten, deltas)) = (live.run(), Default::default());
        let written = run.events;
        Self { storage, live, run, unwritten, settled: 0, written, checkpoint: None, deltas, on_trial: None }
    }

    pub fn on_trial(self, turn: Option<OwnedMutexGuard<()>>) -> Self {
        Self { on_trial: Some(turn), ..self }
    }

    pub async fn drive(mut self, mut entries: Entries) {
        let last = self.record(&mut entries).await;
        // Whatever still runs under it stops here.
        drop(entries);
        self.end(last).await;
    }

    /// A background run that ends because the service stops is parked instead.
    pub async fn end(mut self, last: Result<Event, Error>) {
        self.on_trial = None;
        if self.run.background && last.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable) {
            self.unwritten.truncate(self.settled);
            let id = self.run.id.clone();
            let _ = self.write().await;
            let _ = self.storage.journal.write(self.needs(true), move |db| tables::survived(db, &id)).await;
            return self.live.log.send_modify(|log| log.is_parked = true);
        }
        let never_began = !self.run.background && self.next_number() == 0;
        let sizes = self.storage.keep_files(&self.run, self.live.bytes.load(Ordering::Relaxed)).await;
        let mut last = Numbered { number: self.next_number(), at_ms: now_ms(), item: last };
        let mut stored = if never_began {
            self.storage.delete(vec![self.run.clone()]).await
        } else {
            self.write_end(&last, sizes).await
        };
        if let Err(error) = stored.as_ref().map_err(Clone::clone) {
            if self.run.background {
                self.unwritten.clear();
            }
            last = Numbered { number: self.next_number(), item: last.item.and(Err(error)), ..last };
        }
        self.show(if self.run.background { &self.unwritten[..] } else { &[] }.iter().chain([&last]));
        // Until the disk has room again, the end is known only here.
        while stored.is_err() && self.storage.live.lock().contains_key(&self.run.id) {
            sleep(RETRY_PAUSE).await;
            stored = self.write_end(&last, sizes).await;
        }
        self.storage.live.lock().remove(&self.run.id);
        if let Run { background: true, session_id: Some(session), caller, id, .. } = self.run {
            self.storage.files(move |files| files.release_session(&caller, &session, id.digits())).await;
        }
        let _ = self.storage.count_stored(sizes.0 + sizes.1).await;
    }

    /// Gives the finish, or the error that ends the run.
    async fn record(&mut self, entries: &mut Entries) -> Result<Event, Error> {
        let mut last_write = Instant::now();
        loop {
            let mut next = tokio::select! {
                biased;
                reason = self.live.stopped() => return Err(reason),
                entry = entries.next() => Some(entry),
            };
            let mut room = MAX_BATCH;
            while let Some(entry) = next {
                match entry.unwrap_or_else(|| {
                    Err(Error::new(ErrorKind::Internal, "the run ended without a finish"))
                })? {
                    Entry::Event(finish @ Event::Finish(_)) => return Ok(finish),
                    entry => self.take(entry),
                }
                room -= 1;
                next = (room > 0).then(|| unconstrained(entries.next()).now_or_never()).flatten();
            }
            if self.run.background || last_write.elapsed() > FOREGROUND_PERIOD {
                self.write().await?;
                last_write = Instant::now();
            }
        }
    }

    fn take(&mut self, entry: Entry) {
        match entry {
            Entry::Event(event) => {
                let is_settled =
                    matches!(event, Event::ToolOutput { .. }) && self.settled == self.unwritten.len();
                let event = Numbered { number: self.next_number(), at_ms: now_ms(), item: Ok(event) };
                if !self.run.background {
                    self.show([&event]);
                }
                self.unwritten.push(event);
                if self.run.background && !is_settled {
                    return;
                }
            }
            Entry::Checkpoint { state, stored } => {
                (self.checkpoint, self.deltas) = (Some((state, stored)), Vec::new())
            }
            Entry::Deltas(deltas) => self.deltas.extend(deltas),
        }
        self.settled = self.unwritten.len();
    }

    /// Writes what is settled. After a failure, a background run's unwritten events are gone, and nobody has seen them.
    async fn write(&mut self) -> Result<(), Error> {
        let (state, stored) = self.checkpoint.take().unzip();
        let deltas = Some(std::mem::take(&mut self.deltas)).filter(|it| !it.is_empty()).map(|it| json(&it));
        if state.is_none() && deltas.is_none() && self.settled == 0 {
            return Ok(());
        }
        let (needs, id, got_further) =
            (self.needs(state.is_some()), self.run.id.clone(), self.on_trial.is_some());
        let (bytes, add_events) = self.events_change(&self.unwritten[..self.settled]);
        let change = move |db: &_| {
            state.iter().try_for_each(|state| tables::add_checkpoint(db, &id, state))?;
            deltas.iter().try_for_each(|deltas| tables::add_part(db, &id, tables::DELTAS, deltas))?;
            got_further.then(|| tables::got_further(db, &id)).transpose()?;
            add_events(db)
        };
        let written = async {
            self.storage.make_room(bytes).await.map(|()| self.storage.journal.write(needs, change))?.await
        };
        if let Err(error) = written.await {
            self.unwritten.retain(|_| !self.run.background);
            self.settled = self.unwritten.len();
            return Err(error);
        }
        let events = Vec::from_iter(self.unwritten.drain(..std::mem::take(&mut self.settled)));
        (self.written, self.on_trial) = (self.written + events.len() as u64, None);
        self.live.bytes.fetch_add(bytes, Ordering::Relaxed);
        if self.run.background {
            self.show(&events);
        }
        let _ = stored.map(|stored| stored.send(()));
        Ok(())
    }

    async fn write_end(&self, last: &Numbered, (copies, chain_bytes): (u64, u64)) -> Result<(), Error> {
        let events = [self.unwritten.as_slice(), std::slice::from_ref(last)].concat();
        let mut run = Run { events: last.number, ..self.run.clone() };
        run.see(last.at_ms, &last.item);
        let (added, add_events) = self.events_change(&events);
        let bytes = self.live.bytes.load(Ordering::Relaxed) + added + copies;
        // A run that has got this far is worth more than the limit, which the next sweep restores.
        let _ = self.storage.make_room(added).await;
        let change = move |db: &_| add_events(db).and_then(|()| tables::end(db, &run, bytes, chain_bytes));
        self.storage.journal.write(self.needs(true), change).await
    }

    /// Their size, and what adds them to the journal.
    fn events_change(
        &self,
        events: &[Numbered],
    ) -> (u64, impl Fn(&rusqlite::Connection) -> rusqlite::Result<()> + use<>) {
        let call_id = |event: &Numbered| {
            if let Ok(Event::ToolStart(call)) = &event.item { Some(call.id.clone()) } else { None }
        };
        let calls: Vec<String> = events.iter().filter_map(call_id).collect();
        let (id, last, data) = (self.run.id.clone(), events.last().map(|event| event.number), json(&events));
        let bytes = last.map_or(0, |_| data.len() as u64);
        (bytes, move |db: &rusqlite::Connection| {
            calls.iter().try_for_each(|call| tables::add_call(db, &id, call))?;
            last.map_or(Ok(()), |last| tables::add_events(db, &id, last, &data))
        })
    }

    fn show<'e>(&self, events: impl IntoIterator<Item = &'e Numbered>) {
        self.live.log.send_modify(|log| {
            for event in events {
                log.run.see(event.at_ms, &event.item);
                log.events.push(event.clone());
            }
        });
    }

    fn next_number(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    /// A foreground run's writes are few, and its model's output waits behind them.
    fn needs(&self, hurry: bool) -> Needs {
        Needs { sync: self.run.background, hurry: hurry || !self.run.background }
    }
}
