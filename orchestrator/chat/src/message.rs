//! A conversation's messages and the tools that it may call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub type Arguments = serde_json::Map<String, Value>;

/// One message. Reasoning and calls are fields, never markup inside `content`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub role: Role,
    pub content: String,
    pub reasoning: String,
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool message answers.
    pub tool_call_id: Option<String>,
    /// Whether a tool message reports a failure.
    pub is_error: bool,
    /// A provider's own form of an assistant turn, replayed to that provider untouched.
    pub opaque: Option<Opaque>,
    /// An Anthropic client's cache mark, forwarded to an Anthropic provider.
    pub cache_control: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    Developer,
    #[default]
    User,
    Assistant,
    Tool,
}

/// Content blocks that only one kind of provider understands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opaque {
    /// The provider's `kind`, such as `anthropic`.
    pub kind: String,
    pub blocks: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Arguments,
}

/// A tool as the model sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: Value,
    /// Whether a grammar must hold the arguments to the schema.
    pub strict: bool,
    /// An Anthropic client's cache mark, forwarded to an Anthropic provider.
    pub cache_control: Option<Value>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), ..Self::default() }
    }

    pub fn tool_result(call_id: impl Into<String>, content: impl Into<String>, is_error: bool) -> Self {
        Self { tool_call_id: Some(call_id.into()), is_error, ..Self::new(Role::Tool, content) }
    }
}

impl ToolCall {
    /// A call with a fresh, unique id.
    pub fn new(name: impl Into<String>, arguments: Arguments) -> Self {
        Self { id: format!("call_{}", uuid::Uuid::new_v4().simple()), name: name.into(), arguments }
    }
}

impl ToolSpec {
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, ..Self::default() }
    }
}
