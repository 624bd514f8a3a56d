//! Reads one turn of the model, passing on what can stream and keeping the calls for the loop.

use std::collections::HashSet;

use drover_chat::{
    Arguments, Error, ErrorKind, Event, FinishReason, Message, Role, Timings, ToolCall, Usage,
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::enabled_tools::EnabledTools;
use crate::output::{Entry, Output};
use crate::streamed::Streamed;
use crate::{Delta, DeltaStream, text};

const MAX_NAME_CHARS: usize = 64;
const MAX_QUOTED_BYTES: usize = 1000;
const MAX_HOSTED_RESULT_BYTES: usize = 64 << 10;

pub(crate) struct Reply {
    /// Without its calls, which the loop has yet to accept.
    pub(crate) message: Message,
    pub(crate) attempts: Vec<Attempt>,
    /// Whether it made more calls than the turn allowed.
    pub(crate) overran: bool,
    pub(crate) hosted_calls: u32,
    /// Text that was kept from the client, with its log probabilities.
    pub(crate) withheld: Vec<Event>,
    pub(crate) reason: FinishReason,
    pub(crate) usage: Usage,
    timings: Option<Timings>,
    first_output: Option<Instant>,
    /// Where the text and the reasoning after the last hosted call begin.
    ending: (usize, usize),
    streamed: Option<Streamed>,
}

/// What the loop allows one turn.
pub(crate) struct Terms<'a> {
    pub(crate) tools: &'a EnabledTools,
    /// Calls beyond these are dropped.
    pub(crate) max_calls: u32,
    pub(crate) used_ids: &'a HashSet<String>,
    pub(crate) withhold_text: bool,
    pub(crate) recording: Recording,
}

/// When a turn's deltas go to the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recording {
    Never,
    AtProgress,
    AtOnce,
}

/// A call, or what the model meant for one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) call: ToolCall,
    pub(crate) broken: Option<Broken>,
    /// The client has had it, because its arguments were streamed.
    pub(crate) is_sent: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Broken {
    pub(crate) raw: String,
    problem: String,
}

impl Reply {
    /// `deltas` is past its `Started`. `recorded` comes before it, and has been read by an earlier service.
    pub(crate) async fn read(
        recorded: Vec<Delta>,
        mut deltas: DeltaStream,
        terms: Terms<'_>,
        output: &mut Output,
    ) -> Result<Self, Error> {
        let mut reply = Self {
            message: Message::new(Role::Assistant, ""),
            attempts: Vec::new(),
            overran: false,
            hosted_calls: 0,
            withheld: Vec::new(),
            reason: FinishReason::Stop,
            usage: Usage::default(),
            timings: None,
            first_output: None,
            ending: (0, 0),
            streamed: None,
        };
        output.is_muted = true;
        for delta in recorded {
            reply.pass_on(delta, &terms, output).await?;
        }
        output.is_muted = false;
        let mut unrecorded = Vec::new();
        while let Some(delta) = deltas.next().await {
            let delta = reply.with_id(delta?, &terms);
            reply.first_output.get_or_insert_with(Instant::now);
            if let Delta::End { .. } = delta {
                return reply.pass_on(delta, &terms, output).await.map(|()| reply);
            }
            let is_due = terms.recording == Recording::AtOnce || matches!(delta, Delta::Progress(_));
            unrecorded.extend((terms.recording != Recording::Never).then(|| delta.clone()));
            reply.pass_on(delta, &terms, output).await?;
            if is_due {
                output.give(Entry::Deltas(std::mem::take(&mut unrecorded))).await;
            }
        }
        Err(cut_short())
    }

    /// A streamed call gets its id before it is recorded, so that a replay gives it the same.
    fn with_id(&self, mut delta: Delta, terms: &Terms) -> Delta {
        if let (Delta::Arguments { id, .. }, None) = (&mut delta, &self.streamed)
            && (id.is_empty()
                || terms.used_ids.contains(id)
                || self.attempts.iter().any(|it| it.call.id == *id))
        {
            *id = ToolCall::new("", Arguments::new()).id;
        }
        delta
    }

    async fn pass_on(&mut self, delta: Delta, terms: &Terms<'_>, output: &mut Output) -> Result<(), Error> {
        let is_end = matches!(delta, Delta::End { .. });
        let ends_call = is_end || matches!(delta, Delta::Call(_) | Delta::BrokenCall { .. });
        let event = self.take(delta, terms);
        let events = match (&mut self.streamed, event) {
            (Some(_), _) if ends_call => self.end_streamed(is_end)?,
            (Some(streamed), Some(event)) if !matches!(event, Event::ToolArguments { .. }) => {
                streamed.held.push(event);
                Vec::new()
            }
            (_, event) => Vec::from_iter(event),
        };
        self.overran |= self.attempts.len() > terms.max_calls as usize && self.attempts.pop().is_some();
        for event in events {
            match event {
                Event::Text(_) | Event::Logprobs(_) if terms.withhold_text => self.withheld.push(event),
                Event::ToolEnd { .. } => {
                    self.withheld.clear();
                    output.end_passage();
                    output.send(event).await;
                }
                _ => output.send(event).await,
            }
        }
        Ok(())
    }

