//! Rebuilds messages from a flat run of blocks or items, as Anthropic's API and Responses send them.

use drover_chat::{Error, Image, Message, Opaque, Part, Role, ToolCall};
use serde_json::{Value, json};

use super::json::Object;

/// Carries [`Message::opaque`] in `_messages`.
pub(super) const OPAQUE_KEY: &str = "_opaque";

/// Reasoning, text and calls gather in one assistant message until something else comes between.
#[derive(Default)]
pub(super) struct MessageBuilder(Vec<Message>);

impl MessageBuilder {
    pub fn push(&mut self, message: Message) {
        self.0.push(message);
    }

    pub fn reasoning(&mut self, text: &str) {
        add_passage(&mut self.turn().reasoning, text);
    }

    /// A thinking block that Anthropic signed. It must get that block back, in its place in the turn.
    pub fn signed(&mut self, block: Value) {
        let turn = self.turn();
        let opaque = turn.opaque.get_or_insert_with(|| {
            let text = Some(&turn.content).filter(|text| !text.is_empty());
            let blocks =
                text.map(|text| text_block(text)).into_iter().chain(turn.tool_calls.iter().map(tool_use));
            Opaque { kind: "anthropic".into(), blocks: blocks.collect() }
        });
        opaque.blocks.push(block);
    }

    pub fn text(&mut self, text: &str) {
        // The blank line that parted two turns of our loop is not the model's.
        let follows_result = self.0.last().is_some_and(|message| message.role == Role::Tool);
        let text = if follows_result { text.trim_start_matches('\n') } else { text };
        let turn = self.turn();
        add_passage(&mut turn.content, text);
        if let Some(opaque) = turn.opaque.as_mut().filter(|_| !text.trim().is_empty()) {
            opaque.blocks.push(text_block(text));
        }
    }

    pub fn call(&mut self, call: ToolCall) {
        let turn = self.turn();
        if let Some(opaque) = &mut turn.opaque {
            opaque.blocks.push(tool_use(&call));
        }
        turn.tool_calls.push(call);
    }

    pub fn last_mut(&mut self) -> Option<&mut Message> {
        self.0.last_mut()
    }

    /// Takes over the provider's own form of the turn that `source` has just ended, if `source` has one.
    pub fn restore_opaque(&mut self, source: &Object) -> Result<(), Error> {
        if let Some(opaque) = opaque(source)? {
            self.turn().opaque = Some(opaque);
        }
        Ok(())
    }

    pub fn into_messages(self) -> Vec<Message> {
        self.0
    }

    fn turn(&mut self) -> &mut Message {
        if self.0.last().is_none_or(|message| message.role != Role::Assistant) {
            self.0.push(Message::new(Role::Assistant, ""));
        }
        let last = self.0.len() - 1;
        &mut self.0[last]
    }
}

pub(super) fn opaque(source: &Object) -> Result<Option<Opaque>, Error> {
    let Some(field) = source.get(OPAQUE_KEY) else { return Ok(None) };
    serde_json::from_value(field.value.clone())
        .map_err(|_| field.invalid("must be sent back exactly as it came"))
}

/// A string, or with images a list, in which text has the type `kind`.
pub(super) fn content(message: &Message, kind: &str, image: fn(&Image) -> Value) -> Value {
    let part = |part| match part {
        Part::Text(text) => json!({"type": kind, "text": text}),
        Part::Image(it) => image(&it),
    };
    if message.images.is_empty() {
        json!(message.content)
    } else {
        message.parts().into_iter().map(part).collect()
    }
}

pub(super) fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(super) fn tool_use(call: &ToolCall) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
}

fn add_passage(text: &mut String, passage: &str) {
    if text.is_empty() {
        text.push_str(passage.strip_prefix("\n\n").unwrap_or(passage));
        return;
    }
    if !passage.is_empty()
        && !text.ends_with(char::is_whitespace)
        && !passage.starts_with(char::is_whitespace)
    {
        text.push_str("\n\n");
    }
    text.push_str(passage);
}

/// Holds whitespace back until words follow, so that a line break between two calls opens no text block.
#[derive(Default)]
pub(super) struct Gap(String);

impl Gap {
    /// The text to open a block with, once there is any.
    pub fn bridge(&mut self, text: &str) -> Option<String> {
        self.0.push_str(text);
        (!text.trim().is_empty()).then(|| self.take())
    }

    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.0)
    }
}
