//! Reads a `ChatRequest`.

use drover_chat::{
    Arguments, Error, Image, Message, Options, Part, Request, ResponseFormat, ToolCall, ToolChoice, ToolSpec,
};
use drover_proto::v1;
use serde_json::{Value, json};

pub(super) fn read(wire: v1::ChatRequest) -> Result<Request, Error> {
    let mut logit_bias = Vec::from_iter(wire.logit_bias);
    logit_bias.sort_by_key(|&(token, _)| token);
    let options = Options {
        temperature: wire.temperature,
        top_k: wire.top_k,
        top_p: wire.top_p,
        min_p: wire.min_p,
        presence_penalty: wire.presence_penalty,
        frequency_penalty: wire.frequency_penalty,
        repetition_penalty: wire.repetition_penalty,
        seed: wire.seed,
        stop: Some(wire.stop).filter(|stop| !stop.is_empty()),
        max_tokens: wire.max_tokens,
        reasoning_effort: wire.reasoning_effort,
        thinking_budget: wire.thinking_budget,
        chat_template_kwargs: object("chat_template_kwargs", &wire.chat_template_kwargs.unwrap_or_default())?,
        parallel_tool_calls: wire.parallel_tool_calls,
        enable_tools: wire.enable_tools,
        enabled_tools: wire.enabled_tools.map(|tools| tools.names),
        nudge_tool_calls: wire.nudge_tool_calls,
        auto_heal_tool_calls: wire.auto_heal_tool_calls,
        max_tool_calls_per_message: wire.max_tool_calls_per_message,
        tool_call_timeout: wire.tool_call_timeout,
        confirm_tool_calls: wire.confirm_tool_calls,
        confirm_changes: wire.confirm_changes,
        read_only: wire.read_only,
        constrain_tool_calls: wire.constrain_tool_calls,
        stream_tool_arguments: wire.stream_tool_arguments,
        thinking: None,
        system: None,
    };
    Ok(Request {
        model: wire.model,
        messages: each("messages", wire.messages, message)?,
        raw_prompt: wire.prompt,
        tools: each("tools", wire.tools, tool)?,
        tool_choice: match wire.tool_choice.as_str() {
            "" | "auto" => ToolChoice::Auto,
            "none" => ToolChoice::None,
            "required" => ToolChoice::Required,
            _ => ToolChoice::Named(wire.tool_choice),
        },
        response_format: response_format(wire.response_format.unwrap_or_default())?,
        logprobs: wire.logprobs,
        logit_bias,
        ignore_eos: wire.ignore_eos,
        options,
        session_id: wire.session_id,
        workdir: wire.workdir,
        sees_approvals: true,
        background: wire.background,
        ..Request::default()
    })
}

fn message(path: &str, wire: v1::Message) -> Result<Message, Error> {
    let role = serde_json::from_value(wire.role.into()).map_err(|_| {
        let problem = r#"must be "system", "developer", "user", "assistant" or "tool""#;
        invalid(&format!("{path}.role"), problem)
    })?;
    let opaque = Some(wire.opaque.as_str()).filter(|text| !text.is_empty()).map(serde_json::from_str);
    let altered = |_| invalid(&format!("{path}.opaque"), "must be sent back exactly as it came");
    let parts = each(&format!("{path}.parts"), wire.parts, part)?;
    let said =
        if parts.is_empty() { Message::new(role, wire.content) } else { Message::from_parts(role, parts) };
    Ok(Message {
        reasoning: wire.reasoning,
        tool_calls: each(&format!("{path}.tool_calls"), wire.tool_calls, tool_call)?,
        tool_call_id: Some(wire.tool_call_id).filter(|id| !id.is_empty()),
        is_error: wire.is_error,
        opaque: opaque.transpose().map_err(altered)?,
        cache_control: object(&format!("{path}.cache_control"), &wire.cache_control)?.map(Value::Object),
        ..said
    })
}

fn part(path: &str, wire: v1::Part) -> Result<Part, Error> {
    match wire.kind {
        Some(v1::part::Kind::Text(text)) => Ok(Part::Text(text)),
        Some(v1::part::Kind::Image(bytes)) => {
            Image::new(bytes).map(|image| Part::Image(image.in_field(path))).map_err(|error| error.at(path))
        }
        None => Err(invalid(path, "must have `text` or `image`")),
    }
}

fn tool_call(_: &str, wire: v1::ToolCall) -> Result<ToolCall, Error> {
    Ok(ToolCall { id: wire.id, name: wire.name, arguments: drover_chat::past_arguments(&wire.arguments) })
}

fn tool(path: &str, wire: v1::Tool) -> Result<ToolSpec, Error> {
    let parameters = object(&format!("{path}.parameters"), &wire.parameters)?;
    Ok(ToolSpec {
        name: wire.name,
        description: wire.description,
        parameters: parameters.map_or_else(|| json!({"type": "object", "properties": {}}), Value::Object),
        strict: wire.strict,
        cache_control: object(&format!("{path}.cache_control"), &wire.cache_control)?.map(Value::Object),
    })
}

fn response_format(wire: v1::ResponseFormat) -> Result<Option<ResponseFormat>, Error> {
    const SCHEMA: &str = "response_format.schema";
    match (wire.r#type.as_str(), object(SCHEMA, &wire.schema)?) {
        ("" | "text", None) => Ok(None),
        ("json_object", None) => Ok(Some(ResponseFormat::JsonObject)),
        ("" | "json_schema", Some(schema)) => {
            let name = if wire.name.is_empty() { "response".into() } else { wire.name };
            Ok(Some(ResponseFormat::JsonSchema { name, schema: schema.into(), strict: wire.strict }))
        }
        ("json_schema", None) => Err(invalid(SCHEMA, "is required")),
        ("text" | "json_object", Some(_)) => Err(invalid(SCHEMA, r#"needs the type "json_schema""#)),
        _ => Err(invalid("response_format.type", r#"must be "text", "json_object" or "json_schema""#)),
    }
}

fn each<W, T>(path: &str, items: Vec<W>, read: fn(&str, W) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    items.into_iter().enumerate().map(|(index, item)| read(&format!("{path}[{index}]"), item)).collect()
}

/// A JSON object that travels as text. Empty text is an unset field.
fn object(field: &str, text: &str) -> Result<Option<Arguments>, Error> {
    if text.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str(text) {
        Ok(Value::Object(object)) => Ok(Some(object)),
        Ok(_) => Err(invalid(field, "must hold a JSON object")),
        Err(error) => Err(invalid(field, &format!("must hold a JSON object: {error}"))),
    }
}

fn invalid(field: &str, problem: &str) -> Error {
    Error::invalid(field, format!("`{field}` {problem}"))
}
