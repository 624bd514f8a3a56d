//! The one request type behind every API.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::limits::{self, at_most, shallow, shallow_members, within};
use crate::{Error, KeepAlive, Message, Options, Role, ToolSpec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// Names the request in logs.
    pub id: String,
    /// Empty means the configured default model.
    pub model: String,
    pub messages: Vec<Message>,
    /// Text to continue as it is, in place of `messages`: no template, no tools, no parsing.
    pub raw_prompt: Option<String>,
    /// The client's own tools. A call to one ends the response.
    pub tools: Vec<ToolSpec>,
    pub tool_choice: ToolChoice,
    pub response_format: Option<ResponseFormat>,
    /// Report each token's log probability, with this many alternatives.
    pub logprobs: Option<u32>,
    /// Added to these tokens' logits.
    pub logit_bias: Vec<(u32, f32)>,
    /// Never draw an end token.
    pub ignore_eos: bool,
    /// Read the prompt into the cache, and answer nothing.
    pub prompt_only: bool,
    pub options: Options,
    pub session_id: Option<String>,
    pub workdir: Option<String>,
    pub caller: Caller,
    /// Whether the client will see an `approval_required` event in time to answer it.
    pub sees_approvals: bool,
    /// The run outlives its connection and the service.
    pub background: bool,
    pub storage: Storage,
    /// For the worker that answers, from now on.
    pub keep_alive: Option<KeepAlive>,
}

/// Where a request's files belong, if that is neither a session nor a scratch folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Storage {
    /// The stored run that keeps what the tools make.
    pub run: Option<String>,
    /// The first run of a chain of responses, all of which work in its folder.
    pub chain: Option<String>,
}

/// Who asks. Sessions and approvals are private to a caller.
///
/// It holds a digest of the API key, never the key; on a service without keys it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller(pub String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ResponseFormat {
    JsonObject,
    /// `strict` is for providers. A local model is always held to the schema.
    JsonSchema {
        name: String,
        schema: Value,
        strict: bool,
    },
}

impl Request {
    /// Checks all that can be checked without the model or the server's tools. The error names the field.
    pub fn validate(&self) -> Result<(), Error> {
        self.options.validate()?;
        at_most("model", self.model.len(), limits::MAX_NAME_BYTES, "bytes")?;
        match &self.raw_prompt {
            Some(prompt) => self.validate_raw_prompt(prompt)?,
            None => self.validate_messages()?,
        }
        self.validate_tools()?;
        if let Some(ResponseFormat::JsonSchema { name, schema, .. }) = &self.response_format {
            at_most("response_format", name.len(), limits::MAX_NAME_BYTES, "bytes in its name")?;
            shallow("response_format", [schema])?;
            if !schema.is_object() && !schema.is_boolean() {
                let message = "the schema in `response_format` must be a JSON Schema object";
                return Err(Error::invalid("response_format", message));
            }
        }
        within("top_logprobs", self.logprobs, 0..=limits::MAX_TOP_LOGPROBS)?;
        at_most("logit_bias", self.logit_bias.len(), limits::MAX_LOGIT_BIASES, "tokens")?;
        for &(_, bias) in &self.logit_bias {
            within("logit_bias", Some(bias), -100.0..=100.0)?;
        }
        plain_text("session_id", self.session_id.as_deref(), limits::MAX_NAME_BYTES)?;
        plain_text("workdir", self.workdir.as_deref(), limits::MAX_WORKDIR_BYTES)
    }

    fn validate_raw_prompt(&self, prompt: &str) -> Result<(), Error> {
        at_most("prompt", prompt.len(), limits::MAX_PROMPT_BYTES, "bytes")?;
        let options = &self.options;
        let names_tools = options.enabled_tools.as_ref().is_some_and(|names| !names.is_empty());
        if !self.messages.is_empty() || !self.tools.is_empty() || options.enable_tools.unwrap_or(names_tools)
        {
            return Err(Error::invalid("prompt", "a raw `prompt` cannot be combined with messages or tools")
                .hint("send the text as a message"));
        }
        Ok(())
    }

    fn validate_messages(&self) -> Result<(), Error> {
        if self.messages.is_empty() {
            return Err(Error::invalid("messages", "`messages` is empty").hint("send at least one message"));
        }
        at_most("messages", self.messages.len(), limits::MAX_MESSAGES, "messages")?;
        let bytes = self.messages.iter().map(|message| message.content.len() + message.reasoning.len()).sum();
        at_most("messages", bytes, limits::MAX_PROMPT_BYTES, "bytes of text")?;
        let images = self.messages.iter().map(|message| message.images.len()).sum();
        at_most("messages", images, limits::MAX_IMAGES, "images")?;
        for message in &self.messages {
            if !message.images.is_empty() && !matches!(message.role, Role::User | Role::Tool) {
                return Err(Error::invalid(
                    "messages",
                    "only a user's message or a tool's result in `messages` may hold an image",
                ));
            }
            shallow_members("messages", message.tool_calls.iter().flat_map(|call| call.arguments.values()))?;
            shallow("messages", message.opaque.iter().flat_map(|opaque| &opaque.blocks))?;
            shallow("messages", &message.cache_control)?;
        }
        Ok(())
    }

    fn validate_tools(&self) -> Result<(), Error> {
        at_most("tools", self.tools.len(), limits::MAX_TOOLS, "tools")?;
        if let ToolChoice::Named(name) = &self.tool_choice {
            at_most("tool_choice", name.len(), limits::MAX_NAME_BYTES, "bytes in its name")?;
        }
        let mut names = HashSet::new();
        for ToolSpec { name, parameters, cache_control, .. } in &self.tools {
            at_most("tools", name.len(), limits::MAX_NAME_BYTES, "bytes in one name")?;
            // Names are written into prompts and grammars unquoted.
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c)) {
                return Err(Error::invalid("tools", format!("`tools` has a tool named {name:?}"))
                    .hint("use letters, digits, `_`, `-`, `.` and `:`"));
            }
            if !names.insert(name) {
                return Err(Error::invalid("tools", format!("`tools` has two tools named `{name}`"))
                    .hint("rename or remove one"));
            }
            if !parameters.is_object() && !parameters.is_null() {
                let message = format!("the parameters of `{name}` in `tools` must be a JSON Schema object");
                return Err(Error::invalid("tools", message));
            }
            shallow("tools", cache_control.iter().chain([parameters]))?;
        }
        Ok(())
    }
}

fn plain_text(field: &str, text: Option<&str>, limit: usize) -> Result<(), Error> {
    let Some(text) = text else { return Ok(()) };
    at_most(field, text.len(), limit, "bytes")?;
    if text.is_empty() || text.contains(char::is_control) {
        return Err(Error::invalid(field, format!("`{field}` is empty or holds a control character"))
            .hint("send plain text, or leave it unset"));
    }
    Ok(())
}
