//! What one response adds to the conversation.

use drover_chat::{Message, Role};
use serde::{Deserialize, Serialize};

use crate::text;

/// A result is never cut below this.
const MIN_RESULT_BYTES: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    messages: Vec<Message>,
    /// Each note, after the index of the result that carries it.
    notes: Vec<(usize, String)>,
}

impl Transcript {
    pub(crate) fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub(crate) fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Adds to the last result, since several templates refuse a user message straight after one.
    pub(crate) fn annotate(&mut self, note: &str) {
        if let Some(result) = self.messages.last_mut().filter(|message| message.role == Role::Tool) {
            let note = format!("\n\n{note}");
            result.content.push_str(&note);
            self.notes.push((self.messages.len() - 1, note));
        }
    }

    pub(crate) fn remove_notes(&mut self) {
        while let Some((index, note)) = self.notes.pop() {
            let content = &mut self.messages[index].content;
            content.truncate(content.strip_suffix(&note).unwrap_or(content).len());
        }
    }

    /// Cuts this response's longest results to `share` of their size, and by half at least.
    ///
    /// Returns whether there was anything left to cut.
    pub(crate) fn shorten_results(&mut self, share: f64) -> bool {
        if !self.can_shorten() {
            return false;
        }
        let limit = ((self.longest_result() as f64 * share.min(0.5)) as usize).max(MIN_RESULT_BYTES);
        for result in self.messages.iter_mut().filter(|message| message.role == Role::Tool) {
            result.content = text::cut(&result.content, limit, "to fit the model's context");
        }
        true
    }

    pub(crate) fn can_shorten(&self) -> bool {
        self.longest_result() > 2 * MIN_RESULT_BYTES
    }

    fn longest_result(&self) -> usize {
        let results = self.messages.iter().filter(|message| message.role == Role::Tool);
        results.map(|result| result.content.len()).max().unwrap_or(0)
    }

    pub(crate) fn into_messages(self) -> Vec<Message> {
        self.messages
    }
}

/// An empty system message counts as one, so a client can do without.
pub(crate) fn default_system(messages: &mut Vec<Message>, text: &str) {
    if !text.is_empty() && !messages.iter().any(|it| matches!(it.role, Role::System | Role::Developer)) {
        messages.insert(0, Message::new(Role::System, text));
    }
}

/// Adds a paragraph to the system prompt.
pub(crate) fn instruct(messages: &mut Vec<Message>, text: &str) {
    let leading = messages.iter_mut().take_while(|m| matches!(m.role, Role::System | Role::Developer));
    match leading.last() {
        Some(system) => system.content = format!("{}\n\n{text}", system.content),
        None => messages.insert(0, Message::new(Role::System, text)),
    }
}
