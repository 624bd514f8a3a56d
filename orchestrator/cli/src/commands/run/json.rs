//! `--json`: one flat object for each event.

use std::io::{self, Write};
use std::path::Path;

use drover_proto::v1::File;
use drover_proto::v1::chat_event::Event;
use serde_json::{Value, json};

use crate::client::Refusal;
use crate::signals::Interrupted;

pub fn event(event: &Event) -> io::Result<()> {
    let object = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
    print(&match event {
        Event::Text(text) => json!({"type": "text", "text": text}),
        Event::Reasoning(text) => json!({"type": "reasoning", "text": text}),
        Event::ToolArguments(call) => json!({
            "type": "tool_arguments", "tool_call_id": call.tool_call_id, "tool_name": call.tool_name, "text": call.text,
        }),
        Event::ToolStart(call) => json!({
            "type": "tool_start",
            "tool_name": call.tool_name,
            "tool_call_id": call.tool_call_id,
            "arguments": object(&call.arguments),
        }),
        Event::ToolOutput(output) => {
            json!({"type": "tool_output", "tool_call_id": output.tool_call_id, "text": output.text})
        }
        Event::ToolEnd(end) => {
            let file = |it: &File| json!({"id": it.id, "name": it.name, "bytes": it.bytes, "media_type": it.media_type});
            json!({
                "type": "tool_end", "tool_call_id": end.tool_call_id, "result": end.result, "is_error": end.is_error,
                "files": Vec::from_iter(end.files.iter().map(file)),
            })
        }
        Event::ApprovalRequired(call) => json!({
            "type": "approval_required",
            "tool_call_id": call.tool_call_id,
            "approval_id": call.approval_id,
            "tool_name": call.tool_name,
            "arguments": object(&call.arguments),
            "preview": Some(&call.preview).filter(|diff| !diff.is_empty()),
        }),
        Event::Nudge(nudge) => json!({"type": "nudge", "attempt": nudge.attempt}),
        Event::WorkerRestarted(restart) => json!({"type": "worker_restarted", "reason": restart.reason}),
        Event::Finish(finish) => {
            let (usage, timings) = (finish.usage.unwrap_or_default(), finish.timings.unwrap_or_default());
            json!({
                "type": "finish",
                "reason": finish.reason,
                "prompt_tokens": usage.prompt_tokens,
                "cached_tokens": usage.cached_tokens,
                "completion_tokens": usage.completion_tokens,
                "reasoning_tokens": usage.reasoning_tokens,
                "queue_ms": timings.queue_ms,
                "load_ms": timings.load_ms,
                "prompt_ms": timings.prompt_ms,
                "generation_ms": timings.generation_ms,
            })
        }
        Event::Started(_) | Event::ReasoningSignature(_) | Event::Logprobs(_) | Event::ToolCall(_) => {
            return Ok(());
        }
    })
}

pub fn saved(file: &File, path: &Path) -> io::Result<()> {
    print(&json!({"type": "file_saved", "id": file.id, "path": path.to_string_lossy()}))
}

pub fn background(id: &str) -> io::Result<()> {
    print(&json!({"type": "background", "id": id}))
}

/// The last line of a run that failed, in place of `finish`.
pub fn error(error: &anyhow::Error) {
    let label = error.downcast_ref::<Refusal>().and_then(Refusal::label);
    let code = label.unwrap_or(if error.is::<Interrupted>() { "interrupted" } else { "failed" });
    let _ = print(&json!({"type": "error", "code": code, "message": format!("{error:#}")}));
}

fn print(line: &Value) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}
