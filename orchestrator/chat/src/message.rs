//! A conversation's messages and the tools that it may call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Image;

pub type Arguments = serde_json::Map<String, Value>;

/// What the loop says to a model that only plans. It asks for a call or an answer, and forces neither.
pub const NUDGE: &str =
    "You described a plan but made no tool call. Call a tool now, or give your final answer.";

/// One message. Reasoning and calls are fields, never markup inside `content`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub role: Role,
    pub content: String,
    /// Each with the offset in `content` that it comes before. [`Message::parts`] puts the two in order.
    pub images: Vec<(usize, Image)>,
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

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    Image(Image),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Arguments,
}

/// A tool as the model sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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

    /// Texts that follow each other get a line each.
    pub fn from_parts(role: Role, parts: impl IntoIterator<Item = Part>) -> Self {
        let (mut message, mut follows_text) = (Self::new(role, ""), false);
        for part in parts {
            let is_text = matches!(part, Part::Text(_));
            match part {
                Part::Text(text) => message.content.extend([if follows_text { "\n" } else { "" }, &text]),
                Part::Image(image) => message.images.push((message.content.len(), image)),
            }
            follows_text = is_text;
        }
        message
    }

    /// No text among them is empty. If the text has been cut, the images that lay past its end come last.
    pub fn parts(&self) -> Vec<Part> {
        let text = |text: &str| (!text.is_empty()).then(|| Part::Text(text.into()));
        let (mut parts, mut done) = (Vec::new(), 0);
        for (at, image) in &self.images {
            let at = self.content.floor_char_boundary(*at).max(done);
            parts.extend(text(&self.content[done..at]));
            parts.push(Part::Image(image.clone()));
            done = at;
        }
        parts.extend(text(&self.content[done..]));
        parts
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_keep_their_place_even_in_text_that_is_cut() {
        let (text, image) =
            (|it: &str| Part::Text(it.into()), Part::Image(Image::new(b"GIF8".into()).unwrap()));
        let mut message =
            Message::from_parts(Role::User, [image.clone(), text("a"), text("b"), image.clone(), text("c")]);
        assert_eq!(message.parts(), [image.clone(), text("a\nb"), image.clone(), text("c")]);
        message.content = "é".into();
        assert_eq!(message.parts(), [image.clone(), text("é"), image]);
    }
}
