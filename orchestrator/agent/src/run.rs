//! The loop: a turn, then its calls or a nudge, until there is an answer.

mod calls;

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use drover_chat::{
    Error, ErrorKind, Event, Finish, FinishReason, Message, NUDGE, Request, Role, ToolChoice, Usage,
};
use futures::StreamExt;

use crate::approvals::Approvals;
use crate::enabled_tools::EnabledTools;
use crate::nudge::Nudges;
use crate::output::Output;
use crate::repeats::Repeats;
use crate::reply::{self, Reply, Terms};
use crate::transcript::{self, Transcript};
use crate::{Delta, DeltaStream, Model, Turn};

pub const DEFAULT_MAX_TOOL_CALLS: u32 = 25;
pub const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(300);

/// Results are cut until a quarter of the room that the request left is free, or this many tokens.
const AMPLE_ROOM: u32 = 8192;

const ANSWER_NOW: &str = "No more tools can be called. Give your final answer now, from what you have.";
const NO_ANSWER: &str = "[The model gave no answer once its tools were withdrawn.]";

/// A request that has passed every check, with the model's defaults filled in.
pub(crate) struct Plan {
    pub(crate) request: Request,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) tools: EnabledTools,
}

pub(crate) struct Run<'a> {
    plan: Plan,
    approvals: &'a Approvals,
    output: Output,
    transcript: Transcript,
    stage: Stage,
    nudges: Nudges,
    repeats: Repeats,
    usage: Usage,
    calls_left: u32,
    call_ids: HashSet<String>,
    /// Turns asked for again because a call to the client's tools was unusable.
    retries: u32,
    /// Known once the model has accepted the first turn.
    first_prompt_tokens: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The request's `tool_choice` holds. Later it would force calls for ever.
    Opening,
    Working,
    /// Calls are over, but the tools stay in the prompt, which keeps it cached.
    Closing,
    /// That gave no answer, so the model is asked once more with the tools out of sight.
    Insisting,
}

/// Whether the response is over, and why.
type Step = ControlFlow<FinishReason>;

impl<'a> Run<'a> {
    pub(crate) fn new(mut plan: Plan, approvals: &'a Approvals, output: Output) -> Self {
        let messages = std::mem::take(&mut plan.request.messages);
        let no_budget = plan.request.options.max_tool_calls_per_message == Some(0) && !plan.tools.is_empty();
        Self {
            call_ids: messages.iter().flat_map(|m| &m.tool_calls).map(|call| call.id.clone()).collect(),
            transcript: Transcript::new(messages),
            calls_left: plan.max_calls(),
            stage: if no_budget { Stage::Closing } else { Stage::Opening },
            nudges: Nudges::default(),
            repeats: Repeats::default(),
            usage: Usage::default(),
            retries: 0,
            first_prompt_tokens: None,
            plan,
            approvals,
            output,
        }
    }

    pub(crate) async fn respond(mut self) -> Result<Finish, Error> {
        if self.plan.request.prompt_only {
            return self.read_prompt().await;
        }
        let reason = loop {
            if let Break(reason) = self.round().await? {
                break reason;
            }
            self.output.end_passage();
        };
        Ok(Finish { reason, usage: self.usage, messages: self.transcript.into_appended() })
    }

    /// Asks for one token, which every model allows, and discards it.
    async fn read_prompt(mut self) -> Result<Finish, Error> {
        self.plan.request.options.max_tokens = Some(1);
        let mut deltas = self.start_turn().await?;
        loop {
            if let Delta::End { usage, .. } = deltas.next().await.ok_or_else(reply::cut_short)?? {
                let usage = Usage { completion_tokens: 0, reasoning_tokens: 0, ..usage };
                return Ok(Finish { reason: FinishReason::Length, usage, messages: Vec::new() });
            }
        }
    }

