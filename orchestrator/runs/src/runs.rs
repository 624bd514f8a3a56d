//! The stored runs' public face.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drover_agent::{APPROVAL_TIMEOUT, Entries};
use drover_chat::{Caller, Error, ErrorKind, Request};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::journal::{Needs, tables};
use crate::live::{self, Live, Subscription};
use crate::recorder::Recorder;
use crate::run::{Run, RunId, unknown};
use crate::storage::{Settings, Storage};

/// In one page.
pub const MAX_LISTED: usize = 10_000;
const SWEEP_PERIOD: Duration = Duration::from_secs(60);
/// What a run's rows take besides their JSON.
const ROW_BYTES: u64 = 1024;

/// Clones share everything.
#[derive(Clone)]
pub struct Runs {
    pub(crate) storage: Arc<Storage>,
    pub(crate) tasks: TaskTracker,
    parking: CancellationToken,
    has_journal: bool,
}

pub struct NewRun {
    pub run: Run,
    /// Whatever its API needs to show it again.
    pub context: String,
    request: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRequest<R> {
    pub request: R,
    /// The options do not store this themselves.
    pub thinking: Option<Value>,
}

impl NewRun {
    /// Only a background run has a `request`, from which it is resumed.
    pub fn new(run: Run, context: String, request: Option<&Request>) -> Self {
        let request = request.map(|request| {
            tables::json(&StoredRequest { request, thinking: request.options.thinking.clone() })
        });
        Self { run, context, request }
    }
}

impl Runs {
    /// Without a `folder`, nothing can be stored.
    pub fn new(folder: Option<PathBuf>, settings: Settings) -> Self {
        let (has_journal, (tasks, parking)) = (folder.is_some(), Default::default());
        Self { storage: Arc::new(Storage::new(folder, settings)), tasks, parking, has_journal }
    }

    pub fn apply(&self, settings: Settings) {
        *self.storage.settings.lock() = settings;
    }

    pub fn stores(&self) -> bool {
        self.has_journal && !self.storage.settings.lock().retention.is_zero()
    }

    /// How long a call of such a run waits for approval.
    pub fn patience(&self, background: bool) -> Duration {
        let retention = self.storage.settings.lock().retention;
        if background && !retention.is_zero() { retention } else { APPROVAL_TIMEOUT }
    }

