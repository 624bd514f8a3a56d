//! Messages and tools as the values that a template reads.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::probe::Shapes;
use crate::{Message, Role, ToolCall, ToolSpec, python};

pub fn messages(messages: &[Message], shapes: &Shapes) -> Value {
    let mut names = HashMap::new();
    let mut convert = |message: &'_ Message| {
        let calls = &message.tool_calls;
        let content = match &message.content {
            text if !calls.is_empty()
                && shapes.null_content
                && (text.is_empty() || !shapes.text_with_calls) =>
            {
                Value::Null
            }
            text if shapes.content_parts => json!([{"type": "text", "text": text}]),
            text => text.as_str().into(),
        };
        let mut value = json!({"role": message.role, "content": content});
        if !message.reasoning.is_empty() || shapes.always_reasoning && message.role == Role::Assistant {
            // Templates disagree on the name.
            for field in ["reasoning_content", "thinking", "reasoning"] {
                value[field] = message.reasoning.as_str().into();
            }
        }
        if !calls.is_empty() {
            names.extend(calls.iter().map(|call| (call.id.clone(), call.name.clone())));
            value["tool_calls"] = calls.iter().map(|each| call(each, shapes)).collect();
        }
        if let (Role::Tool, Some(id)) = (message.role, &message.tool_call_id) {
            value["tool_call_id"] = id.as_str().into();
            value["name"] = names.get(id).cloned().unwrap_or_default().into();
        }
        value
    };
    messages.iter().map(&mut convert).collect()
}

fn call(call: &ToolCall, shapes: &Shapes) -> Value {
    let mut arguments = Value::Object(call.arguments.clone());
    if shapes.string_arguments {
        arguments = python::dumps(&arguments).into();
    }
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
}

/// Null when there are none, as templates test for that.
pub fn tools(tools: &[ToolSpec]) -> Value {
    if tools.is_empty() { Value::Null } else { tools.iter().map(tool).collect() }
}

pub fn tool(tool: &ToolSpec) -> Value {
    let none = json!({"type": "object", "properties": {}});
    let parameters = if tool.parameters.is_object() { &tool.parameters } else { &none };
    json!({
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    })
}
