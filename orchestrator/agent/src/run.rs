//! The loop: a turn, then its calls or a nudge, until there is an answer.

mod calls;
mod resume;
mod state;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use drover_chat::{
    Error, ErrorKind, Event, Finish, FinishReason, Message, NUDGE, Role, Timings, ToolChoice, Usage,
};
use futures::StreamExt;
use tokio::time::Instant;

pub use self::resume::{Resumption, Saved};
use self::state::Stage;
pub(crate) use self::state::State;
use crate::approvals::{Approvals, Question};
use crate::nudge::Nudges;
use crate::output::Output;
use crate::plan::Plan;
use crate::reply::{self, Reply, Terms};
use crate::{Delta, DeltaStream, Turn, transcript};

pub const DEFAULT_TOOL_TIMEOUT: Duration = Duration::from_secs(300);

/// Results are cut until a quarter of the room that the request left is free, or this many tokens.
const AMPLE_ROOM: u32 = 8192;

const ANSWER_NOW: &str = "No more tools can be called. Give your final answer now, from what you have.";
const NO_ANSWER: &str = "[The model gave no answer once its tools were withdrawn.]";

pub(crate) struct Run {
    pub(crate) plan: Plan,
    pub(crate) approvals: Approvals,
    /// How long a call waits for approval.
    pub(crate) patience: Duration,
    pub(crate) output: Output,
    pub(crate) state: State,
    /// What an earlier service left: the start of a turn, or a question that is still open.
    pub(crate) recorded: Vec<Delta>,
    pub(crate) question: Option<Question>,
}

/// Whether the response is over, and why.
type Step = ControlFlow<FinishReason>;

impl Run {
    pub(crate) async fn respond(mut self) -> Result<Finish, Error> {
        if self.plan.request.prompt_only {
            return self.read_prompt().await;
        }
        self.output.spacing = self.state.spacing.clone();
        let reason = loop {
            let step = if self.state.calls.is_some() { self.next_call().await } else { self.round().await? };
            if let Break(reason) = step {
                break reason;
            }
        };
        let State { usage, timings, transcript, .. } = self.state;
        Ok(Finish { reason, usage, timings, messages: transcript.into_messages() })
    }

    /// Asks for one token, which every model allows, and discards it.
    async fn read_prompt(mut self) -> Result<Finish, Error> {
        self.plan.request.options.max_tokens = Some(1);
        let (mut deltas, mut timings) = (self.start_turn().await?, Timings::default());
        loop {
            match deltas.next().await.ok_or_else(reply::cut_short)?? {
                Delta::Timings(measured) => timings = measured,
                Delta::End { usage, .. } => {
                    let usage = Usage { completion_tokens: 0, reasoning_tokens: 0, ..usage };
                    return Ok(Finish { reason: FinishReason::Length, usage, timings, messages: Vec::new() });
                }
                _ => {}
            }
        }
    }

    async fn round(&mut self) -> Result<Step, Error> {
        if self.tokens_left() == Some(0) {
            return Ok(Break(FinishReason::Length));
        }
        let is_resumed = !self.recorded.is_empty();
        if !is_resumed && self.state.first_prompt_tokens.is_some() {
            self.checkpoint().await;
        }
        let asked = Instant::now();
        let is_cut_short = is_resumed && !self.plan.model.resumes_turns();
        let deltas = match is_cut_short {
            true => resume::end_of_turn(),
            false => match self.start_turn().await {
                Ok(deltas) => deltas,
                Err(error) => return self.make_room(error),
            },
        };
        // A formatted answer must parse as a whole, so text that only leads up to a call is left out.
        let withhold_text = self.plan.request.response_format.is_some()
            && self.plan.tools.is_server_loop()
            && self.state.calls_left > 0;
        let (tools, used_ids) = (&self.plan.tools, &self.state.call_ids);
        let terms = Terms {
            tools,
            max_calls: self.calls_this_turn(),
            used_ids,
            withhold_text,
            recording: self.recording(),
        };
        let reply = Reply::read(std::mem::take(&mut self.recorded), deltas, terms, &mut self.output).await?;
        self.count(reply.usage);
        self.state.timings += reply.timings(asked);
        if reply.hosted_calls > 0 && self.state.calls_left > 0 {
            self.state.calls_left = self.state.calls_left.saturating_sub(reply.hosted_calls);
            self.state.stage = Stage::Working;
            self.state.nudges.acted();
        }
        if !reply.attempts.is_empty() {
            return Ok(self.after_calls(reply).await);
        }
        if is_cut_short {
            return Ok(self.after_cut(reply));
        }
        let step = self.after_words(reply).await;
        self.output.end_passage();
        Ok(step)
    }

