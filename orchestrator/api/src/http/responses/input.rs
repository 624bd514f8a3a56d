//! Reads `instructions` and `input`.

use drover_chat::{Error, Message, Role, ToolCall};
use serde_json::{Value, json};

use super::SIGNATURE_PREFIX;
use super::tools::{SEARCH, Toolset, custom_arguments, flat_name};
use crate::http::fields::CallArguments;
use crate::http::json::{Content, Object};
use crate::http::message_builder::MessageBuilder;
use crate::http::openai;

/// The kinds of item that declare tools.
pub(super) const DECLARING: [&str; 3] = ["additional_tools", "configuration_update", "tool_search_output"];

/// Tools that are declared in the middle of the conversation go to `toolset`.
pub(super) fn read(body: &Object, history: &[Object], toolset: &mut Toolset) -> Result<Vec<Message>, Error> {
    let mut builder = MessageBuilder::default();
    if let Some(instructions) = body.optional::<&str>("instructions")?.filter(|text| !text.is_empty()) {
        builder.push(Message::new(Role::System, instructions));
    }
    let (text, own) = match body.or_default("input")? {
        Content::Text(text) => (Some(text), Vec::new()),
        Content::Parts(items) => (None, items),
    };
    for entry in history.iter().chain(&own) {
        item(&mut builder, entry, toolset)?;
        builder.restore_opaque(entry)?;
    }
    if let Some(text) = text {
        builder.push(Message::new(Role::User, text));
    }
    Ok(builder.into_messages())
}

fn item(builder: &mut MessageBuilder, item: &Object, toolset: &mut Toolset) -> Result<(), Error> {
    match item.optional("type")?.unwrap_or("message") {
        "message" => match openai::role(item)? {
            Role::Assistant => builder.text(&openai::text(item.required("content")?)?),
            Role::Tool => return Err(item.unsupported("role", "a `function_call_output` item")),
            role => builder.push(openai::message(role, item.required("content")?)?),
        },
        "agent_message" => builder.push(agent_message(item)?),
        "reasoning" => reasoning(builder, item)?,
        "function_call" => {
            let CallArguments(arguments) = item.or_default("arguments")?;
            builder.call(ToolCall { id: item.required("call_id")?, name: flat_name(item)?, arguments });
        }
        "custom_tool_call" => {
            let arguments = custom_arguments(item.or_default("input")?);
            builder.call(ToolCall { id: item.required("call_id")?, name: flat_name(item)?, arguments });
        }
        "function_call_output" | "custom_tool_call_output" => {
            builder.push(Message {
                tool_call_id: Some(item.required("call_id")?),
                is_error: item.or_default("is_error")?,
                ..openai::message(Role::Tool, item.or_default("output")?)?
            });
        }
        "mcp_call" => server_call(builder, item)?,
        "additional_tools" => toolset.add(&item.required::<Vec<Object>>("tools")?)?,
        "configuration_update" => {
            if let Some(update) = item.optional("tools")? {
                toolset.update(&update)?;
            }
        }
        "tool_search_call" => {
            let CallArguments(arguments) = item.or_default("arguments")?;
            builder.call(ToolCall { id: item.required("call_id")?, name: SEARCH.into(), arguments });
        }
        "tool_search_output" => search_result(builder, item, toolset)?,
        "current_time_reminder" => {
            let time: &str = item.required("current_time")?;
            builder.push(Message::new(Role::Developer, format!("The current time is {time}.")));
        }
        // What OpenAI's own tools left in a conversation that began there. The answers after them remain.
        "mcp_list_tools" | "web_search_call" => {}
        _ => {
            return Err(
                item.unsupported("type", "messages, reasoning, and function or custom calls and outputs")
            );
        }
    }
    Ok(())
}

/// What one of Codex's agents tells another. Only OpenAI can read an encrypted part.
fn agent_message(item: &Object) -> Result<Message, Error> {
    let text = match item.required("content")? {
        Content::Text(text) => text.into(),
        Content::Parts(parts) => {
            let texts = parts.iter().map(|part| Ok(part.optional("text")?.unwrap_or("[encrypted]")));
            texts.collect::<Result<Vec<&str>, Error>>()?.join("\n")
        }
    };
    let author = item.optional::<&str>("author")?.unwrap_or("another agent");
    Ok(Message::new(Role::User, format!("Message from {author}:\n{text}")))
}

fn reasoning(builder: &mut MessageBuilder, item: &Object) -> Result<(), Error> {
    let mut text = openai::text(item.or_default("content")?)?;
    if text.is_empty() {
        text = openai::text(item.or_default("summary")?)?;
    }
    let signature = item.or_default::<&str>("encrypted_content")?.strip_prefix(SIGNATURE_PREFIX);
    if !text.is_empty() {
        builder.reasoning(&text);
    }
    if let Some(signature) = signature {
        builder.signed(json!({"type": "thinking", "thinking": text, "signature": signature}));
    }
    Ok(())
}

/// One item holds both a server tool's call and its result.
fn server_call(builder: &mut MessageBuilder, item: &Object) -> Result<(), Error> {
    let id: &str = item.required("id")?;
    let CallArguments(arguments) = item.or_default("arguments")?;
    builder.call(ToolCall { id: id.into(), name: item.required("name")?, arguments });
    let error = item.get("error").map(|error| match error.value.get("content").unwrap_or(error.value) {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    });
    let is_error = error.is_some();
    builder.push(Message::tool_result(id, item.optional("output")?.or(error).unwrap_or_default(), is_error));
    Ok(())
}

/// The tools that the client found join the others, so the model needs only their names here.
fn search_result(builder: &mut MessageBuilder, item: &Object, toolset: &mut Toolset) -> Result<(), Error> {
    let (tools, mut found) = (item.required::<Vec<Object>>("tools")?, Toolset::default());
    toolset.add(&tools)?;
    found.add(&tools)?;
    let names: Vec<_> = found.specs().into_iter().map(|spec| spec.name).collect();
    let result = format!("Tools found, which can now be called: {}", json!(names));
    builder.push(Message::tool_result(item.required::<&str>("call_id")?, result, false));
    Ok(())
}