    /// Stores the run and starts it. Dropping the result cancels a foreground run.
    pub async fn start(&self, new: NewRun, entries: Entries) -> Result<Subscription, Error> {
        // On a task, so that a client which leaves now cannot leave a stored run that nobody drives.
        let started = self.tasks.spawn(self.clone().store(new, entries).in_current_span());
        started.await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    pub async fn get(&self, caller: &Caller, id: &RunId) -> Result<Run, Error> {
        if let Some(live) = self.live(caller, id) {
            return Ok(live.run());
        }
        let (caller, id, expiry) = (caller.clone(), id.clone(), self.storage.expiry());
        self.read(move |db| tables::run(db, &caller, &id, expiry)).await?.ok_or_else(unknown)
    }

    /// The newest first, from the one before `after`.
    pub async fn list(&self, caller: &Caller, after: Option<RunId>, most: u32) -> Result<Vec<Run>, Error> {
        if let Some(after) = &after {
            self.get(caller, after).await?;
        }
        let (owner, expiry, live) = (caller.clone(), self.storage.expiry(), self.storage.live.lock().clone());
        let runs = self.read(move |db| tables::list(db, &owner, after.as_ref(), most, expiry)).await?;
        Ok(runs.into_iter().map(|run| live.get(&run.id).map_or(run, |live| live.run())).collect())
    }

    /// The run in which a server tool got the call with that id.
    pub async fn find_call(&self, caller: &Caller, call_id: &str) -> Result<RunId, Error> {
        let (caller, call_id) = (caller.clone(), call_id.to_owned());
        self.read(move |db| tables::run_of_call(db, &caller, &call_id))
            .await?
            .map(|run| run.id)
            .ok_or_else(unknown)
    }

    pub async fn context(&self, run: &Run) -> Result<String, Error> {
        let id = run.id.clone();
        self.read(move |db| tables::part(db, &id, tables::CONTEXT)).await?.ok_or_else(unknown)
    }

    /// Its events from the number `first` on, until it ends.
    pub async fn attach(&self, caller: &Caller, id: &RunId, first: u64) -> Result<Subscription, Error> {
        Ok(match self.live(caller, id) {
            Some(live) => live.follow(first.try_into().unwrap_or(usize::MAX)),
            None => live::replay(self.storage.journal.clone(), self.get(caller, id).await?, first),
        })
    }

    /// Returns once it has ended, however it did.
    pub async fn cancel(&self, caller: &Caller, id: &RunId) -> Result<Run, Error> {
        let Some(live) = self.live(caller, id) else { return self.get(caller, id).await };
        live.stop(cancelled("it was cancelled"));
        live.ended().await
    }

    /// Cancels it first, if need be.
    pub async fn delete(&self, caller: &Caller, id: &RunId) -> Result<(), Error> {
        self.storage.delete(vec![self.cancel(caller, id).await?]).await?;
        self.storage.live.lock().remove(id);
        Ok(())
    }

    pub fn stop_unless(&self, is_allowed: impl Fn(&Caller) -> bool) {
        for live in
            self.storage.live.lock().values().filter(|live| !is_allowed(&live.log.borrow().run.caller))
        {
            live.stop(revoked());
        }
    }

    /// Parks the background runs, and any that start later.
    pub fn park(&self) {
        self.parking.cancel();
        for live in self.storage.live.lock().values().filter(|live| live.log.borrow().run.background) {
            live.stop(Error::stopping());
        }
    }

    /// Ends the foreground runs too, and waits until all are written.
    pub async fn close(&self) {
        self.storage.live.lock().values().for_each(|live| live.stop(Error::stopping()));
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn store(
        self,
        NewRun { run, context, request }: NewRun,
        entries: Entries,
    ) -> Result<Subscription, Error> {
        let bytes = ROW_BYTES + context.len() as u64;
        let request_bytes = request.as_ref().map_or(0, |request| request.len() as u64);
        self.storage.make_room(bytes + request_bytes).await?;
        let (id, needs) = (run.id.clone(), Needs { sync: run.background, hurry: true });
        let live = self.add(Live::new(run.clone(), Vec::new(), bytes));
        let create = move |db: &_| {
            tables::create(db, &run)?;
            request.iter().try_for_each(|request| tables::add_part(db, &run.id, tables::REQUEST, request))?;
            tables::add_part(db, &run.id, tables::CONTEXT, &context)
        };
        self.storage
            .journal
            .write(needs, create)
            .await
            .inspect_err(|_| drop(self.storage.live.lock().remove(&id)))?;
        self.tasks.spawn(Recorder::new(self.storage.clone(), live.clone()).drive(entries).in_current_span());
        let connection = (!needs.sync).then(|| Connection(live.clone()));
        Ok(live
            .follow(0)
            .inspect(move |_| {
                let _held = &connection;
            })
            .boxed())
    }

    pub(crate) fn add(&self, live: Arc<Live>) -> Arc<Live> {
        let run = live.run();
        self.storage.live.lock().insert(run.id, live.clone());
        if run.background && self.parking.is_cancelled() {
            live.stop(Error::stopping());
        }
        live
    }

    pub(crate) async fn keep_sweeping(self) {
        let sweep = async {
            loop {
                if let Err(error) = self.storage.sweep().await {
                    tracing::warn!("cannot remove old runs: {}", error.message);
                }
                self.storage.remove_orphans().await;
                let retention = self.storage.settings.lock().retention;
                let period = if retention.is_zero() { SWEEP_PERIOD } else { retention.min(SWEEP_PERIOD) };
                tokio::time::sleep(period.max(Duration::from_secs(1))).await;
            }
        };
        self.parking.run_until_cancelled(sweep).await;
    }

    fn live(&self, caller: &Caller, id: &RunId) -> Option<Arc<Live>> {
        self.storage.live.lock().get(id).filter(|live| live.log.borrow().run.caller == *caller).cloned()
    }

    /// Without a journal there is nothing to find.
    async fn read<T: Default + Send + 'static>(
        &self,
        query: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        if self.has_journal { self.storage.journal.call(query).await } else { Ok(T::default()) }
    }
}

/// The one that a foreground run dies with.
struct Connection(Arc<Live>);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.stop(cancelled("its client left"));
    }
}

fn cancelled(why: &str) -> Error {
    Error::new(ErrorKind::Cancelled, format!("the run stopped, because {why}"))
}

pub(crate) fn revoked() -> Error {
    cancelled("its API key was revoked")
}
