//! A run that has not ended, and following any run from one of its events.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use drover_chat::{Error, Event};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::journal::{Journal, tables};
use crate::run::{Run, RunId, unknown};

/// How many a subscriber copies at a time.
const BATCH: usize = 256;

/// An event, or the error that ended the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbered {
    /// From zero.
    pub number: u64,
    pub at_ms: u64,
    pub item: Result<Event, Error>,
}

/// Its own error says that the subscription has ended, and not the run.
pub type Subscription = BoxStream<'static, Result<Numbered, Error>>;

pub(crate) struct Live {
    pub log: watch::Sender<Log>,
    /// What it has added to the journal.
    pub bytes: AtomicU64,
    stop: CancellationToken,
    reason: OnceLock<Error>,
}

/// What clients may see.
pub(crate) struct Log {
    pub run: Run,
    pub events: Vec<Numbered>,
    pub is_parked: bool,
}

impl Live {
    pub fn new(run: Run, events: Vec<Numbered>, bytes: u64) -> Arc<Self> {
        let log = watch::Sender::new(Log { run, events, is_parked: false });
        Arc::new(Self { log, bytes: bytes.into(), stop: CancellationToken::new(), reason: OnceLock::new() })
    }

    pub fn run(&self) -> Run {
        self.log.borrow().run.clone()
    }

    /// The first reason counts.
    pub fn stop(&self, reason: Error) {
        let _ = self.reason.set(reason);
        self.stop.cancel();
    }

    pub async fn stopped(&self) -> Error {
        self.stop.cancelled().await;
        self.reason.get().cloned().unwrap_or_else(Error::stopping)
    }

    pub async fn ended(&self) -> Result<Run, Error> {
        let mut log = self.log.subscribe();
        let run = log.wait_for(|log| log.run.has_ended() || log.is_parked).await.map(|log| log.run.clone());
        run.ok().filter(Run::has_ended).ok_or_else(Error::stopping)
    }

    pub fn follow(&self, mut next: usize) -> Subscription {
        let mut log = self.log.subscribe();
        async_stream::try_stream! {
            loop {
                let (batch, run) = {
                    let has_news = |log: &Log| log.events.len() > next || log.run.has_ended() || log.is_parked;
                    let _ = log.wait_for(has_news).await;
                    let log = log.borrow();
                    let batch = Vec::from_iter(log.events.iter().skip(next).take(BATCH).cloned());
                    let run = batch.is_empty().then(|| log.run.clone());
                    (batch, run)
                };
                match run {
                    Some(run) if run.has_ended() => break,
                    Some(run) => Err(parked(&run.id))?,
                    None => next += batch.len(),
                }
                for event in batch {
                    yield event;
                }
            }
        }
        .boxed()
    }
}

/// Follows a run that is only in the journal.
pub(crate) fn replay(journal: Journal, run: Run, mut next: u64) -> Subscription {
    async_stream::try_stream! {
        while next < run.events {
            let id = run.id.clone();
            let batch = journal.call(move |db| tables::events(db, &id, next, BATCH)).await?;
            next = batch.last().ok_or_else(unknown)?.number + 1;
            for event in batch {
                yield event;
            }
        }
        if !run.has_ended() {
            Err(parked(&run.id))?;
        }
    }
    .boxed()
}

fn parked(id: &RunId) -> Error {
    let stopping = Error::stopping();
    Error { message: format!("{}, and {id} will go on when it is back", stopping.message), ..stopping }
        .hint(format!("follow it then with `drover attach {id}`, or at /v1/runs/{id}/events"))
}
