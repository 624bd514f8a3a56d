//! A conversation in the shape that the Messages API accepts.

use drover_chat::{Message, Part, Role, ToolCall};
use serde_json::{Value, json};

use super::KIND;
use crate::json::{Loose, set};

/// The `system` blocks and the `messages`. A later system message stays in place, as user text.
pub(super) fn convert(messages: &[Message]) -> (Vec<Value>, Vec<Value>) {
    let leading = messages.iter().take_while(|m| matches!(m.role, Role::System | Role::Developer)).count();
    let (system, rest) = messages.split_at(leading);
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in rest {
        let role = if message.role == Role::Assistant { "assistant" } else { "user" };
        let blocks = blocks(message);
        match turns.last_mut() {
            Some((last, content)) if *last == role => content.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((role, blocks)),
        }
    }
    let turn = |(role, mut content): (&str, Vec<Value>)| {
        // Results must come straight after their calls.
        content.sort_by_key(|block| block["type"] != "tool_result");
        json!({"role": role, "content": content})
    };
    (system.iter().flat_map(blocks).collect(), turns.into_iter().map(turn).collect())
}

/// Marks the end of the prefix to cache. Thinking cannot carry the mark.
pub(super) fn mark(blocks: &mut [Value], cache_control: Option<&Value>) {
    if let Some(block) = blocks.iter_mut().rfind(|block| !block["type"].text().ends_with("thinking")) {
        set(block, "cache_control", cache_control);
    }
}

fn blocks(message: &Message) -> Vec<Value> {
    let mut blocks = match message.role {
        Role::Assistant => assistant(message),
        Role::Tool => vec![tool_result(message)],
        _ => content(message),
    };
    mark(&mut blocks, message.cache_control.as_ref());
    blocks
}

/// The provider's own blocks, untouched, except that the calls are those that the loop accepted.
fn assistant(message: &Message) -> Vec<Value> {
    let own = message.opaque.iter().filter(|opaque| opaque.kind == KIND).flat_map(|opaque| &opaque.blocks);
    let acceptable = |block: &&Value| match block["type"].text() {
        "tool_use" => message.tool_calls.iter().any(|call| block["id"] == legal_id(&call.id)),
        "text" => !block["text"].text().is_empty(),
        "thinking" => !block["signature"].text().is_empty(),
        _ => true,
    };
    let mut blocks: Vec<Value> = own.filter(acceptable).cloned().collect();
    if !blocks.iter().any(|block| block["type"] == "text") {
        let at = blocks.iter().position(|block| block["type"] == "tool_use").unwrap_or(blocks.len());
        blocks.splice(at..at, text(&message.content));
    }
    for ToolCall { id, name, arguments } in &message.tool_calls {
        let id = legal_id(id);
        if !blocks.iter().any(|block| block["id"] == id) {
            blocks.push(json!({"type": "tool_use", "id": id, "name": name, "input": arguments}));
        }
    }
    blocks
}

fn tool_result(message: &Message) -> Value {
    let id = legal_id(message.tool_call_id.as_deref().unwrap_or_default());
    // An error may not be empty.
    let content = if message.is_error && message.content.is_empty() { "Error" } else { &message.content };
    let mut block = json!({"type": "tool_result", "tool_use_id": id, "content": content});
    if !message.images.is_empty() {
        block["content"] = self::content(message).into();
    }
    set(&mut block, "is_error", message.is_error.then_some(true));
    block
}

fn content(message: &Message) -> Vec<Value> {
    let block = |part| match part {
        Part::Text(words) => text(&words),
        Part::Image(image) => {
            let source = json!({"type": "base64", "media_type": image.media_type(), "data": image.base64()});
            Some(json!({"type": "image", "source": source}))
        }
    };
    message.parts().into_iter().filter_map(block).collect()
}

/// The API refuses a blank text block.
fn text(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

/// Ids from other models, such as `functions.read:0`, may hold characters that the API refuses.
fn legal_id(id: &str) -> String {
    id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
