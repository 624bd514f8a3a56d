//! Reads the options and tools of a Messages request.

use drover_chat::{Error, Options, Request, ResponseFormat, ToolChoice};
use serde_json::Value;

use super::{conversation, tools};
use crate::http::fields;
use crate::http::json::Object;

const REFUSED: &[(&str, &str)] = &[
    ("mcp_servers", "add the server under [mcp] in the config, and name its tools in `enabled_tools`"),
    ("container", "keep a work folder or a provider's container with `session_id`"),
    ("compaction", "shorten the conversation in the client"),
    ("logprobs", "use /v1/chat/completions"),
];

/// Also gives a warning for each tool that was skipped.
pub(super) fn read(body: &Object) -> Result<(Request, Vec<String>), Error> {
    body.refuse(REFUSED)?;
    if let Some(thread) = body.optional::<Object>("thread")? {
        thread
            .refuse(&[("previous_message_id", "Drover stores no messages: send the whole conversation")])?;
    }
    let mut request = fields::common(body)?;
    request.messages = conversation::read(body)?;
    let warnings;
    (request.tools, warnings) = tools::read(body)?;
    let options = &mut request.options;
    request.prompt_only = options.max_tokens.take_if(|most| *most == 0).is_some();
    options.stop = body.optional("stop_sequences")?.or(options.stop.take());
    if let Some(choice) = body.optional("tool_choice")? {
        request.tool_choice = tool_choice(&choice, options)?;
    }
    if let Some(thinking) = body.optional("thinking")? {
        options.thinking_budget = thinking_budget(&thinking)?.or(options.thinking_budget);
        options.thinking = Some(Value::Object(thinking.map.clone()));
    }
    // `output_format` is the name that the format had in beta.
    let mut format = body.optional("output_format")?;
    if let Some(config) = body.optional::<Object>("output_config")? {
        options.reasoning_effort = config.optional("effort")?.or(options.reasoning_effort.take());
        format = config.optional("format")?.or(format);
    }
    // A system message may change the effort from there on.
    for message in body.required::<Vec<Object>>("messages")? {
        if let Some(config) = message.optional::<Object>("output_config")? {
            options.reasoning_effort = config.optional("effort")?.or(options.reasoning_effort.take());
        }
    }
    request.response_format = format.as_ref().map(response_format).transpose()?;
    Ok((request, warnings))
}

fn tool_choice(choice: &Object, options: &mut Options) -> Result<ToolChoice, Error> {
    if let Some(disable) = choice.optional::<bool>("disable_parallel_tool_use")? {
        options.parallel_tool_calls = Some(!disable);
    }
    match choice.required("type")? {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "any" => Ok(ToolChoice::Required),
        "tool" => Ok(ToolChoice::Named(choice.required("name")?)),
        _ => Err(choice.unsupported("type", "auto, none, any or tool")),
    }
}

fn thinking_budget(thinking: &Object) -> Result<Option<u32>, Error> {
    match thinking.required("type")? {
        "enabled" => thinking.optional("budget_tokens"),
        "disabled" | "between_tools" => Ok(Some(0)),
        "adaptive" => Ok(None),
        _ => Err(thinking.unsupported("type", "enabled, disabled or adaptive")),
    }
}

fn response_format(format: &Object) -> Result<ResponseFormat, Error> {
    if format.required::<&str>("type")? != "json_schema" {
        return Err(format.unsupported("type", "json_schema"));
    }
    Ok(ResponseFormat::JsonSchema {
        name: "response".into(),
        schema: Value::Object(format.required("schema")?),
        strict: false,
    })
}