    async fn round(&mut self) -> Result<Step, Error> {
        if self.tokens_left() == Some(0) {
            return Ok(Break(FinishReason::Length));
        }
        let deltas = match self.start_turn().await {
            Ok(deltas) => deltas,
            Err(error) => return self.make_room(error),
        };
        // A formatted answer must parse as a whole, so text that only leads up to a call is left out.
        let withhold_text = self.plan.request.response_format.is_some()
            && self.plan.tools.is_server_loop()
            && self.calls_left > 0;
        let (tools, used_ids) = (&self.plan.tools, &self.call_ids);
        let terms = Terms { tools, max_calls: self.calls_this_turn(), used_ids, withhold_text };
        let reply = Reply::read(deltas, terms, &mut self.output).await?;
        self.count(reply.usage);
        if reply.hosted_calls > 0 && self.calls_left > 0 {
            self.calls_left = self.calls_left.saturating_sub(reply.hosted_calls);
            self.stage = Stage::Working;
            self.nudges.acted();
        }
        Ok(if reply.attempts.is_empty() {
            self.after_words(reply).await
        } else {
            self.after_calls(reply).await
        })
    }

    /// Without server tools, a further turn is a retry or a nudge, and the client's context is the first turn's.
    fn count(&mut self, mut usage: Usage) {
        if self.usage.prompt_tokens > 0 && !self.plan.tools.is_server_loop() {
            (usage.retry_prompt_tokens, usage.prompt_tokens, usage.cached_tokens) =
                (usage.prompt_tokens, 0, 0);
        }
        self.usage += usage;
    }

    async fn start_turn(&mut self) -> Result<DeltaStream, Error> {
        let mut deltas = self.plan.model.turn(self.next_turn());
        let (prompt_tokens, context, nudge_by_default) = loop {
            match deltas.next().await.ok_or_else(reply::cut_short)?? {
                Delta::Started { prompt_tokens, context, nudge_by_default } => {
                    break (prompt_tokens, context, nudge_by_default);
                }
                // Nothing had been generated, so the client has nothing to make sense of.
                Delta::WorkerRestarted { .. } => {}
                _ => return Err(Error::new(ErrorKind::Internal, "the model's turn began without its start")),
            }
        };
        if let Some((given, context)) = self.first_prompt_tokens.zip(context) {
            let wanted = (context.saturating_sub(given) / 4)
                .min(AMPLE_ROOM)
                .min(self.tokens_left().unwrap_or(u32::MAX));
            if prompt_tokens.saturating_add(wanted) > context && self.transcript.can_shorten() {
                return Err(Error::context_overflow(prompt_tokens, context));
            }
        }
        if self.first_prompt_tokens.is_none() {
            self.first_prompt_tokens = Some(prompt_tokens);
            self.nudges = Nudges::new(self.plan.nudges(nudge_by_default));
            self.output.send(Event::Started { model: self.plan.model.name().into(), prompt_tokens }).await;
        }
        Ok(deltas)
    }

    fn next_turn(&self) -> Turn {
        let mut turn = self.plan.turn(self.transcript.messages().to_vec());
        turn.options.max_tokens = self.tokens_left();
        turn.max_calls = (self.calls_left > 0).then(|| self.calls_this_turn());
        turn.must_answer = matches!(self.stage, Stage::Closing | Stage::Insisting);
        match self.stage {
            Stage::Opening => {}
            Stage::Working => turn.tool_choice = ToolChoice::Auto,
            Stage::Closing => turn.tool_choice = ToolChoice::None,
            Stage::Insisting => {
                (turn.tools, turn.hosted_tools, turn.tool_choice) =
                    (Vec::new(), Vec::new(), ToolChoice::None);
                transcript::instruct(&mut turn.messages, ANSWER_NOW);
            }
        }
        turn
    }

