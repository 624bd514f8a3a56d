//! The loop's own events, in the one JSON form that all routes share.

use drover_chat::{Error, Event, FileCard};
use serde_json::{Value, json};

use super::json::Object;

/// The name under which Anthropic's blocks and OpenAI's items show the server's tools.
pub(super) const SERVER_NAME: &str = "drover";

/// `None` for an event that every API has a form of its own for.
pub(super) fn tool_event(event: &Event) -> Option<Value> {
    Some(match event {
        Event::ToolStart(call) => json!({
            "type": "tool_start", "tool_name": call.name, "tool_call_id": call.id, "arguments": call.arguments,
        }),
        Event::ToolArguments { tool_call_id, tool_name, text, for_client: false } => {
            json!({"type": "tool_arguments", "tool_call_id": tool_call_id, "tool_name": tool_name, "text": text})
        }
        Event::ToolOutput { tool_call_id, text } => {
            json!({"type": "tool_output", "tool_call_id": tool_call_id, "text": text})
        }
        Event::ToolEnd { tool_call_id, result, is_error, files } => json!({
            "type": "tool_end", "tool_call_id": tool_call_id, "result": result, "is_error": is_error, "files": files,
        }),
        Event::ApprovalRequired { tool_call_id, approval_id, tool_name, arguments, preview } => json!({
            "type": "approval_required", "tool_call_id": tool_call_id, "approval_id": approval_id,
            "tool_name": tool_name, "arguments": arguments, "preview": preview,
        }),
        Event::Nudge { attempt } => json!({"type": "nudge", "attempt": attempt}),
        Event::WorkerRestarted { reason } => json!({"type": "worker_restarted", "reason": reason}),
        Event::Started { .. }
        | Event::Text(_)
        | Event::Reasoning(_)
        | Event::ReasoningSignature(_)
        | Event::Logprobs(_)
        | Event::ToolArguments { .. }
        | Event::ToolCall(_)
        | Event::Finish(_) => return None,
    })
}

/// The `_toolEvents` of a whole reply.
#[derive(Default)]
pub(super) struct ToolEvents(Vec<Value>);

impl ToolEvents {
    /// Joins the pieces of a call's output: nobody is watching them arrive.
    pub fn push(&mut self, event: Value) {
        match (self.0.last_mut(), event["text"].as_str()) {
            (Some(last), Some(more))
                if last["type"] == "tool_output" && last["tool_call_id"] == event["tool_call_id"] =>
            {
                append(&mut last["text"], more);
            }
            _ => self.0.push(event),
        }
    }

    pub fn add_to(self, body: &mut Value) {
        if !self.0.is_empty() {
            body["_toolEvents"] = self.0.into();
        }
    }
}

/// For an API's own form of a result, which has no place for them.
pub(super) fn add_files(result: &mut Value, files: &[FileCard]) {
    if !files.is_empty() {
        result["_files"] = json!(files);
    }
}

/// Extends a JSON string in place.
pub(super) fn append(text: &mut Value, more: &str) {
    match text {
        Value::String(text) => text.push_str(more),
        other => *other = more.into(),
    }
}

/// Where the events go on an API whose SDKs mistype unknown frames: nowhere, unless `stream_events` asks.
pub(super) enum Extras {
    Unwanted,
    Streamed,
    Listed(ToolEvents),
}

impl Extras {
    pub fn read(body: &Object) -> Result<Self, Error> {
        Ok(match (body.or_default("stream_events")?, body.or_default("stream")?) {
            (false, _) => Self::Unwanted,
            (true, true) => Self::Streamed,
            (true, false) => Self::Listed(ToolEvents::default()),
        })
    }

    pub fn are_live(&self) -> bool {
        matches!(self, Self::Streamed)
    }

    /// Returns a frame to send. A call's start and end need none, because the API's own frames show them.
    pub fn take(&mut self, event: &Event) -> Option<Value> {
        match self {
            Self::Unwanted => None,
            Self::Streamed if matches!(event, Event::ToolStart(_) | Event::ToolEnd { .. }) => None,
            Self::Streamed => tool_event(event),
            Self::Listed(list) => {
                list.push(tool_event(event)?);
                None
            }
        }
    }

    pub fn add_to(self, body: &mut Value) {
        if let Self::Listed(list) = self {
            list.add_to(body);
        }
    }
}
