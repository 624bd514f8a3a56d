//! What the loop does with a turn's calls.

use std::ops::ControlFlow::{Break, Continue};
use std::time::{Duration, SystemTime};

use drover_chat::{Arguments, Event, FileCard, FinishReason, Message, ToolCall};
use futures::future::OptionFuture;
use tokio::sync::oneshot::Sender;

use super::state::{Calls, Phase, Stage};
use super::{ANSWER_NOW, DEFAULT_TOOL_TIMEOUT, Run, Step};
use crate::approvals::Question;
use crate::execute::execute;
use crate::repeats::Repetition;
use crate::reply::{Attempt, Reply, legal_name};
use crate::{Tool, ToolResult};

/// How often a model may try again when the request has only the client's tools.
const MAX_RETRIES: u32 = 2;

const DENIED: &str = "The user denied this call.";
const UNANSWERED: &str = "The user did not approve this call in time, so it was denied.";
const SKIPPED: &str = "Error: not run, because the calls before it kept repeating.";
const CUT_SHORT: &str = "Error: this call was cut short, because the server stopped while it ran. It may have had \
                         some or all of its effect, so check before you repeat it.";
const REPEATED: &str =
    "You have already made this call and got the same result. Do something else, or give your final answer.";

impl Run {
    pub(super) async fn after_calls(&mut self, mut reply: Reply) -> Step {
        self.state.nudges.acted();
        let cut = matches!(reply.reason, FinishReason::Length | FinishReason::Refusal);
        let mut attempts = std::mem::take(&mut reply.attempts);
        if cut {
            // The model could not read a result, so nothing runs. The client still gets its complete calls.
            attempts.retain(|attempt| self.is_for_client(attempt));
        }
        attempts.iter_mut().for_each(|attempt| self.tidy(&mut attempt.call));
        self.state.calls_left = self.state.calls_left.saturating_sub(attempts.len() as u32);

        let server_loop = self.plan.tools.is_server_loop();
        if !server_loop && !cut && !attempts.iter().any(|attempt| self.is_for_client(attempt)) {
            if !self.may_retry() {
                return self.hand_over(reply, attempts).await;
            }
            self.state.retries += 1;
        }
        if cut {
            self.release(&mut reply).await;
        }
        reply.message.tool_calls = attempts.iter().map(|attempt| attempt.call.clone()).collect();
        self.state.transcript.push(reply.message);

        let (theirs, ours): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|a| self.is_for_client(a));
        let called =
            self.plan.tools.server_names().filter(|name| ours.iter().any(|it| it.call.name == *name));
        self.state.used_tools.extend(called.map(String::from));
        self.state.calls = Some(Calls {
            ending: if cut { Some(reply.reason) } else { theirs.first().map(|_| FinishReason::ToolCalls) },
            theirs: theirs
                .into_iter()
                .filter(|attempt| !attempt.is_sent)
                .map(|attempt| attempt.call)
                .collect(),
            ours: ours.into(),
            ..Calls::default()
        });
        Continue(())
    }

    /// Gives one call its result, or ends the round if all have theirs.
    pub(super) async fn next_call(&mut self) -> Step {
        let Some(attempt) = self.calls().ours.front().cloned() else { return self.end_calls().await };
        let (call, mut receipt) = (&attempt.call, None);
        if self.calls().is_stuck {
            self.state.transcript.push(Message::tool_result(&call.id, SKIPPED, true));
        } else {
            let (ToolResult { text, images, is_error }, files) =
                self.answer_call(&attempt, &mut receipt).await;
            let repetition = self.state.repeats.record(call, (&text, &images));
            self.state.transcript.push(Message { images, ..Message::tool_result(&call.id, &text, is_error) });
            self.report(Event::ToolEnd { tool_call_id: call.id.clone(), result: text, is_error, files })
                .await;
            match repetition {
                Repetition::Moving => {}
                Repetition::Repeating => self.state.transcript.annotate(REPEATED),
                Repetition::Stuck => self.calls().is_stuck = true,
            }
        }
        self.calls().ours.pop_front();
        self.enter(Phase::Next, receipt).await;
        Continue(())
    }

    async fn end_calls(&mut self) -> Step {
        let Calls { theirs, ending, is_stuck, .. } = self.state.calls.take().unwrap_or_default();
        for call in theirs {
            self.output.send(Event::ToolCall(call)).await;
        }
        if let Some(reason) = ending {
            return Break(reason);
        }
        let server_loop = self.plan.tools.is_server_loop();
        if server_loop && (is_stuck || self.state.calls_left == 0) {
            (self.state.stage, self.state.calls_left) = (Stage::Closing, 0);
            self.state.transcript.annotate(ANSWER_NOW);
        } else if server_loop {
            self.state.stage = Stage::Working;
        }
        self.output.end_passage();
        Continue(())
    }

    /// Leaves a `receipt` for an approval's answer that is not stored yet.
    async fn answer_call(
        &mut self,
        attempt: &Attempt,
        receipt: &mut Option<Sender<()>>,
    ) -> (ToolResult, Vec<FileCard>) {
        if let Phase::Running = self.calls().phase {
            return (ToolResult::error(CUT_SHORT), Vec::new());
        }
        let call = &attempt.call;
        let mut tool =
            attempt.broken.as_ref().map_or_else(|| self.plan.tools.resolve(call), |it| Err(it.explain()));
        if let Ok(found) = &tool
            && let Some(denial) = self.seek_approval(found.as_ref(), call, receipt).await
        {
            self.state.nudges.stop();
            tool = Err(denial.into());
        }
        self.report(Event::ToolStart(call.clone())).await;
        let tool = match tool {
            Ok(tool) => tool,
            Err(refusal) => return (ToolResult::error(refusal), Vec::new()),
        };
        let watch = self.plan.tools.watch.clone().filter(|_| !tool.only_reads());
        OptionFuture::from(watch.as_ref().map(|watch| watch.before_call())).await;
        self.enter(Phase::Running, receipt.take()).await;
        // The range was checked with the request.
        let limit =
            self.plan.request.options.tool_call_timeout.and_then(|s| Duration::try_from_secs_f64(s).ok());
        let result = execute(tool, call, limit.unwrap_or(DEFAULT_TOOL_TIMEOUT), &mut self.output).await;
        (result, OptionFuture::from(watch.as_ref().map(|watch| watch.after_call())).await.unwrap_or_default())
    }

    /// What to tell the model when the call may not run.
    async fn seek_approval(
        &mut self,
        tool: &dyn Tool,
        call: &ToolCall,
        receipt: &mut Option<Sender<()>>,
    ) -> Option<&'static str> {
        let question = match self.question.take() {
            Some(open) => open,
            None if self.approvals.needed(tool, &self.plan.request.options) => self.ask(tool, call).await,
            None => return None,
        };
        let Some(answer) = question.answer().await else { return Some(UNANSWERED) };
        if self.plan.request.background {
            *receipt = Some(answer.receipt);
        } else {
            let _ = answer.receipt.send(());
        }
        (!answer.approves).then_some(DENIED)
    }

    async fn ask(&mut self, tool: &dyn Tool, call: &ToolCall) -> Question {
        let approval_id = format!("approval_{}", uuid::Uuid::new_v4().simple());
        let question = self.approvals.ask(&self.plan.request.caller, &approval_id, self.patience);
        let event = Event::ApprovalRequired {
            tool_call_id: call.id.clone(),
            approval_id: approval_id.clone(),
            tool_name: call.name.clone(),
            arguments: call.arguments.clone(),
            preview: tool.preview(call.arguments.clone()).await,
        };
        self.output.send(event).await;
        self.enter(Phase::Asking { approval_id, until: SystemTime::now() + self.patience }, None).await;
        question
    }

    async fn enter(&mut self, phase: Phase, receipt: Option<Sender<()>>) {
        self.calls().phase = phase;
        self.checkpoint().await;
        let _ = receipt.map(|receipt| receipt.send(()));
    }

    fn calls(&mut self) -> &mut Calls {
        self.state.calls.get_or_insert_default()
    }

    /// A client that asked for no server tools expects none of their events.
    async fn report(&mut self, event: Event) {
        if self.plan.tools.is_server_loop() {
            self.output.send(event).await;
        }
    }

    fn may_retry(&self) -> bool {
        let heals = self.plan.request.options.auto_heal_tool_calls != Some(false);
        heals && self.state.retries < MAX_RETRIES && self.state.calls_left > 0
    }

    /// Gives the client what the model wrote: an unknown tool as a call, an unreadable one as text.
    async fn hand_over(&mut self, Reply { mut message, .. }: Reply, attempts: Vec<Attempt>) -> Step {
        for Attempt { call, broken, .. } in attempts {
            if let Some(broken) = broken {
                message.content.push_str(&broken.raw);
                self.output.end_passage();
                self.output.send(Event::Text(broken.raw)).await;
            } else {
                message.tool_calls.push(call.clone());
                self.output.send(Event::ToolCall(call)).await;
            }
        }
        let reason = if message.tool_calls.is_empty() { FinishReason::Stop } else { FinishReason::ToolCalls };
        self.state.transcript.push(message);
        Break(reason)
    }

    fn is_for_client(&self, attempt: &Attempt) -> bool {
        attempt.broken.is_none() && self.plan.tools.is_client(&attempt.call.name)
    }

    /// Some servers give no ids, or number each turn's calls from zero.
    fn tidy(&mut self, call: &mut ToolCall) {
        if call.id.is_empty() || !self.state.call_ids.insert(call.id.clone()) {
            call.id = ToolCall::new("", Arguments::new()).id;
        }
        let tools = &self.plan.tools;
        if !tools.is_client(&call.name) && !tools.server_names().any(|name| name == call.name) {
            call.name = legal_name(&call.name);
        }
    }
}