    /// When the loop's own messages leave no room for an answer, cuts its results, or else ends at `length`.
    fn make_room(&mut self, error: Error) -> Result<Step, Error> {
        let (ErrorKind::ContextOverflow { prompt_tokens, limit }, Some(given)) =
            (error.kind, self.first_prompt_tokens)
        else {
            return Err(error);
        };
        // Leave a quarter of the free room for the answer. A provider may give no counts.
        let (room, added) = (limit.saturating_sub(given), prompt_tokens.saturating_sub(given));
        let share = if added == 0 { 0.5 } else { 0.75 * f64::from(room) / f64::from(added) };
        Ok(if self.transcript.shorten_results(share) { Continue(()) } else { Break(FinishReason::Length) })
    }

    /// A turn without calls is the answer, unless it stalls or is owed and empty.
    async fn after_words(&mut self, mut reply: Reply) -> Step {
        self.release(&mut reply).await;
        let reason = match reply.reason.clone() {
            FinishReason::ToolCalls => FinishReason::Stop,
            other => other,
        };
        let stopped = reason == FinishReason::Stop;
        let silent = stopped && reply.message.content.trim().is_empty();
        if self.stage == Stage::Closing && (silent || (stopped && reply.overran)) {
            // A small model can take any note for a cue to call again, so this try has none in its results.
            self.transcript.remove_notes();
            self.stage = Stage::Insisting;
            return Continue(());
        }
        if self.stage == Stage::Insisting && silent && self.plan.request.response_format.is_none() {
            reply.message.content = NO_ANSWER.into();
            self.output.send(Event::Text(NO_ANSWER.into())).await;
        }
        let can_act = stopped && self.calls_left > 0 && self.tokens_left() != Some(0);
        let nudge = if can_act { self.nudges.judge(reply.last_words()) } else { None };
        self.transcript.push(reply.message);
        let Some(attempt) = nudge else { return Break(reason) };
        self.output.send(Event::Nudge { attempt }).await;
        self.transcript.push(Message::new(Role::User, NUDGE));
        Continue(())
    }

    async fn release(&mut self, reply: &mut Reply) {
        for event in std::mem::take(&mut reply.withheld) {
            self.output.send(event).await;
        }
    }

    fn tokens_left(&self) -> Option<u32> {
        self.plan.request.options.max_tokens.map(|max| max.saturating_sub(self.usage.completion_tokens))
    }

    fn calls_this_turn(&self) -> u32 {
        match self.plan.request.options.parallel_tool_calls {
            Some(false) => self.calls_left.min(1),
            _ => self.calls_left,
        }
    }
}

impl Plan {
    /// The turn that the request itself asks for.
    pub(crate) fn turn(&self, messages: Vec<Message>) -> Turn {
        let request = &self.request;
        let forbidden = self.max_calls() == 0 && !self.tools.is_empty();
        Turn {
            request_id: request.id.clone(),
            messages,
            raw_prompt: request.raw_prompt.clone(),
            tools: self.tools.specs(),
            hosted_tools: self.tools.hosted.clone(),
            tool_choice: if forbidden { ToolChoice::None } else { request.tool_choice.clone() },
            must_answer: false,
            response_format: request.response_format.clone(),
            logprobs: request.logprobs,
            logit_bias: request.logit_bias.clone(),
            ignore_eos: request.ignore_eos,
            options: request.options.clone(),
            max_calls: None,
            caller: request.caller.clone(),
            session_id: request.session_id.clone(),
        }
    }

    pub(crate) fn max_calls(&self) -> u32 {
        if self.tools.is_empty() || self.request.tool_choice == ToolChoice::None {
            return 0;
        }
        self.request.options.max_tool_calls_per_message.unwrap_or(DEFAULT_MAX_TOOL_CALLS)
    }

    fn nudges(&self, by_default: bool) -> bool {
        let wanted = self.request.options.nudge_tool_calls;
        wanted.unwrap_or(by_default && self.tools.is_server_loop()) && self.request.response_format.is_none()
    }
}