    /// Without server tools, a further turn is a retry or a nudge, and the client's context is the first turn's.
    fn count(&mut self, mut usage: Usage) {
        if self.state.usage.prompt_tokens > 0 && !self.plan.tools.is_server_loop() {
            (usage.retry_prompt_tokens, usage.prompt_tokens, usage.cached_tokens) =
                (usage.prompt_tokens, 0, 0);
        }
        self.state.usage += usage;
    }

    async fn start_turn(&mut self) -> Result<DeltaStream, Error> {
        let mut deltas = self.ask_model().await;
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
        if let Some((given, context)) =
            self.state.first_prompt_tokens.zip(context).filter(|_| self.recorded.is_empty())
        {
            let wanted = (context.saturating_sub(given) / 4)
                .min(AMPLE_ROOM)
                .min(self.tokens_left().unwrap_or(u32::MAX));
            if prompt_tokens.saturating_add(wanted) > context && self.state.transcript.can_shorten() {
                return Err(Error::context_overflow(prompt_tokens, context));
            }
        }
        if self.state.first_prompt_tokens.is_none() {
            self.state.first_prompt_tokens = Some(prompt_tokens);
            self.state.nudges = Nudges::new(self.plan.nudges(nudge_by_default));
            self.output.send(Event::Started { model: self.plan.model.name().into(), prompt_tokens }).await;
            self.checkpoint().await;
        }
        Ok(deltas)
    }

    fn next_turn(&self) -> Turn {
        let mut turn = self.plan.turn(self.state.transcript.messages());
        turn.progress = self.progress();
        turn.options.max_tokens = self.tokens_left();
        turn.max_calls = (self.state.calls_left > 0).then(|| self.calls_this_turn());
        turn.must_answer = matches!(self.state.stage, Stage::Closing | Stage::Insisting);
        match self.state.stage {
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
            (error.kind, self.state.first_prompt_tokens)
        else {
            return Err(error);
        };
        // Leave a quarter of the free room for the answer. A provider may give no counts.
        let (room, added) = (limit.saturating_sub(given), prompt_tokens.saturating_sub(given));
        let share = if added == 0 { 0.5 } else { 0.75 * f64::from(room) / f64::from(added) };
        Ok(if self.state.transcript.shorten_results(share) {
            Continue(())
        } else {
            Break(FinishReason::Length)
        })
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
        if self.state.stage == Stage::Closing && (silent || (stopped && reply.overran)) {
            // A small model can take any note for a cue to call again, so this try has none in its results.
            self.state.transcript.remove_notes();
            self.state.stage = Stage::Insisting;
            return Continue(());
        }
        if self.state.stage == Stage::Insisting && silent && self.plan.request.response_format.is_none() {
            reply.message.content = NO_ANSWER.into();
            self.output.send(Event::Text(NO_ANSWER.into())).await;
        }
        let can_act = stopped && self.state.calls_left > 0 && self.tokens_left() != Some(0);
        let nudge = if can_act { self.state.nudges.judge(reply.last_words()) } else { None };
        self.state.transcript.push(reply.message);
        let Some(attempt) = nudge else { return Break(reason) };
        self.output.send(Event::Nudge { attempt }).await;
        self.state.transcript.push(Message::new(Role::User, NUDGE));
        Continue(())
    }

    async fn release(&mut self, reply: &mut Reply) {
        for event in std::mem::take(&mut reply.withheld) {
            self.output.send(event).await;
        }
    }

    fn tokens_left(&self) -> Option<u32> {
        self.plan.request.options.max_tokens.map(|max| max.saturating_sub(self.state.usage.completion_tokens))
    }

    fn calls_this_turn(&self) -> u32 {
        match self.plan.request.options.parallel_tool_calls {
            Some(false) => self.state.calls_left.min(1),
            _ => self.state.calls_left,
        }
    }
}
