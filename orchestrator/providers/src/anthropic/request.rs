//! The body of a request, and how it changes for another try.

use drover_agent::Turn;
use drover_chat::{Error, ResponseFormat, ToolChoice, ToolSpec};
use serde_json::{Value, json};

use super::hosted::HostedTools;
use super::{messages, schema, thinking};
use crate::json::{Loose, decimal, remove, set};
use crate::refusal::Refusal;

/// The API insists on a limit. A model that allows less says so, and [`adapt`] lowers it.
const DEFAULT_MAX_TOKENS: u32 = 32_000;
const MIN_THINKING_BUDGET: u32 = 1024;
const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
/// The API can hold an answer only to a schema, not to JSON in general.
const JSON_ONLY: &str = "Answer with one JSON object and nothing else: no prose and no code fence.";

pub(super) fn build(model: &str, turn: &Turn, hosted: &HostedTools) -> Result<Value, Error> {
    if turn.logprobs.is_some() {
        return Err(unsupported("logprobs"));
    }
    if !turn.logit_bias.is_empty() {
        return Err(unsupported("logit_bias"));
    }
    if turn.ignore_eos {
        return Err(unsupported("ignore_eos"));
    }
    let options = &turn.options;
    let mut body = prompt(model, turn, hosted)?;
    body["stream"] = true.into();
    set(&mut body, "temperature", decimal(options.temperature));
    set(&mut body, "top_p", decimal(options.top_p));
    set(&mut body, "top_k", options.top_k.filter(|&k| k > 0));
    set(&mut body, "stop_sequences", options.stop.as_ref().filter(|stops| !stops.is_empty()));

    set(&mut body, "thinking", thinking::mode(options));
    limit_tokens(&mut body, options.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));

    match options.reasoning_effort.as_deref() {
        None | Some("none") => {}
        Some("minimal") => body["output_config"]["effort"] = "low".into(),
        Some(effort) => body["output_config"]["effort"] = effort.into(),
    }
    if let Some(ResponseFormat::JsonSchema { schema, .. }) = &turn.response_format {
        body["output_config"]["format"] =
            json!({"type": "json_schema", "schema": schema::enforceable(schema.clone())});
    }
    Ok(body)
}

/// The part of a request that the model reads, which is also what token counting takes.
pub(super) fn prompt(model: &str, turn: &Turn, hosted: &HostedTools) -> Result<Value, Error> {
    if turn.raw_prompt.is_some() {
        return Err(unsupported("prompt").hint("use a chat route"));
    }
    let (mut system, mut messages) = messages::convert(&turn.messages);
    if turn.response_format == Some(ResponseFormat::JsonObject) {
        system.push(json!({"type": "text", "text": JSON_ONLY}));
    }
    // Caching is opt-in, and a loop sends everything again on each turn.
    let marked = turn.messages.iter().any(|message| message.cache_control.is_some())
        || turn.tools.iter().any(|tool| tool.cache_control.is_some());
    if !marked && let Some(blocks) = messages.last_mut().and_then(|last| last["content"].as_array_mut()) {
        messages::mark(blocks, Some(&json!({"type": "ephemeral"})));
    }
    let mut body = json!({"model": model, "messages": messages});
    set(&mut body, "system", (!system.is_empty()).then_some(system));
    let tools: Vec<_> = turn.tools.iter().map(tool).chain(hosted.definitions(&turn.hosted_tools)).collect();
    if !tools.is_empty() {
        body["tools"] = tools.into();
        set(&mut body, "tool_choice", tool_choice(turn));
    }
    Ok(body)
}

/// Continues a paused turn: its content goes back as it came, with no new user message.
pub(super) fn resume(body: &mut Value, content: Vec<Value>, tokens_left: Option<u32>, calls_left: bool) {
    if let Some(messages) = body["messages"].as_array_mut() {
        match messages.last_mut().filter(|last| last["role"] == "assistant").map(|last| &mut last["content"])
        {
            Some(Value::Array(earlier)) => earlier.extend(content),
            _ => messages.push(json!({"role": "assistant", "content": content})),
        }
    }
    if let Some(left) = tokens_left {
        limit_tokens(body, left.min(body["max_tokens"].count().unwrap_or(left)));
    }
    if !calls_left {
        body["tool_choice"] = json!({"type": "none"});
    } else if matches!(body["tool_choice"]["type"].text(), "any" | "tool") {
        remove(&mut body["tool_choice"], "name");
        body["tool_choice"]["type"] = "auto".into();
    }
}

