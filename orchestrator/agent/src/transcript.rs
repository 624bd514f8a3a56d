//! The conversation as it grows during one response.

use drover_chat::{Message, Role};

use crate::text;

/// A result is never cut below this.
const MIN_RESULT_BYTES: usize = 256;

pub(crate) struct Transcript {
    messages: Vec<Message>,
    /// How many came with the request.
    given: usize,
    /// Each note, after the index of the result that carries it.
    notes: Vec<(usize, String)>,
}

impl Transcript {
    pub(crate) fn new(messages: Vec<Message>) -> Self {
        Self { given: messages.len(), messages, notes: Vec::new() }
    }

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
    /// Returns whether there was anything left to cut. The client's own messages are never touched.
    pub(crate) fn shorten_results(&mut self, share: f64) -> bool {
        if !self.can_shorten() {
            return false;
        }
        let limit = ((self.longest_result() as f64 * share.min(0.5)) as usize).max(MIN_RESULT_BYTES);
        for result in self.messages.iter_mut().skip(self.given).filter(|message| message.role == Role::Tool) {
            result.content = text::cut(&result.content, limit, "to fit the model's context");
        }
        true
    }

    pub(crate) fn can_shorten(&self) -> bool {
        self.longest_result() > 2 * MIN_RESULT_BYTES
    }

    fn longest_result(&self) -> usize {
        let results = self.messages.iter().skip(self.given).filter(|message| message.role == Role::Tool);
        results.map(|result| result.content.len()).max().unwrap_or(0)
    }

    pub(crate) fn into_appended(mut self) -> Vec<Message> {
        self.messages.split_off(self.given)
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
