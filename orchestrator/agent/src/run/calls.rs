//! What the loop does with a turn's calls.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use drover_chat::{Arguments, Event, FinishReason, Message, ToolCall};

use super::{ANSWER_NOW, DEFAULT_TOOL_TIMEOUT, Run, Stage, Step};
use crate::execute::execute;
use crate::repeats::Progress;
use crate::reply::{Attempt, Reply, legal_name};
use crate::{Tool, ToolResult};

/// How often a model may try again when the request has only the client's tools.
const MAX_RETRIES: u32 = 2;

const DENIED: &str = "The user denied this call.";
const UNANSWERED: &str = "The user did not approve this call in time, so it was denied.";
const SKIPPED: &str = "Error: not run, because the calls before it kept repeating.";
const REPEATED: &str =
    "You have already made this call and got the same result. Do something else, or give your final answer.";

impl Run<'_> {
    pub(super) async fn after_calls(&mut self, mut reply: Reply) -> Step {
        self.nudges.acted();
        let cut = matches!(reply.reason, FinishReason::Length | FinishReason::Refusal);
        let mut attempts = std::mem::take(&mut reply.attempts);
        if cut {
            // The model could not read a result, so nothing runs. The client still gets its complete calls.
            attempts.retain(|attempt| self.is_for_client(attempt));
        }
        attempts.iter_mut().for_each(|attempt| self.tidy(&mut attempt.call));
        self.calls_left = self.calls_left.saturating_sub(attempts.len() as u32);

        let server_loop = self.plan.tools.is_server_loop();
        if !server_loop && !cut && !attempts.iter().any(|attempt| self.is_for_client(attempt)) {
            if !self.may_retry() {
                return self.hand_over(reply, attempts).await;
            }
            self.retries += 1;
        }
        if cut {
            self.release(&mut reply).await;
        }
        reply.message.tool_calls = attempts.iter().map(|attempt| attempt.call.clone()).collect();
        self.transcript.push(reply.message);

        let (theirs, ours): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|a| self.is_for_client(a));
        let stuck = self.answer_calls(ours).await;
        if cut || !theirs.is_empty() {
            for attempt in theirs.into_iter().filter(|attempt| !attempt.is_sent) {
                self.output.send(Event::ToolCall(attempt.call)).await;
            }
            return Break(if cut { reply.reason } else { FinishReason::ToolCalls });
        }
        if server_loop && (stuck || self.calls_left == 0) {
            (self.stage, self.calls_left) = (Stage::Closing, 0);
            self.transcript.annotate(ANSWER_NOW);
        } else if server_loop {
            self.stage = Stage::Working;
        }
        Continue(())
    }

    /// Gives each call a result, one after another, since a later one may depend on an earlier one's effect.
    ///
    /// Returns whether the model is stuck.
    async fn answer_calls(&mut self, attempts: Vec<Attempt>) -> bool {
        let mut stuck = false;
        for attempt in attempts {
            let call = &attempt.call;
            if stuck {
                self.transcript.push(Message::tool_result(&call.id, SKIPPED, true));
                continue;
            }
            let ToolResult { text, images, is_error } = self.answer_call(&attempt).await;
            let progress = self.repeats.record(call, (&text, &images));
            self.transcript.push(Message { images, ..Message::tool_result(&call.id, &text, is_error) });
            self.report(Event::ToolEnd { tool_call_id: call.id.clone(), result: text, is_error }).await;
            match progress {
                Progress::Moving => {}
                Progress::Repeating => self.transcript.annotate(REPEATED),
                Progress::Stuck => stuck = true,
            }
        }
        stuck
    }

    async fn answer_call(&mut self, Attempt { call, broken, .. }: &Attempt) -> ToolResult {
        let mut tool = match broken {
            Some(broken) => Err(broken.explain()),
            None => self.plan.tools.resolve(call),
        };
        if let Ok(found) = &tool
            && let Some(denial) = self.seek_approval(found.as_ref(), call).await
        {
            self.nudges.stop();
            tool = Err(denial.into());
        }
        self.report(Event::ToolStart(call.clone())).await;
        // The range was checked with the request.
        let limit =
            self.plan.request.options.tool_call_timeout.and_then(|s| Duration::try_from_secs_f64(s).ok());
        match tool {
            Ok(tool) => execute(tool, call, limit.unwrap_or(DEFAULT_TOOL_TIMEOUT), &mut self.output).await,
            Err(refusal) => ToolResult::error(refusal),
        }
    }

    /// What to tell the model when the call may not run.
    async fn seek_approval(&mut self, tool: &dyn Tool, call: &ToolCall) -> Option<&'static str> {
        if !self.approvals.needed(tool, &self.plan.request.options) {
            return None;
        }
        let question = self.approvals.ask(&self.plan.request.caller);
        let event = Event::ApprovalRequired {
            tool_call_id: call.id.clone(),
            approval_id: question.id.clone(),
            tool_name: call.name.clone(),
            arguments: call.arguments.clone(),
            preview: tool.preview(call.arguments.clone()).await,
        };
        self.output.send(event).await;
        match question.answer().await {
            Some(true) => None,
            Some(false) => Some(DENIED),
            None => Some(UNANSWERED),
        }
    }

    /// A client that asked for no server tools expects none of their events.
    async fn report(&mut self, event: Event) {
        if self.plan.tools.is_server_loop() {
            self.output.send(event).await;
        }
    }

    fn may_retry(&self) -> bool {
        let heals = self.plan.request.options.auto_heal_tool_calls != Some(false);
        heals && self.retries < MAX_RETRIES && self.calls_left > 0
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
        self.transcript.push(message);
        Break(reason)
    }

    fn is_for_client(&self, attempt: &Attempt) -> bool {
        attempt.broken.is_none() && self.plan.tools.is_client(&attempt.call.name)
    }

    /// Some servers give no ids, or number each turn's calls from zero.
    fn tidy(&mut self, call: &mut ToolCall) {
        if call.id.is_empty() || !self.call_ids.insert(call.id.clone()) {
            call.id = ToolCall::new("", Arguments::new()).id;
        }
        let tools = &self.plan.tools;
        if !tools.is_client(&call.name) && !tools.server_names().any(|name| name == call.name) {
            call.name = legal_name(&call.name);
        }
    }
}
