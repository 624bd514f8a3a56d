//! Reads a chat completion request.

use drover_chat::{Error, Message, Request, Role, ToolCall, ToolSpec};
use serde_json::Value;

use crate::http::fields::{self, CallArguments};
use crate::http::json::Object;
use crate::http::{message_builder, openai};

const TEXT_ONLY: &str = "Drover's models write text only";

const REFUSED: &[(&str, &str)] = &[
    ("functions", "use `tools`"),
    ("function_call", "use `tool_choice`"),
    ("audio", TEXT_ONLY),
    ("moderation", "leave it out"),
    ("web_search_options", "name a provider's `web_search` in `enabled_tools`"),
];

pub(super) fn read(body: &Object) -> Result<Request, Error> {
    body.refuse(REFUSED)?;
    openai::one_choice(body, "n")?;
    if body.or_default::<Vec<&str>>("modalities")?.iter().any(|&modality| modality != "text") {
        return Err(body.invalid("modalities", r#"must be ["text"]"#).hint(TEXT_ONLY));
    }
    let mut request = fields::common(body)?;
    request.messages =
        body.required::<Vec<Object>>("messages")?.iter().map(message).collect::<Result<_, _>>()?;
    request.tools = body.or_default::<Vec<Object>>("tools")?.iter().map(tool).collect::<Result<_, _>>()?;
    request.tool_choice = openai::tool_choice(body, &mut request.tools, |tool| tool.required("name"))?;
    request.response_format = openai::response_format(body.optional("response_format")?)?;
    request.options.max_tokens = body.optional("max_completion_tokens")?.or(request.options.max_tokens);
    request.logprobs = match (body.or_default("logprobs")?, body.or_default("top_logprobs")?) {
        (true, top) => Some(top),
        (false, 0) => None,
        (false, _) => return Err(body.invalid("top_logprobs", "needs `logprobs: true`")),
    };
    request.sees_approvals = body.or_default("stream")?;
    Ok(request)
}

fn message(message: &Object) -> Result<Message, Error> {
    message.refuse(&[("function_call", "use `tool_calls`"), ("audio", TEXT_ONLY)])?;
    let role = openai::role(message)?;
    let content = match role {
        Role::Assistant | Role::Tool => message.or_default("content")?,
        _ => message.required("content")?,
    };
    // Some clients echo the reasoning under the name that other servers use.
    let other_name = message.map.get("reasoning").and_then(Value::as_str);
    let calls: Vec<Object> = message.or_default("tool_calls")?;
    Ok(Message {
        reasoning: message.optional("reasoning_content")?.or(other_name).unwrap_or_default().into(),
        tool_calls: calls.iter().map(tool_call).collect::<Result<_, _>>()?,
        tool_call_id: (role == Role::Tool).then(|| message.required("tool_call_id")).transpose()?,
        is_error: message.or_default("is_error")?,
        opaque: message_builder::opaque(message)?,
        cache_control: message.optional("cache_control")?.map(Value::Object),
        ..openai::message(role, content)?
    })
}

fn tool_call(call: &Object) -> Result<ToolCall, Error> {
    let function: Object = call.required("function")?;
    let CallArguments(arguments) = function.or_default("arguments")?;
    Ok(ToolCall { id: call.required("id")?, name: function.required("name")?, arguments })
}

fn tool(tool: &Object) -> Result<ToolSpec, Error> {
    match tool.optional("type")? {
        None | Some("function") => fields::function(&tool.required("function")?, "parameters"),
        Some(_) => Err(tool.unsupported("type", "function tools here; /v1/responses also takes custom ones")),
    }
}
