//! Reads one turn of the model, passing on what can stream and keeping the calls for the loop.

use drover_chat::{Arguments, Error, ErrorKind, Event, FinishReason, Message, Role, ToolCall, Usage};
use futures::StreamExt;

use crate::output::Output;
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
    /// Where the text and the reasoning after the last hosted call begin.
    ending: (usize, usize),
}

/// A call, or what the model meant for one.
pub(crate) struct Attempt {
    pub(crate) call: ToolCall,
    pub(crate) broken: Option<Broken>,
}

pub(crate) struct Broken {
    pub(crate) raw: String,
    problem: String,
}

impl Reply {
    /// `deltas` is past its `Started`. Calls beyond `max_calls` are dropped.
    pub(crate) async fn read(
        mut deltas: DeltaStream,
        max_calls: u32,
        withhold_text: bool,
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
            ending: (0, 0),
        };
        while let Some(delta) = deltas.next().await {
            let delta = delta?;
            let is_end = matches!(delta, Delta::End { .. });
            match reply.take(delta) {
                Some(event @ (Event::Text(_) | Event::Logprobs(_))) if withhold_text => {
                    reply.withheld.push(event)
                }
                Some(event @ Event::ToolEnd { .. }) => {
                    reply.withheld.clear();
                    output.end_passage();
                    output.send(event).await;
                }
                Some(event) => output.send(event).await,
                None => {
                    reply.overran |=
                        reply.attempts.len() > max_calls as usize && reply.attempts.pop().is_some()
                }
            }
            if is_end {
                return Ok(reply);
            }
        }
        Err(cut_short())
    }

    fn take(&mut self, delta: Delta) -> Option<Event> {
        match delta {
            Delta::Started { .. } => None,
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
                self.attempts.push(Attempt { call, broken: None });
                None
            }
            Delta::BrokenCall { name, raw, problem } => {
                let call = ToolCall::new(name.unwrap_or_default(), Arguments::new());
                self.attempts.push(Attempt { call, broken: Some(Broken { raw, problem }) });
                None
            }
            Delta::HostedStart(call) => {
                self.hosted_calls += 1;
                Some(Event::ToolStart(call))
            }
            Delta::HostedEnd { tool_call_id, result, is_error } => {
                self.ending = (self.message.content.len(), self.message.reasoning.len());
                let result = text::cut(&result, MAX_HOSTED_RESULT_BYTES, "to 64 KiB");
                Some(Event::ToolEnd { tool_call_id, result, is_error })
            }
            Delta::WorkerRestarted { reason } => Some(Event::WorkerRestarted { reason }),
            Delta::End { reason, usage, opaque } => {
                (self.reason, self.usage, self.message.opaque) = (reason, usage, opaque);
                None
            }
        }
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
