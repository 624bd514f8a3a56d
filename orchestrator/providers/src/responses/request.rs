//! The body of a request, and how it changes for another try.

use drover_agent::Turn;
use drover_chat::{Error, Message, Part, ResponseFormat, Role, ToolCall, ToolChoice, ToolSpec};
use serde_json::{Value, json};

use super::KIND;
use crate::json::{Loose, decimal, object_schema, remove, set};
use crate::refusal::Refusal;

/// The API refuses a lower limit.
const MIN_OUTPUT_TOKENS: u32 = 16;

pub(super) fn build(model: &str, turn: &Turn) -> Result<Value, Error> {
    let options = &turn.options;
    let stops = options.stop.as_ref().is_some_and(|stops| !stops.is_empty());
    let lacking =
        [("stop", stops), ("logit_bias", !turn.logit_bias.is_empty()), ("ignore_eos", turn.ignore_eos)];
    if let Some((field, _)) = lacking.into_iter().find(|(_, is_set)| *is_set) {
        return Err(unsupported(field));
    }
    let mut body = prompt(model, turn)?;
    (body["stream"], body["store"]) = (true.into(), false.into());
    let logprobs = turn.logprobs.map(|_| "message.output_text.logprobs");
    body["include"] = ["reasoning.encrypted_content"].into_iter().chain(logprobs).collect();
    set(&mut body, "top_logprobs", turn.logprobs);
    set(&mut body, "temperature", decimal(options.temperature));
    set(&mut body, "top_p", decimal(options.top_p));
    set(&mut body, "max_output_tokens", options.max_tokens.map(|most| most.max(MIN_OUTPUT_TOKENS)));
    set(
        &mut body,
        "reasoning",
        options.reasoning_effort.as_ref().map(|it| json!({"effort": it, "summary": "auto"})),
    );
    Ok(body)
}

/// The part of a request that the model reads, which is also what token counting takes.
pub(super) fn prompt(model: &str, turn: &Turn) -> Result<Value, Error> {
    if turn.raw_prompt.is_some() {
        return Err(unsupported("prompt").hint("use a chat route"));
    }
    let mut body = json!({"model": model, "input": Vec::from_iter(turn.messages.iter().flat_map(items))});
    set(&mut body, "text", turn.response_format.as_ref().map(|it| json!({"format": response_format(it)})));
    if !turn.tools.is_empty() {
        body["tools"] = turn.tools.iter().map(tool).collect();
        body["tool_choice"] = match &turn.tool_choice {
            ToolChoice::Auto => "auto".into(),
            ToolChoice::None => "none".into(),
            ToolChoice::Required => "required".into(),
            ToolChoice::Named(name) => json!({"type": "function", "name": name}),
        };
        set(&mut body, "parallel_tool_calls", turn.options.parallel_tool_calls);
    }
    Ok(body)
}

/// Drops what this model or account refuses. Returns whether another try is worthwhile.
pub(super) fn adapt(refusal: &Refusal, body: &mut Value) -> bool {
    let is_reasoning = |item: &mut Value| item["type"] == "reasoning";
    if refusal.blames(&["encrypted", "of type 'reasoning'"])
        && let Some(input) = body["input"].as_array_mut()
        && input.extract_if(.., is_reasoning).count() > 0
    {
        return true;
    }
    refusal.blames(&["encrypted"]) && remove(body, "include")
        || refusal.blames(&["summar"]) && body.get_mut("reasoning").is_some_and(|it| remove(it, "summary"))
        || ["temperature", "top_p"].into_iter().any(|key| refusal.blames(&[key]) && remove(body, key))
}

fn items(message: &Message) -> Vec<Value> {
    match message.role {
        Role::Assistant => assistant(message),
        Role::Tool => {
            vec![
                json!({"type": "function_call_output", "call_id": message.tool_call_id, "output": content(message)}),
            ]
        }
        role => vec![json!({"role": role, "content": content(message)})],
    }
}

/// The provider's own reasoning and messages in their order, and then the calls that the loop accepted.
fn assistant(message: &Message) -> Vec<Value> {
    let own = message.opaque.iter().filter(|opaque| opaque.kind == KIND).flat_map(|opaque| &opaque.blocks);
    let mut items: Vec<_> = own.cloned().collect();
    if !message.content.is_empty() && !items.iter().any(|item| item["role"] == "assistant") {
        items.push(json!({"role": "assistant", "content": message.content}));
    }
    let call = |ToolCall { id, name, arguments }: &ToolCall| json!({"type": "function_call", "call_id": id, "name": name, "arguments": json!(arguments).to_string()});
    items.extend(message.tool_calls.iter().map(call));
    // Reasoning that led to nothing is refused.
    while items.pop_if(|last| last["type"].text() == "reasoning").is_some() {}
    items
}

fn content(message: &Message) -> Value {
    let part = |part| match part {
        Part::Text(text) => json!({"type": "input_text", "text": text}),
        Part::Image(image) => json!({"type": "input_image", "image_url": image.url(), "detail": "auto"}),
    };
    if message.images.is_empty() {
        json!(message.content)
    } else {
        message.parts().into_iter().map(part).collect()
    }
}

/// `strict` is always sent, since this API would otherwise assume it.
fn tool(ToolSpec { name, description, parameters, strict, .. }: &ToolSpec) -> Value {
    json!({
        "type": "function", "name": name, "description": description,
        "parameters": object_schema(parameters), "strict": strict,
    })
}

fn response_format(format: &ResponseFormat) -> Value {
    match format {
        ResponseFormat::JsonObject => json!({"type": "json_object"}),
        ResponseFormat::JsonSchema { name, schema, strict } => {
            let name = if name.is_empty() { "response" } else { name };
            json!({"type": "json_schema", "name": name, "schema": schema, "strict": strict})
        }
    }
}

fn unsupported(field: &str) -> Error {
    Error::invalid(field, format!("the Responses API has no `{field}`"))
        .hint("leave it out, or use another model")
}
