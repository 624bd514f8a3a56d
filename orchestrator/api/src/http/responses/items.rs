//! Writes finished items: those of `output`, and `_messages` as items for a later request's `input`.

use std::fmt::Display;

use drover_chat::{Message, Role, ToolCall};
use drover_runs::RunId;
use serde_json::{Value, json};

use super::tools::{INPUT, Kind, Toolset};
use crate::http::message_builder::{OPAQUE_KEY, content};
use crate::http::openai;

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
    item["call_id"] = json!(call.id);
    if let Some(namespace) = declared.and_then(|tool| tool.namespace.as_ref()) {
        item["namespace"] = json!(namespace);
    }
    item["status"] = "completed".into();
    item
}

/// An item's id holds its run's, so that a reference finds it, and its `place`, so that every replay gives the same.
pub(super) fn id(item: &Value, run: &RunId, place: impl Display) -> Value {
    let prefix = match item["type"].as_str().unwrap_or("message") {
        "message" => "msg",
        "reasoning" => "rs",
        kind if kind.ends_with("_call") => "fc",
        _ => "item",
    };
    format!("{prefix}_{}{place}", run.digits()).into()
}

pub(super) fn appended(messages: &[Message], toolset: &Toolset, run: &RunId) -> Value {
    let items = messages.iter().flat_map(|message| message_items(message, toolset));
    let with_id = |(index, mut item): (usize, Value)| {
        // OpenAI takes a message with an id only in the form of its output.
        if !matches!(item["type"].as_str(), Some("message" | "function_call_output")) {
            item["id"] = id(&item, run, format_args!("m{index}"));
        }
        item
    };
    items.enumerate().map(with_id).collect()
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
        items.push(json!({"type": "reasoning", "summary": [], "content": content}));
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
