//! Parts of a request that OpenAI's APIs share.

use std::collections::HashSet;

use drover_chat::{Error, Image, Message, Part, ResponseFormat, Role, ToolChoice, ToolSpec};
use serde_json::Value;

use crate::http::json::{Content, Field, Object};

pub(in crate::http) fn role(message: &Object) -> Result<Role, Error> {
    match message.required("role")? {
        "system" => Ok(Role::System),
        "developer" => Ok(Role::Developer),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        "tool" => Ok(Role::Tool),
        _ => Err(message.unsupported("role", "system, developer, user, assistant or tool")),
    }
}

pub(in crate::http) fn message(role: Role, content: Content) -> Result<Message, Error> {
    let parts = match content {
        Content::Text(text) => return Ok(Message::new(role, text)),
        Content::Parts(parts) => parts,
    };
    let takes_images = matches!(role, Role::User | Role::Tool);
    let parts = parts.iter().map(|part| match part.required("type")? {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => {
            part.required("text").map(Part::Text)
        }
        "refusal" => part.required("refusal").map(Part::Text),
        "image_url" | "input_image" if takes_images => {
            let url: Field = part.required("image_url")?;
            let url = if url.value.is_object() { url.parse::<Object>()?.required("url")? } else { url };
            url.image(Image::from_url)
        }
        _ => Err(part
            .unsupported("type", "text, or an image from a user or a tool: Drover takes no audio or files")),
    });
    Ok(Message::from_parts(role, parts.collect::<Result<Vec<_>, _>>()?))
}

pub(in crate::http) fn text(content: Content) -> Result<String, Error> {
    Ok(message(Role::Assistant, content)?.content)
}

/// Chat completions put a variant's fields under a key named like its `type`. Responses put them beside it.
fn details<'a>(variant: Object<'a>, kind: &str) -> Result<Object<'a>, Error> {
    Ok(variant.optional(kind)?.unwrap_or(variant))
}

pub(in crate::http) fn response_format(format: Option<Object>) -> Result<Option<ResponseFormat>, Error> {
    let Some(format) = format else { return Ok(None) };
    match format.required("type")? {
        "text" => Ok(None),
        // llama.cpp's clients put a schema beside "json_object".
        "json_object" if format.get("schema").is_none() => Ok(Some(ResponseFormat::JsonObject)),
        "json_object" | "json_schema" => {
            let details = details(format, "json_schema")?;
            let name = details.optional("name")?.unwrap_or_else(|| "response".into());
            Ok(Some(ResponseFormat::JsonSchema {
                name,
                schema: Value::Object(details.required("schema")?),
                strict: details.or_default("strict")?,
            }))
        }
        _ => Err(format.unsupported("type", "text, json_object or json_schema")),
    }
}

/// `allowed_tools` is honoured by taking the other `tools` away. `name_of` reads a reference to a tool.
pub(in crate::http) fn tool_choice(
    body: &Object,
    tools: &mut Vec<ToolSpec>,
    name_of: impl Fn(&Object) -> Result<String, Error>,
) -> Result<ToolChoice, Error> {
    let name = |reference: Object| match reference.required("type")? {
        kind @ ("function" | "custom") => name_of(&details(reference, kind)?),
        _ => Err(reference.unsupported("type", "a function among the request's `tools`")),
    };
    let choice: Object = match body.get("tool_choice") {
        Some(choice) if !choice.value.is_string() => choice.parse()?,
        _ => return mode(body, "tool_choice"),
    };
    if choice.required::<&str>("type")? != "allowed_tools" {
        return Ok(ToolChoice::Named(name(choice)?));
    }
    let allowed = details(choice, "allowed_tools")?;
    let names = allowed.required::<Vec<Object>>("tools")?.into_iter().map(name);
    let names = names.collect::<Result<HashSet<_>, _>>()?;
    tools.retain(|tool| names.contains(&tool.name));
    if tools.len() < names.len() {
        return Err(allowed.invalid("tools", "names a tool that the request does not offer"));
    }
    mode(&allowed, "mode")
}

fn mode(object: &Object, key: &str) -> Result<ToolChoice, Error> {
    match object.optional(key)? {
        None | Some("auto") => Ok(ToolChoice::Auto),
        Some("none") => Ok(ToolChoice::None),
        Some("required") => Ok(ToolChoice::Required),
        Some(_) => Err(object.unsupported(key, "auto, none, required, or an object that names a tool")),
    }
}

pub(in crate::http) fn one_choice(body: &Object, key: &str) -> Result<(), Error> {
    match body.optional::<u32>(key)? {
        None | Some(1) => Ok(()),
        Some(_) => {
            Err(body.invalid(key, "must be 1").hint("send a request for each answer; they run together"))
        }
    }
}

pub(in crate::http) fn include_usage(body: &Object) -> Result<bool, Error> {
    body.optional::<Object>("stream_options")?
        .map_or(Ok(false), |options| options.or_default("include_usage"))
}
