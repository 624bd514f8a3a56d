//! Which calls wait for the client's approval, and the calls that are waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_chat::{Caller, Error, ErrorKind, Options};
use globset::{Glob, GlobSet};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::Tool;
use crate::plan::Plan;

/// No answer for this long denies the call, except in a background run.
pub const APPROVAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Default)]
pub(crate) struct Approvals {
    always: GlobSet,
    waiting: Arc<Mutex<HashMap<String, Waiting>>>,
}

struct Waiting {
    caller: Caller,
    deadline: Instant,
    answer: oneshot::Sender<Answer>,
}

pub(crate) struct Answer {
    pub(crate) approves: bool,
    /// Tells the client that its answer has been taken.
    pub(crate) receipt: oneshot::Sender<()>,
}

/// An open question. Dropping it withdraws the question.
pub(crate) struct Question {
    id: String,
    approvals: Approvals,
    deadline: Instant,
    answer: oneshot::Receiver<Answer>,
}

/// Lets a config be refused before anything has been built from it.
pub fn check_approval_rules(patterns: &[String]) -> Result<(), Error> {
    compile(patterns).map(drop)
}

fn compile(patterns: &[String]) -> Result<GlobSet, Error> {
    let globs = patterns.iter().map(|pattern| Glob::new(pattern)).collect::<Result<Vec<_>, _>>();
    globs.and_then(GlobSet::new).map_err(|error| {
        Error::invalid("tools.approve", format!("`[tools] approve`: {error}"))
            .hint("list tool names, or globs such as `mcp__*`")
    })
}

impl Approvals {
    /// Other rules, for the same waiting calls.
    pub(crate) fn with_rules(&self, patterns: &[String]) -> Result<Self, Error> {
        Ok(Self { always: compile(patterns)?, waiting: Arc::clone(&self.waiting) })
    }

    pub(crate) fn needed(&self, tool: &dyn Tool, options: &Options) -> bool {
        self.covers(&tool.spec().name, options) || options.confirm_changes == Some(true) && !tool.only_reads()
    }

    fn covers(&self, tool: &str, options: &Options) -> bool {
        options.confirm_tool_calls == Some(true) || self.always.is_match(tool)
    }

    /// Refuses a request with a tool whose approval could not be asked for.
    pub(crate) fn check(&self, plan: &Plan) -> Result<(), Error> {
        if plan.max_calls() == 0 {
            return Ok(());
        }
        let options = &plan.request.options;
        if let Some(name) = plan.tools.hosted.iter().find(|name| self.covers(name, options)) {
            let message =
                format!("`{name}` needs approval, but it runs at the provider, which cannot wait for one");
            return Err(Error::invalid("enabled_tools", message).hint("leave it out of `enabled_tools`"));
        }
        let needed = plan.tools.server().iter().find(|tool| self.needed(tool.as_ref(), options));
        match needed.map(|tool| &tool.spec().name) {
            Some(name) if !plan.request.sees_approvals && !plan.request.background => {
                let message = format!(
                    "`{name}` needs approval, but this request would not see the `approval_required` event"
                );
                Err(Error::invalid("stream", message).hint(
                    "set `stream: true` (and `stream_events: true` on /v1/messages and /v1/responses), \
                     or leave the tool out of `enabled_tools`",
                ))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn ask(&self, caller: &Caller, id: &str, patience: Duration) -> Question {
        let deadline = Instant::now() + patience;
        let (sender, answer) = oneshot::channel();
        self.waiting.lock().insert(id.into(), Waiting { caller: caller.clone(), deadline, answer: sender });
        Question { id: id.into(), approvals: self.clone(), deadline, answer }
    }

    pub(crate) fn answer(&self, caller: &Caller, id: &str, approves: bool) -> Result<Receipt, Error> {
        let mut waiting = self.waiting.lock();
        // Another caller learns nothing, not even that the id exists.
        let open =
            waiting.get(id).is_some_and(|call| call.caller == *caller && Instant::now() < call.deadline);
        let (receipt, taken) = oneshot::channel();
        if open
            && waiting.remove(id).is_some_and(|call| call.answer.send(Answer { approves, receipt }).is_ok())
        {
            return Ok(Receipt(taken));
        }
        Err(Error::new(ErrorKind::NotFound, "no call is waiting for this approval")
            .hint("answer once, in time, with the API key that made the request"))
    }
}

/// For an answer that a run has been handed.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<()>);

impl Receipt {
    /// Waits until the run has taken the answer, and if it is a background run, has stored it.
    pub async fn taken(self) -> Result<(), Error> {
        let stopped = |_| Error::new(ErrorKind::Unavailable, "the run stopped before it took the answer");
        self.0.await.map_err(stopped).map_err(|error| error.hint("if it is a background run, answer again"))
    }
}

impl Question {
    /// `None` when the time ran out.
    pub(crate) async fn answer(mut self) -> Option<Answer> {
        timeout_at(self.deadline, &mut self.answer).await.ok()?.ok()
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.approvals.waiting.lock().remove(&self.id);
    }
}
