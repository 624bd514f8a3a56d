//! A run and its events as JSON, in one form whatever API it came through.

use drover_chat::{Error, Event};
use drover_runs::{Numbered, Run};
use serde_json::{Value, json};

use crate::http::tool_event::tool_event;
use crate::http::{chat, fields, openai};

pub(super) fn run(run: &Run) -> Value {
    json!({
        "id": run.id.to_string(), "object": "run", "status": run.status.label(), "api": run.api, "model": run.model,
        "title": run.title, "background": run.background, "session_id": run.session_id,
        "created_at": run.created_ms / 1000, "ended_at": run.ended_ms.map(|ms| ms / 1000),
        "events": run.events, "approval_id": run.approval_id, "usage": run.usage.map(openai::usage),
        "error": run.error.as_ref().map(error),
    })
}

pub(super) fn event(event: &Numbered) -> Value {
    let mut data = match &event.item {
        Ok(Event::Started { model, prompt_tokens }) => {
            json!({"type": "started", "model": model, "prompt_tokens": prompt_tokens})
        }
        Ok(Event::Text(text)) => json!({"type": "text", "text": text}),
        Ok(Event::Reasoning(text)) => json!({"type": "reasoning", "text": text}),
        Ok(Event::ReasoningSignature(text)) => json!({"type": "reasoning_signature", "signature": text}),
        Ok(Event::Logprobs(tokens)) => {
            json!({"type": "logprobs", "tokens": Vec::from_iter(openai::logprobs(tokens))})
        }
        Ok(Event::ToolArguments { tool_call_id, tool_name, text, .. }) => {
            json!({"type": "tool_arguments", "tool_call_id": tool_call_id, "tool_name": tool_name, "text": text})
        }
        Ok(Event::ToolCall(call)) => {
            json!({"type": "tool_call", "tool_name": call.name, "tool_call_id": call.id, "arguments": call.arguments})
        }
        Ok(Event::Finish(finish)) => json!({
            "type": "finish", "reason": openai::finish_reason(&finish.reason), "usage": openai::usage(finish.usage),
            "timings": fields::timings(finish.timings),
            "messages": Vec::from_iter(finish.messages.iter().map(chat::appended)),
        }),
        Ok(other) => tool_event(other).unwrap_or_default(),
        Err(cause) => json!({"type": "error", "error": error(cause)}),
    };
    (data["number"], data["at_ms"]) = (event.number.into(), event.at_ms.into());
    data
}

/// The stream ends, and the run does not.
pub(super) fn detached(cause: &Error) -> Value {
    json!({"type": "detached", "error": error(cause)})
}

fn error(error: &Error) -> Value {
    json!({"code": error.kind.label(), "message": error.to_string()})
}