    /// Gives the events that were waiting for the streamed call to end.
    fn end_streamed(&mut self, turn_is_over: bool) -> Result<Vec<Event>, Error> {
        let Some(streamed) = self.streamed.take() else { return Ok(Vec::new()) };
        if turn_is_over && !matches!(self.reason, FinishReason::Stop | FinishReason::ToolCalls) {
            // The finish must say that it was cut off, and most APIs report a stop string as a natural end.
            if streamed.for_client && matches!(self.reason, FinishReason::StopSequence(_)) {
                self.reason = FinishReason::Length;
            }
            return Ok(if streamed.for_client { Vec::new() } else { streamed.held });
        }
        let last = self.attempts.last_mut().filter(|attempt| !turn_is_over && attempt.broken.is_none());
        let Some(attempt) = last.and_then(|attempt| streamed.claim(&mut attempt.call).then_some(attempt))
        else {
            return streamed.abandon().map(|()| streamed.held);
        };
        attempt.is_sent = streamed.for_client;
        let whole = attempt.is_sent.then(|| Event::ToolCall(attempt.call.clone()));
        Ok(whole.into_iter().chain(streamed.held).collect())
    }

    fn stream_arguments(&mut self, id: String, name: String, text: String, terms: &Terms) -> Option<Event> {
        if self.streamed.is_none() {
            let for_client = terms.tools.is_client(&name);
            let is_known = for_client || terms.tools.server_names().any(|known| known == name);
            if !is_known || self.attempts.len() >= terms.max_calls as usize {
                return None;
            }
            self.streamed = Some(Streamed::new(id, name, for_client));
        }
        self.streamed.as_mut().map(|streamed| streamed.extend(text))
    }

    fn take(&mut self, delta: Delta, terms: &Terms) -> Option<Event> {
        match delta {
            Delta::Started { .. } | Delta::Progress(_) => None,
            Delta::Arguments { id, name, text } => self.stream_arguments(id, name, text, terms),
            Delta::Text(text) => {
                self.message.content.push_str(&text);
                Some(Event::Text(text))
            }
            Delta::Reasoning(text) => {
                self.message.reasoning.push_str(&text);
                Some(Event::Reasoning(text))
            }
            Delta::ReasoningSignature(signature) => Some(Event::ReasoningSignature(signature)),
            Delta::Logprobs(logprobs) => Some(Event::Logprobs(logprobs)),
            Delta::Call(call) => {
                self.attempts.push(Attempt { call, broken: None, is_sent: false });
                None
            }
            Delta::BrokenCall { name, raw, problem } => {
                let call = ToolCall::new(name.unwrap_or_default(), Arguments::new());
                self.attempts.push(Attempt { call, broken: Some(Broken { raw, problem }), is_sent: false });
                None
            }
            Delta::HostedStart(call) => {
                self.hosted_calls += 1;
                Some(Event::ToolStart(call))
            }
            Delta::HostedEnd { tool_call_id, result, is_error } => {
                self.ending = (self.message.content.len(), self.message.reasoning.len());
                let result = text::cut(&result, MAX_HOSTED_RESULT_BYTES, "to 64 KiB");
                Some(Event::ToolEnd { tool_call_id, result, is_error, files: Vec::new() })
            }
            Delta::WorkerRestarted { reason } => Some(Event::WorkerRestarted { reason }),
            Delta::Timings(timings) => {
                self.timings = Some(timings);
                None
            }
            Delta::End { reason, usage, opaque } => {
                (self.reason, self.usage, self.message.opaque) = (reason, usage, opaque);
                None
            }
        }
    }

    /// Call it as the turn ends. It was `asked` for at that time.
    pub(crate) fn timings(&self, asked: Instant) -> Timings {
        let first = self.first_output.unwrap_or(asked);
        self.timings.unwrap_or(Timings {
            prompt: first - asked,
            generation: first.elapsed(),
            ..Timings::default()
        })
    }

    /// What the turn ended on: its text, or its reasoning when it has no text.
    pub(crate) fn last_words(&self) -> &str {
        match self.message.content[self.ending.0..].trim() {
            "" => self.message.reasoning[self.ending.1..].trim(),
            text => text,
        }
    }
}

impl Broken {
    pub(crate) fn explain(&self) -> String {
        let raw = text::cut(&self.raw, MAX_QUOTED_BYTES, "for length");
        format!(
            "Error: this tool call could not be read: {}. Write it again. You wrote:\n{raw}",
            self.problem
        )
    }
}

/// A name that the model made up goes back into the conversation, where providers accept only such names.
pub(crate) fn legal_name(name: &str) -> String {
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "unknown".into() } else { name.chars().take(MAX_NAME_CHARS).map(legal).collect() }
}

pub(crate) fn cut_short() -> Error {
    Error::new(ErrorKind::Internal, "the model's output stopped before its turn had ended")
}
