//! What the loop needs of a model, local or remote.

use std::sync::Arc;

use async_trait::async_trait;
use drover_chat::{
    Caller, EmbedRequest, Embedding, Error, FinishReason, KeepAlive, Message, Opaque, Options, Parsed,
    ResponseFormat, Timings, TokenLogprobs, ToolCall, ToolChoice, ToolSpec, Usage,
};
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub type DeltaStream = BoxStream<'static, Result<Delta, Error>>;

#[async_trait]
pub trait Model: Send + Sync {
    fn name(&self) -> &str;

    /// Fills the options that a request leaves unset.
    fn defaults(&self) -> &Options;

    /// Tools that run on the provider's side.
    fn hosted_tools(&self) -> &[&'static str] {
        &[]
    }

    /// Whether it can go on with a turn from its [`Progress`].
    fn resumes_turns(&self) -> bool {
        false
    }

    /// Generates one assistant turn. Dropping the stream cancels it.
    fn turn(&self, turn: Turn) -> DeltaStream;

    async fn count_tokens(&self, turn: Turn) -> Result<u32, Error>;

    /// A vector for each input, in order. Dropping the future stops the work.
    async fn embed(&self, request: &EmbedRequest) -> Result<Vec<Embedding>, Error> {
        let message =
            format!("{:?} is a provider's model, and only local models {}", self.name(), request.verb());
        Err(Error::invalid("model", message).hint(request.model_hint()))
    }
}

/// Somewhere that models are found by name.
#[async_trait]
pub trait ModelSource: Send + Sync {
    /// `None` passes the name on to the next source.
    async fn find(&self, name: &str) -> Result<Option<Arc<dyn Model>>, Error>;

    async fn list(&self) -> Vec<ModelCard>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelCard {
    pub name: String,
    /// A backend, or a provider's name.
    pub backend: String,
    pub context: Option<u32>,
    /// `unloaded`, `loading`, `ready` or `remote`.
    pub state: &'static str,
    /// Unknown for a provider's model.
    pub capabilities: Option<Vec<&'static str>>,
}

/// The input of one assistant turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub request_id: String,
    pub messages: Vec<Message>,
    pub raw_prompt: Option<String>,
    /// The client's tools and the server's.
    pub tools: Vec<ToolSpec>,
    /// Those of [`Model::hosted_tools`] that the request enabled.
    pub hosted_tools: Vec<String>,
    /// `None` still shows the tools, which keeps the cached prefix, but yields no call.
    pub tool_choice: ToolChoice,
    /// The loop has withdrawn the tools, and wants words.
    pub must_answer: bool,
    pub response_format: Option<ResponseFormat>,
    pub logprobs: Option<u32>,
    pub logit_bias: Vec<(u32, f32)>,
    pub ignore_eos: bool,
    /// With the model's defaults filled in, and `max_tokens` cut to what the response has left.
    pub options: Options,
    /// The most calls that the loop will take from this turn. A model ends the turn once it has made them.
    pub max_calls: Option<u32>,
    pub caller: Caller,
    pub session_id: Option<String>,
    pub keep_alive: Option<KeepAlive>,
    /// Asks a local model for [`Delta::Progress`]. It goes on after what is listed, and repeats no delta of that.
    pub progress: Option<Vec<Progress>>,
}

/// Some output as a local model wrote it. It follows the deltas that it gave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Names the model's files. Only in a turn's first.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub weights: String,
    pub tokens: Vec<u32>,
    pub text: String,
    pub text_ends: Vec<u32>,
    pub cached_tokens: u32,
}

/// A turn is `Started`, then any other deltas, then one `End`. An error may end it at any point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delta {
    Started {
        prompt_tokens: u32,
        /// Unknown for a provider's model.
        context: Option<u32>,
        nudge_by_default: bool,
    },
    Text(String),
    Reasoning(String),
    ReasoningSignature(String),
    Logprobs(Vec<TokenLogprobs>),
    /// More of the next call's arguments, as JSON text, when the options ask for that. `id` may be empty.
    Arguments {
        id: String,
        name: String,
        text: String,
    },
    /// A complete call. Its name and arguments are not yet checked.
    Call(ToolCall),
    /// The model tried to call a tool, but what it wrote could not be read or repaired.
    BrokenCall {
        name: Option<String>,
        raw: String,
        problem: String,
    },
    HostedStart(ToolCall),
    HostedEnd {
        tool_call_id: String,
        result: String,
        is_error: bool,
    },
    WorkerRestarted {
        reason: String,
    },
    Progress(Progress),
    /// Comes last but for `End`. Without it, the loop times the turn by its deltas.
    Timings(Timings),
    /// `reason` may be `Stop` after calls: the loop decides what the response's reason is.
    End {
        reason: FinishReason,
        usage: Usage,
        opaque: Option<Opaque>,
    },
}

impl From<Parsed> for Delta {
    fn from(parsed: Parsed) -> Self {
        match parsed {
            Parsed::Text(text) => Self::Text(text),
            Parsed::Reasoning(text) => Self::Reasoning(text),
            Parsed::Arguments { name, text } => Self::Arguments { id: String::new(), name, text },
            Parsed::Call(call) => Self::Call(call),
            Parsed::Broken { name, raw, problem } => Self::BrokenCall { name, raw, problem },
        }
    }
}