/// Drops or lowers what this model refuses. Returns whether another try is worthwhile.
pub(super) fn adapt(provider: &str, refusal: &Refusal, body: &mut Value, mode_changes: &mut u32) -> bool {
    if refusal.blames(&SAMPLING) && SAMPLING.map(|key| remove(body, key)).contains(&true) {
        tracing::warn!(provider, cause = ?refusal.cause, "retrying without temperature, top_p and top_k");
        return true;
    }
    let is_forced = matches!(body["tool_choice"]["type"].text(), "any" | "tool");
    if is_forced && refusal.blames(&["tool_choice"]) && !refusal.blames(&["thinking"]) {
        tracing::warn!(provider, cause = ?refusal.cause, "asking for the call in words");
        return ask_for_call(body);
    }
    if thinking::adapt(refusal, body, mode_changes) {
        limit_tokens(body, body["max_tokens"].count().unwrap_or(DEFAULT_MAX_TOKENS));
        return true;
    }
    match token_ceiling(refusal) {
        Some(ceiling) if body["max_tokens"].count() > Some(ceiling) => {
            limit_tokens(body, ceiling);
            true
        }
        _ => false,
    }
}

/// The newest models cannot be forced to call a tool.
fn ask_for_call(body: &mut Value) -> bool {
    let tool = body["tool_choice"]["name"]
        .as_str()
        .map_or("one of the tools".into(), |name| format!("the tool `{name}`"));
    remove(&mut body["tool_choice"], "name");
    body["tool_choice"]["type"] = "auto".into();
    let last =
        body["messages"].as_array_mut().and_then(|messages| messages.last_mut()?["content"].as_array_mut());
    last.map(|blocks| blocks.push(json!({"type": "text", "text": format!("Answer by calling {tool}.")})))
        .is_some()
}

/// Reads `max_tokens: ASKED > MOST, which is ...` and `... exceed context limit: INPUT + ASKED > CONTEXT`.
fn token_ceiling(refusal: &Refusal) -> Option<u32> {
    let (before, after) = refusal.cause.split_once(" > ").filter(|_| refusal.blames(&["max_tokens"]))?;
    let most: u32 = after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let input = match before.rsplit_once(" + ") {
        Some((input, _)) => input.rsplit(' ').next()?.parse().ok()?,
        None => 0,
    };
    most.checked_sub(input).filter(|&room| room > 0)
}

/// The thinking budget must stay below the limit, and above the API's minimum.
fn limit_tokens(body: &mut Value, max_tokens: u32) {
    body["max_tokens"] = max_tokens.into();
    if max_tokens <= MIN_THINKING_BUDGET && body["thinking"]["type"] == "enabled" {
        remove(body, "thinking");
    } else if let Some(budget) = body.pointer_mut("/thinking/budget_tokens") {
        *budget = budget.count().unwrap_or(0).clamp(MIN_THINKING_BUDGET, max_tokens - 1).into();
    }
}

fn tool(spec: &ToolSpec) -> Value {
    let schema = schema::for_tool(&spec.parameters);
    let schema = if spec.strict { schema::enforceable(schema) } else { schema };
    let mut tool = json!({"name": spec.name, "description": spec.description, "input_schema": schema});
    set(&mut tool, "strict", spec.strict.then_some(true));
    set(&mut tool, "cache_control", spec.cache_control.as_ref());
    tool
}

fn tool_choice(turn: &Turn) -> Option<Value> {
    let single = turn.options.parallel_tool_calls == Some(false);
    let mut choice = match &turn.tool_choice {
        ToolChoice::None => return Some(json!({"type": "none"})),
        ToolChoice::Auto if !single => return None,
        ToolChoice::Auto => json!({"type": "auto"}),
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Named(name) => json!({"type": "tool", "name": name}),
    };
    set(&mut choice, "disable_parallel_tool_use", single.then_some(true));
    Some(choice)
}

fn unsupported(field: &str) -> Error {
    Error::invalid(field, format!("Anthropic's API has no `{field}`"))
        .hint("leave it out, or use another model")
}
