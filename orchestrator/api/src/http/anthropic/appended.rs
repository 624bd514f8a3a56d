//! Writes `_messages` as entries that a later request can put in its `messages`.

use drover_chat::{Image, Message, Role};
use serde_json::{Value, json};

use super::UNSIGNED;
use crate::http::message_builder::{OPAQUE_KEY, content, text_block, tool_use};

pub(super) fn write(messages: &[Message]) -> Value {
    // The results of one turn share a user message.
    let turns = messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool);
    turns.map(turn).collect()
}

fn turn(messages: &[Message]) -> Value {
    let mut wire = json!({"role": "user", "content": messages.iter().flat_map(blocks).collect::<Value>()});
    if let [Message { role: Role::Assistant, opaque, .. }] = messages {
        wire["role"] = "assistant".into();
        if let Some(opaque) = opaque {
            wire[OPAQUE_KEY] = json!(opaque);
        }
    }
    wire
}

fn blocks(message: &Message) -> Vec<Value> {
    if message.role == Role::Tool {
        return vec![json!({
            "type": "tool_result", "tool_use_id": message.tool_call_id,
            "content": content(message, "text", image), "is_error": message.is_error,
        })];
    }
    let mut blocks = Vec::new();
    if !message.reasoning.is_empty() {
        blocks.push(json!({"type": "thinking", "thinking": message.reasoning, "signature": UNSIGNED}));
    }
    if !message.content.is_empty() || (blocks.is_empty() && message.tool_calls.is_empty()) {
        blocks.push(text_block(&message.content));
    }
    blocks.extend(message.tool_calls.iter().map(tool_use));
    blocks
}

fn image(image: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type(), "data": image.base64()}})
}
