//! Reads `system` and `messages`.

use drover_chat::{Error, Image, Message, Part, Role, ToolCall};
use serde_json::{Value, json};

use super::UNSIGNED;
use crate::http::fields::CallArguments;
use crate::http::json::{Content, Field, Object};
use crate::http::message_builder::MessageBuilder;

/// Claude Code opens its system prompt with this line. It changes on each request, and would defeat the cache.
const BILLING_LINE: &str = "x-anthropic-billing-header:";
const TEXT_ONLY: &str = "text, or an image from a user or a tool: Drover takes no files";

pub(super) fn read(body: &Object) -> Result<Vec<Message>, Error> {
    let messages: Vec<Object> = body.required("messages")?;
    if messages.is_empty() {
        return Err(body.invalid("messages", "is empty").hint("send at least one message"));
    }
    let mut builder = MessageBuilder::default();
    spoken(&mut builder, Role::System, body.or_default("system")?)?;
    let last_user =
        messages.iter().rposition(|message| message.map.get("role").is_some_and(|role| role == "user"));
    for (index, message) in messages.iter().enumerate() {
        let cleared = Some(index) < last_user && message.optional("clear_at")? == Some("next_user_message");
        match message.required("role")? {
            "user" => spoken(&mut builder, Role::User, message.required("content")?)?,
            "system" if cleared => {}
            // It stays in place: moving it to the top would change the cached prefix on every turn.
            "system" => spoken(&mut builder, Role::System, message.or_default("content")?)?,
            "assistant" => assistant(&mut builder, message)?,
            _ => return Err(message.unsupported("role", "user, assistant or system")),
        }
    }
    mark(&mut builder, body)?;
    Ok(builder.into_messages())
}

/// A user's or the system's turn. Its tool results go first, because they must follow their calls.
fn spoken(builder: &mut MessageBuilder, role: Role, content: Content) -> Result<(), Error> {
    let (mut parts, mut marked) = (Vec::new(), None);
    match content {
        Content::Text(text) => parts.push(Part::Text(text.into())),
        Content::Parts(blocks) => {
            for block in blocks {
                match block.required("type")? {
                    "tool_result" | "mcp_tool_result" => {
                        builder.push(tool_result(&block)?);
                        mark(builder, &block)?;
                    }
                    // These change the list of tools, and say nothing.
                    "tool_addition" | "tool_removal" => {}
                    _ => {
                        parts.push(part(&block)?);
                        marked = block.optional("cache_control")?.map(Value::Object).or(marked);
                    }
                }
            }
        }
    }
    if role == Role::System {
        parts.retain_mut(|part| match part {
            Part::Text(text) => {
                *text = without_billing(std::mem::take(text));
                !text.is_empty()
            }
            Part::Image(_) => true,
        });
    }
    if !parts.is_empty() {
        builder.push(Message { cache_control: marked, ..Message::from_parts(role, parts) });
    }
    Ok(())
}

fn without_billing(text: String) -> String {
    match text.strip_prefix(BILLING_LINE) {
        Some(rest) => rest.split_once('\n').unwrap_or_default().1.trim_start_matches('\n').into(),
        None => text,
    }
}

/// One of our replies may hold several turns of the loop, with the server's results between them.
fn assistant(builder: &mut MessageBuilder, message: &Object) -> Result<(), Error> {
    let blocks = match message.or_default("content")? {
        Content::Parts(blocks) => blocks,
        Content::Text(text) => {
            builder.text(text);
            Vec::new()
        }
    };
    for block in &blocks {
        match block.required("type")? {
            "text" => builder.text(block.required("text")?),
            "thinking" => {
                let (thinking, signature) = (block.required("thinking")?, block.or_default("signature")?);
                builder.reasoning(thinking);
                if !matches!(signature, "" | UNSIGNED) {
                    builder.signed(json!({"type": "thinking", "thinking": thinking, "signature": signature}));
                }
            }
            "redacted_thinking" => {
                builder.signed(json!({"type": "redacted_thinking", "data": block.required::<&str>("data")?}));
            }
            "tool_use" | "mcp_tool_use" => {
                let CallArguments(arguments) = block.or_default("input")?;
                builder.call(ToolCall {
                    id: block.required("id")?,
                    name: block.required("name")?,
                    arguments,
                });
            }
            "mcp_tool_result" => builder.push(tool_result(block)?),
            _ => return Err(block.unsupported("type", "the kinds of block that Drover's own replies hold")),
        }
        mark(builder, block)?;
    }
    builder.restore_opaque(message)
}

fn tool_result(block: &Object) -> Result<Message, Error> {
    let parts = match block.or_default("content")? {
        Content::Text(text) => vec![Part::Text(text.into())],
        Content::Parts(blocks) => blocks.iter().map(part).collect::<Result<_, _>>()?,
    };
    Ok(Message {
        tool_call_id: Some(block.required("tool_use_id")?),
        is_error: block.or_default("is_error")?,
        ..Message::from_parts(Role::Tool, parts)
    })
}

fn part(block: &Object) -> Result<Part, Error> {
    if block.required::<&str>("type")? != "image" {
        return block_text(block).map(Part::Text);
    }
    let source: Object = block.required("source")?;
    match source.required("type")? {
        "base64" => source.required::<Field>("data")?.image(Image::from_base64),
        "url" => source.required::<Field>("url")?.image(Image::from_url),
        _ => Err(source.unsupported("type", "base64")),
    }
}

fn text(content: Content) -> Result<String, Error> {
    match content {
        Content::Text(text) => Ok(text.into()),
        Content::Parts(blocks) => {
            Ok(blocks.iter().map(block_text).collect::<Result<Vec<_>, _>>()?.join("\n"))
        }
    }
}

fn block_text(block: &Object) -> Result<String, Error> {
    let (labels, body) = match block.required("type")? {
        "text" => return block.required("text"),
        "tool_reference" => {
            return Ok(format!("{} can now be called.", block.required::<&str>("tool_name")?));
        }
        "search_result" => (["title", "source"], text(block.required("content")?)?),
        "document" => {
            let source: Object = block.required("source")?;
            let body = match source.required("type")? {
                "text" => source.required("data")?,
                "content" => text(source.required("content")?)?,
                _ => return Err(source.unsupported("type", TEXT_ONLY)),
            };
            (["title", "context"], body)
        }
        _ => return Err(block.unsupported("type", TEXT_ONLY)),
    };
    let lines = labels.iter().filter_map(|label| block.optional(label).transpose()).chain([Ok(body)]);
    Ok(lines.collect::<Result<Vec<String>, _>>()?.join("\n"))
}

/// Puts `source`'s cache mark, if it has one, on the latest message.
fn mark(builder: &mut MessageBuilder, source: &Object) -> Result<(), Error> {
    if let (Some(mark), Some(message)) = (source.optional("cache_control")?, builder.last_mut()) {
        message.cache_control = Some(Value::Object(mark));
    }
    Ok(())
}
