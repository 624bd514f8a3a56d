//! What one turn's prompt and grammar are made from.

use crate::{Message, Options, ResponseFormat, ToolChoice, ToolSpec};

#[derive(Clone, Copy, Debug)]
pub struct Conversation<'a> {
    /// If the last is an assistant's text, the model continues it.
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub tool_choice: &'a ToolChoice,
    pub response_format: Option<&'a ResponseFormat>,
    pub options: &'a Options,
    pub detail: Detail,
    /// The loop has withdrawn the tools, and wants words.
    pub must_answer: bool,
}

impl Conversation<'_> {
    /// A model that has seen tools or calls may try one, even when it has none.
    pub(crate) fn knows_tools(&self) -> bool {
        !self.tools.is_empty() || self.has_rounds()
    }

    pub(crate) fn has_rounds(&self) -> bool {
        self.messages.iter().any(|message| !message.tool_calls.is_empty())
    }
}

/// How much a grammar holds the tools that are not strict to. A worker that cannot follow one gets the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Full,
    /// Their arguments' names and plain types.
    Outline,
    Names,
    /// Nothing, unless the request demands a grammar.
    Nothing,
}

impl Detail {
    pub fn less(self) -> Option<Self> {
        [Self::Outline, Self::Names, Self::Nothing].into_iter().find(|&next| next > self)
    }
}
