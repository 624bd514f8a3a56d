//! A conversation in Ollama's form, in which neither calls nor results need have ids.

use drover_chat::{Error, Image, Message, Part, Role, ToolCall};
use serde_json::{Value, json};

use crate::http::fields::CallArguments;
use crate::http::json::{Field, Object};
use crate::http::message_builder::{self, OPAQUE_KEY};
use crate::http::openai;

pub(super) fn read(objects: &[Object]) -> Result<Vec<Message>, Error> {
    let (mut messages, mut unanswered) = (Vec::new(), Vec::new());
    for (index, object) in objects.iter().enumerate() {
        let mut message = Message {
            reasoning: object.or_default("thinking")?,
            is_error: object.or_default("is_error")?,
            opaque: message_builder::opaque(object)?,
            ..with_images(openai::role(object)?, object.or_default("content")?, object)?
        };
        for (number, call) in object.or_default::<Vec<Object>>("tool_calls")?.iter().enumerate() {
            // By its place, so that the next turn's prompt is the same.
            message.tool_calls.push(tool_call(call, format!("call_{index}_{number}"))?);
        }
        match message.role {
            Role::Assistant => {
                unanswered =
                    message.tool_calls.iter().map(|call| (call.id.clone(), call.name.clone())).collect();
            }
            Role::Tool => {
                let id = answered(object, &mut unanswered)?;
                message.tool_call_id = Some(id.unwrap_or_else(|| format!("call_{index}")));
            }
            _ => {}
        }
        messages.push(message);
    }
    Ok(messages)
}

/// The `images` of `source` come before the text.
pub(super) fn with_images(role: Role, text: &str, source: &Object) -> Result<Message, Error> {
    let images = source.or_default::<Vec<Field>>("images")?.into_iter().map(|image| {
        let is_url = image.value.as_str().is_some_and(|text| text.starts_with("data:"));
        image.image(if is_url { Image::from_url } else { Image::from_base64 })
    });
    Ok(Message::from_parts(role, images.chain([Ok(Part::Text(text.into()))]).collect::<Result<Vec<_>, _>>()?))
}

fn tool_call(call: &Object, made_up_id: String) -> Result<ToolCall, Error> {
    let function: Object = call.required("function")?;
    let CallArguments(arguments) = function.or_default("arguments")?;
    let id = call.optional::<String>("id")?.filter(|id| !id.is_empty()).unwrap_or(made_up_id);
    Ok(ToolCall { id, name: function.required("name")?, arguments })
}

/// Takes the id of the call that a result answers: by that id, or else by the tool's name, or else by order.
fn answered(result: &Object, unanswered: &mut Vec<(String, String)>) -> Result<Option<String>, Error> {
    let (id, name): (&str, &str) = (result.or_default("tool_call_id")?, result.or_default("tool_name")?);
    let at = (unanswered.iter().position(|call| call.0 == id))
        .or_else(|| unanswered.iter().position(|call| call.1 == name))
        .or((!unanswered.is_empty()).then_some(0));
    Ok(at.map(|at| unanswered.remove(at).0))
}

pub(super) fn write_call((index, call): (usize, &ToolCall)) -> Value {
    json!({"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}})
}

/// One of `_messages`.
pub(super) fn appended(message: &Message) -> Value {
    let mut wire = json!({"role": message.role, "content": message.content});
    for (key, value, is_set) in [
        ("thinking", json!(message.reasoning), !message.reasoning.is_empty()),
        (
            "images",
            message.images.iter().map(|(_, image)| image.base64()).collect(),
            !message.images.is_empty(),
        ),
        (
            "tool_calls",
            message.tool_calls.iter().enumerate().map(write_call).collect(),
            !message.tool_calls.is_empty(),
        ),
        ("tool_call_id", json!(message.tool_call_id), message.tool_call_id.is_some()),
        ("is_error", true.into(), message.is_error),
        (OPAQUE_KEY, json!(message.opaque), message.opaque.is_some()),
    ] {
        if is_set {
            wire[key] = value;
        }
    }
    wire
}
