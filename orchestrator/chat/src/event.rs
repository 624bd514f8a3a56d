//! What a response is made of.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use crate::{Arguments, Message, ToolCall};

/// A response is `Started`, then any other events, then one `Finish`. An error may end it at any point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The model accepted the first turn, so no error from here on is the request's fault.
    /// `model` is the resolved name; `prompt_tokens` is zero when a provider has not said.
    Started {
        model: String,
        prompt_tokens: u32,
    },
    Text(String),
    Reasoning(String),
    /// A provider's signature for the reasoning that has just streamed.
    ReasoningSignature(String),
    /// Comes before the text of its tokens, so that a front end can send the two together.
    Logprobs(Vec<TokenLogprobs>),
    /// More of a call's arguments, as JSON text. The call counts only once `ToolCall` or `ToolStart` has its id, and
    /// nothing else comes in between.
    ToolArguments {
        tool_call_id: String,
        tool_name: String,
        text: String,
        for_client: bool,
    },
    /// A complete call to one of the client's own tools.
    ToolCall(ToolCall),
    ToolStart(ToolCall),
    ToolOutput {
        tool_call_id: String,
        text: String,
    },
    ToolEnd {
        tool_call_id: String,
        result: String,
        is_error: bool,
        /// What the call created or changed in the work folder.
        files: Vec<FileCard>,
    },
    ApprovalRequired {
        tool_call_id: String,
        approval_id: String,
        tool_name: String,
        arguments: Arguments,
        /// What the call would change, as a diff, if its tool can tell.
        preview: Option<String>,
    },
    Nudge {
        attempt: u32,
    },
    WorkerRestarted {
        reason: String,
    },
    Finish(Finish),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finish {
    pub reason: FinishReason,
    pub usage: Usage,
    #[serde(default)]
    pub timings: Timings,
    /// What the loop appended to the conversation. A later request may send it back.
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FinishReason {
    Stop,
    /// This stop string matched.
    StopSequence(String),
    Length,
    ToolCalls,
    /// A provider declined to go on.
    Refusal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Includes `cached_tokens`.
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    /// Includes `reasoning_tokens`.
    pub completion_tokens: u32,
    pub reasoning_tokens: u32,
    /// The prompts of turns that the client never asked for. Not in `prompt_tokens`, which agents read as the size of
    /// their context.
    pub retry_prompt_tokens: u32,
}

/// Where the model's time went. Tools and approvals are in none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    /// Waiting for a place in a loaded model's batch.
    pub queue: Duration,
    pub load: Duration,
    /// From then to the first token.
    pub prompt: Duration,
    pub generation: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenLogprobs {
    pub chosen: Logprob,
    pub top: Vec<Logprob>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprob {
    /// A token may hold part of a character.
    pub bytes: Vec<u8>,
    #[serde(serialize_with = "finite")]
    pub logprob: f32,
}

/// A file that a tool made, or that a client uploaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCard {
    pub id: String,
    /// Its path within the work folder.
    pub name: String,
    pub bytes: u64,
    pub media_type: String,
}

/// JSON has no infinity.
fn finite<S: Serializer>(logprob: &f32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f32(logprob.max(f32::MIN))
}

impl Timings {
    /// In the order of the fields, to the microsecond.
    pub fn in_ms(&self) -> [f64; 4] {
        [self.queue, self.load, self.prompt, self.generation].map(|time| time.as_micros() as f64 / 1000.0)
    }
}

impl std::ops::AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.queue += other.queue;
        self.load += other.load;
        self.prompt += other.prompt;
        self.generation += other.generation;
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.prompt_tokens = self.prompt_tokens.saturating_add(other.prompt_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.completion_tokens = self.completion_tokens.saturating_add(other.completion_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.retry_prompt_tokens = self.retry_prompt_tokens.saturating_add(other.retry_prompt_tokens);
    }
}
