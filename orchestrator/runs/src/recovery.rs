//! Goes on with the runs that an earlier service left.
//!
//! A service that dies says nothing of which run killed it. So each run is charged with the death, and cleared once it
//! gets further. Runs that are charged twice start one at a time, and only then can the charges add up to giving up.

use std::sync::Arc;

use drover_agent::{Entries, Saved};
use drover_chat::{Caller, Error, ErrorKind, Request};
use futures::future::OptionFuture;
use tokio::sync::Mutex;
use tracing::Instrument;

use crate::journal::{Needs, tables};
use crate::live::Live;
use crate::recorder::Recorder;
use crate::run::Run;
use crate::runs::{Runs, StoredRequest, revoked};

const FRUITLESS_TO_ISOLATE: u32 = 2;
const FRUITLESS_TO_GIVE_UP: u32 = 5;
/// For a run that kills each service only after it has got further.
const DEATHS_TO_GIVE_UP: u32 = 100;

/// A background run as the journal has it.
pub struct Parked {
    pub request: Request,
    /// `None` if its model had yet to accept it.
    pub saved: Option<Saved>,
    /// Of the request.
    pub bytes: usize,
}

impl Runs {
    /// Call it once, before serving. `resume` gives a run's entries, which are polled when its turn has come.
    pub async fn recover(
        &self,
        is_allowed: impl Fn(&Caller) -> bool,
        resume: impl Fn(Parked) -> Result<Entries, Error>,
    ) {
        let unfinished = self.storage.journal.call(tables::unfinished).await.unwrap_or_else(|error| {
            tracing::warn!("no run can be resumed: {}", error.message);
            Vec::new()
        });
        let suspects = Arc::new(Mutex::new(()));
        for (run, fruitless, deaths) in unfinished {
            let span = tracing::error_span!("request", id = %run.id);
            let (live, parked) = self.load(run).await;
            let run = live.run();
            let entries = match parked {
                _ if !run.background => Err(Error::new(
                    ErrorKind::Unavailable,
                    "the service stopped before the response had ended",
                )),
                _ if !is_allowed(&run.caller) => Err(revoked()),
                _ if fruitless >= FRUITLESS_TO_GIVE_UP || deaths >= DEATHS_TO_GIVE_UP => {
                    Err(given_up(deaths))
                }
                parked => parked.and_then(|parked| span.in_scope(|| resume(parked))),
            };
            let (storage, suspects) = (self.storage.clone(), suspects.clone());
            // A run that waits for a person is doing nothing that could kill a service.
            let is_charged = run.approval_id.is_none();
            let task = async move {
                let recorder = Recorder::new(storage.clone(), live.clone());
                let entries = match entries {
                    Ok(entries) => entries,
                    Err(error) => {
                        tracing::warn!("a run cannot go on: {}", error.message);
                        return recorder.end(Err(error)).await;
                    }
                };
                let turn = OptionFuture::from(
                    (is_charged && fruitless >= FRUITLESS_TO_ISOLATE).then(|| suspects.lock_owned()),
                );
                let turn = tokio::select! {
                    turn = turn => turn,
                    reason = live.stopped() => return recorder.end(Err(reason)).await,
                };
                if is_charged {
                    let charge = move |db: &_| tables::count_death(db, &run.id);
                    let _ = storage.journal.write(Needs { sync: true, hurry: true }, charge).await;
                }
                recorder.on_trial(turn).drive(entries).await;
            };
            self.tasks.spawn(task.instrument(span));
        }
        tokio::spawn(self.clone().keep_sweeping());
    }

    async fn load(&self, mut run: Run) -> (Arc<Live>, Result<Parked, Error>) {
        let (id, journal) = (run.id.clone(), &self.storage.journal);
        let log = journal
            .call(move |db| Ok((tables::events(db, &id, 0, i32::MAX as usize)?, tables::bytes(db, &id)?)))
            .await;
        let id = run.id.clone();
        let parts = journal
            .call(move |db| Ok((tables::part(db, &id, tables::REQUEST)?, tables::saved(db, &id)?)))
            .await;
        let parked = log.as_ref().map_err(Clone::clone).and(parts).and_then(|(text, saved)| {
            let text = text.unwrap_or_default();
            let StoredRequest::<Request> { mut request, thinking } =
                serde_json::from_str(&text).map_err(|error| {
                    Error::new(ErrorKind::Internal, format!("this run's request cannot be read: {error}"))
                })?;
            request.options.thinking = thinking;
            Ok(Parked { request, saved, bytes: text.len() })
        });
        let (events, bytes) = log.unwrap_or_default();
        events.iter().for_each(|event| run.see(event.at_ms, &event.item));
        (self.add(Live::new(run, events, bytes)), parked)
    }
}

fn given_up(deaths: u32) -> Error {
    Error::new(
        ErrorKind::Internal,
        format!("the run was given up, because the service died {deaths} times while resuming it"),
    )
    .hint("the service's log, or the system's, may say why")
}
