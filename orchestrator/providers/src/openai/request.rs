//! The body of a request, and how it changes for another try.

use drover_agent::Turn;
use drover_chat::{Error, Message, Part, ResponseFormat, Role, ToolCall, ToolChoice, ToolSpec, UNSEEN_IMAGE};
use serde_json::{Map, Value, json};

use super::KIND;
use crate::json::{Loose, decimal, object_schema, remove, set};
use crate::refusal::Refusal;

const TOOL_IMAGES: &str = "The images from those tool results:";

/// The route and the body. Only what the client set is sent, so the server's own defaults hold.
pub(super) fn build(model: &str, turn: &Turn) -> Result<(&'static str, Value), Error> {
    let options = &turn.options;
    let mut body = json!({"model": model, "stream": true, "stream_options": {"include_usage": true}});
    set(&mut body, "temperature", decimal(options.temperature));
    set(&mut body, "top_p", decimal(options.top_p));
    set(&mut body, "top_k", options.top_k);
    set(&mut body, "min_p", decimal(options.min_p));
    set(&mut body, "presence_penalty", decimal(options.presence_penalty));
    set(&mut body, "frequency_penalty", decimal(options.frequency_penalty));
    set(&mut body, "repetition_penalty", decimal(options.repetition_penalty));
    set(&mut body, "seed", options.seed);
    set(&mut body, "stop", options.stop.as_ref().filter(|stops| !stops.is_empty()));
    set(&mut body, "max_tokens", options.max_tokens);
    let biases: Map<_, _> = turn
        .logit_bias
        .iter()
        .map(|&(token, bias)| (token.to_string(), json!(decimal(Some(bias)))))
        .collect();
    set(&mut body, "logit_bias", (!biases.is_empty()).then_some(biases));
    set(&mut body, "ignore_eos", turn.ignore_eos.then_some(true));
    set(&mut body, "response_format", turn.response_format.as_ref().map(response_format));

    if let Some(prompt) = &turn.raw_prompt {
        if turn.logprobs.is_some() {
            return Err(Error::invalid("logprobs", "a provider gives no `logprobs` for a raw prompt")
                .hint("use a chat route"));
        }
        body["prompt"] = prompt.as_str().into();
        return Ok(("completions", body));
    }
    body["messages"] = messages(&turn.messages).into();
    set(&mut body, "reasoning_effort", options.reasoning_effort.as_ref());
    set(&mut body, "chat_template_kwargs", options.chat_template_kwargs.as_ref());
    set(&mut body, "logprobs", turn.logprobs.map(|_| true));
    set(&mut body, "top_logprobs", turn.logprobs);
    if !turn.tools.is_empty() {
        body["tools"] = turn.tools.iter().map(tool).collect();
        set(&mut body, "tool_choice", tool_choice(&turn.tool_choice));
        set(&mut body, "parallel_tool_calls", options.parallel_tool_calls);
    }
    Ok(("chat/completions", body))
}

/// Servers differ over a few fields that the client did not choose. Returns whether one was changed.
pub(super) fn adapt(refusal: &Refusal, body: &mut Value) -> bool {
    // A limit beyond the context's room limits nothing, so it can go.
    let too_many = refusal.blames(&["too large", "in the completion", "output tokens"]);
    if too_many && (remove(body, "max_tokens") || remove(body, "max_completion_tokens")) {
        return true;
    }
    if refusal.blames(&["max_completion_tokens"])
        && let Some(limit) = body.get("max_tokens").cloned()
    {
        body["max_completion_tokens"] = limit;
        return remove(body, "max_tokens");
    }
    if refusal.blames(&["reasoning_content"])
        && let Some(messages) = body.get_mut("messages").and_then(Value::as_array_mut)
    {
        return messages.iter_mut().fold(false, |any, message| remove(message, "reasoning_content") | any);
    }
    if refusal.blames(&["image", "multimodal", "vision"]) && leave_out_tool_images(body) {
        tracing::warn!("the provider's model refused images, so those in tool results are left out");
        return true;
    }
    refusal.blames(&["stream_options"]) && remove(body, "stream_options")
}

fn leave_out_tool_images(body: &mut Value) -> bool {
    let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
    let shown = messages.filter(|message| message["content"][0]["text"] == TOOL_IMAGES);
    shown.map(|message| message["content"] = UNSEEN_IMAGE.into()).count() > 0
}

/// A tool message takes only text, so the images of a turn's results follow them, as the user's.
fn messages(messages: &[Message]) -> Vec<Value> {
    let mut wire = Vec::new();
    for run in messages.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        wire.extend(run.iter().map(message));
        let images = run.iter().filter(|it| it.role == Role::Tool).flat_map(|it| &it.images);
        let parts =
            [Part::Text(TOOL_IMAGES.into())].into_iter().chain(images.map(|(_, it)| Part::Image(it.clone())));
        let shown = Message::from_parts(Role::User, parts);
        wire.extend((!shown.images.is_empty()).then(|| message(&shown)));
    }
    wire
}

fn part(part: Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image(image) => json!({"type": "image_url", "image_url": {"url": image.url()}}),
    }
}

fn message(message: &Message) -> Value {
    // Every server knows `system`, and OpenAI takes it for `developer`.
    let role = if message.role == Role::Developer { Role::System } else { message.role };
    let mut wire = json!({"role": role, "content": message.content});
    if role == Role::User && !message.images.is_empty() {
        wire["content"] = message.parts().into_iter().map(part).collect();
    }
    set(&mut wire, "tool_call_id", message.tool_call_id.as_ref());
    set(&mut wire, "reasoning_content", Some(&message.reasoning).filter(|text| !text.is_empty()));
    if !message.tool_calls.is_empty() {
        wire["tool_calls"] = message.tool_calls.iter().map(call).collect();
        if message.content.is_empty() {
            wire["content"] = Value::Null;
        }
    }
    for block in message.opaque.iter().filter(|opaque| opaque.kind == KIND).flat_map(|opaque| &opaque.blocks)
    {
        set(&mut wire, "reasoning_details", block.get("reasoning_details"));
        if let Some(call) =
            block["call"].count().and_then(|at| wire.pointer_mut(&format!("/tool_calls/{at}")))
        {
            set(call, "extra_content", block.get("extra_content"));
        }
    }
    wire
}

fn call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": json!(call.arguments).to_string()});
    json!({"id": call.id, "type": "function", "function": function})
}

fn tool(spec: &ToolSpec) -> Value {
    let schema = object_schema(&spec.parameters);
    let mut function = json!({"name": spec.name, "description": spec.description, "parameters": schema});
    set(&mut function, "strict", spec.strict.then_some(true));
    json!({"type": "function", "function": function})
}

fn tool_choice(choice: &ToolChoice) -> Option<Value> {
    match choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some("none".into()),
        ToolChoice::Required => Some("required".into()),
        ToolChoice::Named(name) => Some(json!({"type": "function", "function": {"name": name}})),
    }
}

fn response_format(format: &ResponseFormat) -> Value {
    match format {
        ResponseFormat::JsonObject => json!({"type": "json_object"}),
        ResponseFormat::JsonSchema { name, schema, strict } => {
            let name = if name.is_empty() { "response" } else { name };
            let mut details = json!({"name": name, "schema": schema});
            set(&mut details, "strict", strict.then_some(true));
            json!({"type": "json_schema", "json_schema": details})
        }
    }
}
