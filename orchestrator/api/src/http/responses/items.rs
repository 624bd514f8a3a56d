//! Writes finished items: those of `output`, and `_messages` as items for a later request's `input`.

use drover_chat::{Message, Role, ToolCall};
use serde_json::{Value, json};

use super::tools::{INPUT, Kind, Toolset};
use crate::http::message_builder::{OPAQUE_KEY, content};
use crate::http::{new_id, openai};

/// A call to one of the client's tools, in the form in which the client declared that tool.
pub(super) fn client_call(call: &ToolCall, toolset: &Toolset) -> Value {
    let declared = toolset.find(&call.name);
    let name = declared.map_or(&call.name, |tool| &tool.name);
    let mut item = match declared.map_or(Kind::Function, |tool| tool.kind) {
        Kind::Function => {
            json!({"type": "function_call", "name": name, "arguments": openai::arguments(call)})
        }
        Kind::Custom => {
            let input = call.arguments.get(INPUT).and_then(Value::as_str);
            let input = input.map_or_else(|| openai::arguments(call), Into::into);
            json!({"type": "custom_tool_call", "name": name, "input": input})
        }
        Kind::Search => {
            json!({"type": "tool_search_call", "execution": "client", "arguments": call.arguments})
        }
    };
    item["id"] = new_id("fc_").into();
    item["call_id"] = json!(call.id);
    if let Some(namespace) = declared.and_then(|tool| tool.namespace.as_ref()) {
        item["namespace"] = json!(namespace);
    }
    item["status"] = "completed".into();
    item
}

pub(super) fn appended(messages: &[Message], toolset: &Toolset) -> Value {
    messages.iter().flat_map(|message| message_items(message, toolset)).collect()
}

fn message_items(message: &Message, toolset: &Toolset) -> Vec<Value> {
    if message.role == Role::Tool {
        let output =
            content(message, "input_text", |it| json!({"type": "input_image", "image_url": it.url()}));
        return vec![json!({
            "type": "function_call_output", "call_id": message.tool_call_id,
            "output": output, "is_error": message.is_error,
        })];
    }
    let mut items = Vec::new();
    if !message.reasoning.is_empty() {
        let content = [json!({"type": "reasoning_text", "text": message.reasoning})];
        items.push(json!({"type": "reasoning", "id": new_id("rs_"), "summary": [], "content": content}));
    }
    if !message.content.is_empty() || (items.is_empty() && message.tool_calls.is_empty()) {
        items.push(json!({"type": "message", "role": message.role, "content": message.content}));
    }
    items.extend(message.tool_calls.iter().map(|call| client_call(call, toolset)));
    if let (Some(opaque), Some(last)) = (&message.opaque, items.last_mut()) {
        last[OPAQUE_KEY] = json!(opaque);
    }
    items
}
