//! What lets a background run outlive the service: its checkpoints, and going on from one.

use std::ops::ControlFlow::Continue;
use std::time::{Duration, SystemTime};

use drover_chat::{Caller, Error, ErrorKind, FinishReason, Message, Role, Usage};
use futures::channel::oneshot;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::state::{Phase, State};
use super::{Run, Step};
use crate::approvals::{Approvals, Question};
use crate::output::Entry;
use crate::plan::Plan;
use crate::reply::{Recording, Reply};
use crate::{Delta, DeltaStream, Progress};

/// How long a background run keeps asking a model whose queue is full.
const OVERLOAD_PATIENCE: Duration = Duration::from_secs(3600);

const GO_ON: &str = "Your answer was cut off. Go on from exactly where it stopped, and repeat nothing.";

/// A run's last [`Entry::Checkpoint`], and the [`Entry::Deltas`] since.
#[derive(Debug, Default)]
pub struct Saved {
    pub state: String,
    pub deltas: Vec<Delta>,
}

/// A run that is about to go on. Its open approval can be answered already.
pub struct Resumption {
    pub(crate) state: State,
    pub(crate) recorded: Vec<Delta>,
    pub(crate) question: Option<Question>,
}

impl Resumption {
    pub(crate) fn new(saved: Saved, caller: &Caller, approvals: &Approvals) -> Result<Self, Error> {
        let state: State = serde_json::from_str(&saved.state).map_err(|error| {
            Error::new(ErrorKind::Internal, format!("this run's checkpoint cannot be read: {error}"))
        })?;
        let question = match state.calls.as_ref().map(|calls| &calls.phase) {
            Some(Phase::Asking { approval_id, until }) => Some(approvals.ask(
                caller,
                approval_id,
                until.duration_since(SystemTime::now()).unwrap_or_default(),
            )),
            _ => None,
        };
        Ok(Self { state, recorded: saved.deltas, question })
    }

    /// Tools that the run never called may come and go.
    pub(crate) fn check(&self, plan: &Plan) -> Result<(), Error> {
        let is_gone = |name: &&String| !plan.tools.server_names().any(|known| known == *name);
        match self.state.used_tools.iter().find(is_gone) {
            Some(name) => {
                Err(Error::new(ErrorKind::NotFound, format!("the tool `{name}` is no longer on offer"))
                    .hint("`drover tools` shows why"))
            }
            None => Ok(()),
        }
    }
}

impl Run {
    /// Returns once the state is safely stored.
    pub(super) async fn checkpoint(&mut self) {
        if !self.plan.request.background {
            return;
        }
        self.state.spacing = self.output.spacing.clone();
        let (state, (stored, is_stored)) = (serde_json::json!(self.state).to_string(), oneshot::channel());
        self.output.give(Entry::Checkpoint { state, stored }).await;
        if is_stored.await.is_err() {
            // The journal has failed, and is about to drop this run. No tool may start meanwhile.
            std::future::pending().await
        }
    }

    pub(super) fn recording(&self) -> Recording {
        match (self.plan.request.background, self.plan.model.resumes_turns()) {
            (false, _) => Recording::Never,
            (true, true) => Recording::AtProgress,
            (true, false) => Recording::AtOnce,
        }
    }

    pub(super) fn progress(&self) -> Option<Vec<Progress>> {
        let progress = |delta: &Delta| if let Delta::Progress(it) = delta { Some(it.clone()) } else { None };
        self.plan.request.background.then(|| self.recorded.iter().filter_map(progress).collect())
    }

    /// A background run has no client that would try again after a 429, so it does that itself.
    pub(super) async fn ask_model(&mut self) -> DeltaStream {
        let (deadline, mut pause) = (Instant::now() + OVERLOAD_PATIENCE, 1);
        loop {
            let mut deltas = self.plan.model.turn(self.next_turn());
            if !self.plan.request.background {
                return deltas;
            }
            match deltas.next().await {
                Some(Err(error)) if error.kind == ErrorKind::Overloaded && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_secs(
                        error.retry_after.unwrap_or(pause).clamp(1, 300).into(),
                    ))
                    .await;
                    pause = (pause * 2).min(30);
                }
                first => return stream::iter(first).chain(deltas).boxed(),
            }
        }
    }

    /// A provider cannot go on from a token, so it is shown what it had written and asked for the rest.
    pub(super) fn after_cut(&mut self, mut reply: Reply) -> Step {
        if reply.withheld.is_empty() && !reply.message.content.trim().is_empty() {
            self.state.transcript.push(std::mem::take(&mut reply.message));
            self.state.transcript.push(Message::new(Role::User, GO_ON));
        } else {
            self.output.end_passage();
        }
        Continue(())
    }
}

/// Ends a provider's turn where the journal's record of it ends.
pub(super) fn end_of_turn() -> DeltaStream {
    let restarted = Delta::WorkerRestarted { reason: "the service stopped".into() };
    stream::iter(
        [restarted, Delta::End { reason: FinishReason::Stop, usage: Usage::default(), opaque: None }].map(Ok),
    )
    .boxed()
}
