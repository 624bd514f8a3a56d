//! A response's `output`, and the numbered events that build it item by item.

use drover_chat::{FileCard, ToolCall};
use drover_runs::RunId;
use serde_json::{Value, json};

use super::open_call::OpenCall;
use super::{SIGNATURE_PREFIX, items};
use crate::http::frames::Frames;
use crate::http::openai;
use crate::http::tool_event::{SERVER_NAME, add_files, append};

#[derive(Default)]
pub(super) struct Output {
    pub run: RunId,
    /// The client has had the events before this one.
    pub first_wanted: u64,
    pub items: Vec<Value>,
    /// The kind of the last item, while it still grows.
    pub open: Option<Prose>,
    /// Waiting for the text that they belong to.
    pub logprobs: Vec<Value>,
    open_call: Option<OpenCall>,
    sequence_number: u64,
}

/// The items that stream as text. Each has one content part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prose {
    Message,
    Reasoning,
}

impl Output {
    pub fn new(run: RunId) -> Self {
        Self { run, ..Self::default() }
    }

    pub fn emit(&mut self, mut event: Value, out: &mut Frames) {
        event["sequence_number"] = self.sequence_number.into();
        if self.sequence_number >= self.first_wanted {
            out.typed(&event);
        }
        self.sequence_number += 1;
    }

    pub fn extend(&mut self, prose: Prose, text: &str, out: &mut Frames) {
        let index = self.ensure_open(prose, out);
        let mut delta = json!({"content_index": 0, "delta": text});
        let logprobs = std::mem::take(&mut self.logprobs);
        let part = &mut self.items[index]["content"][0];
        append(&mut part["text"], text);
        if let Some(all) = part.get_mut("logprobs").and_then(Value::as_array_mut) {
            delta["logprobs"] = json!(logprobs);
            all.extend(logprobs);
        }
        self.emit_about(index, &format!("{}.delta", prose.part()), delta, out);
    }

    /// Ends the reasoning that has just streamed.
    pub fn sign(&mut self, signature: &str, out: &mut Frames) {
        let index = self.ensure_open(Prose::Reasoning, out);
        self.items[index]["encrypted_content"] = format!("{SIGNATURE_PREFIX}{signature}").into();
        self.close("completed", out);
    }

    /// Adds to a call to one of the client's tools. `item` is that call without its arguments.
    pub fn extend_client_call(&mut self, item: impl FnOnce() -> Value, piece: String, out: &mut Frames) {
        if self.open_call.is_none() {
            self.open_client_call(item(), out);
        }
        let Some(mut call) = self.open_call.take() else { return };
        let delta = call.delta(piece);
        self.call_delta(&call, &delta, out);
        self.open_call = Some(call);
    }

    /// Sends a finished call to one of the client's tools, or what is left of it.
    pub fn client_call(&mut self, item: Value, out: &mut Frames) {
        if self.open_call.is_none() {
            self.open_client_call(item.clone(), out);
        }
        let Some(call) = self.open_call.take() else {
            let index = self.add(item, out);
            return self.done(index, "completed", out);
        };
        let (whole, sent) = (&item[call.key], self.items[call.index][call.key].as_str().unwrap_or_default());
        // Streamed arguments are whole already, though perhaps spaced otherwise.
        let rest = whole.as_str().and_then(|whole| whole.strip_prefix(sent)).unwrap_or_default();
        self.call_delta(&call, rest, out);
        let done = json!({"name": item["name"], call.key: self.items[call.index][call.key]});
        self.emit_about(call.index, &format!("{}.done", call.events), done, out);
        self.done(call.index, "completed", out);
    }

    /// Takes a call that was cut off out of the output. Codex runs any item that is `done`, whatever its status.
    pub fn drop_open_call(&mut self) {
        if let Some(call) = self.open_call.take() {
            self.items.truncate(call.index);
        }
    }

    fn open_client_call(&mut self, mut item: Value, out: &mut Frames) {
        self.open_call = OpenCall::of(&item, self.items.len());
        if let Some(call) = &self.open_call {
            item[call.key] = "".into();
            self.add(item, out);
        }
    }

    fn call_delta(&mut self, call: &OpenCall, delta: &str, out: &mut Frames) {
        if !delta.is_empty() {
            append(&mut self.items[call.index][call.key], delta);
            self.emit_about(call.index, &format!("{}.delta", call.events), json!({"delta": delta}), out);
        }
    }

    /// The item's id is the call's, which ties it to the loop's other events.
    pub fn start_server_call(&mut self, call: &ToolCall, out: &mut Frames) {
        let item = json!({
            "type": "mcp_call", "id": call.id, "server_label": SERVER_NAME, "name": call.name,
            "arguments": openai::arguments(call), "output": null, "error": null,
        });
        let index = self.add_call(item, "arguments", "mcp_call_arguments", out);
        self.emit_about(index, "mcp_call.in_progress", json!({}), out);
    }

    pub fn end_server_call(
        &mut self,
        id: &str,
        result: &str,
        is_error: bool,
        files: &[FileCard],
        out: &mut Frames,
    ) {
        self.close("completed", out);
        let Some(index) = self.items.iter().rposition(|item| item["id"] == id) else { return };
        self.items[index]["output"] = result.into();
        add_files(&mut self.items[index], files);
        if is_error {
            self.items[index]["error"] = json!({"type": "mcp_tool_execution_error", "content": result});
        }
        let status = if is_error { "failed" } else { "completed" };
        self.emit_about(index, &format!("mcp_call.{status}"), json!({}), out);
        self.done(index, status, out);
    }

    /// Ends the open item, if there is one.
    pub fn close(&mut self, status: &str, out: &mut Frames) {
        let (Some(prose), Some(index)) = (self.open.take(), self.items.len().checked_sub(1)) else { return };
        let part = &mut self.items[index]["content"][0];
        let mut done = json!({"content_index": 0, "text": part["text"]});
        if let Some(all) = part.get_mut("logprobs").and_then(Value::as_array_mut) {
            all.append(&mut self.logprobs);
            done["logprobs"] = json!(all);
        }
        self.emit_about(index, &format!("{}.done", prose.part()), done, out);
        let part = json!({"content_index": 0, "part": self.items[index]["content"][0]});
        self.emit_about(index, "content_part.done", part, out);
        self.done(index, status, out);
    }

    fn ensure_open(&mut self, prose: Prose, out: &mut Frames) -> usize {
        if self.open == Some(prose) {
            return self.items.len() - 1;
        }
        let (item, part) = match prose {
            Prose::Message => (
                json!({"type": "message", "role": "assistant", "content": []}),
                json!({"type": prose.part(), "text": "", "annotations": [], "logprobs": []}),
            ),
            Prose::Reasoning => (
                json!({"type": "reasoning", "summary": [], "content": []}),
                json!({"type": prose.part(), "text": ""}),
            ),
        };
        let index = self.add(item, out);
        self.emit_about(index, "content_part.added", json!({"content_index": 0, "part": part}), out);
        self.items[index]["content"] = json!([part]);
        self.open = Some(prose);
        index
    }

    /// The SDKs add each delta to what the item began with, so `item[key]` begins empty.
    fn add_call(&mut self, mut item: Value, key: &str, events: &str, out: &mut Frames) -> usize {
        let text = std::mem::replace(&mut item[key], "".into());
        let done = json!({"name": item["name"], key: text});
        let index = self.add(item, out);
        self.emit_about(index, &format!("{events}.delta"), json!({"delta": text}), out);
        self.emit_about(index, &format!("{events}.done"), done, out);
        self.items[index][key] = text;
        index
    }

    fn add(&mut self, mut item: Value, out: &mut Frames) -> usize {
        self.close("completed", out);
        let index = self.items.len();
        if item.get("id").is_none() {
            item["id"] = items::id(&item, &self.run, format_args!("o{index}"));
        }
        item["status"] = "in_progress".into();
        self.emit(json!({"type": "response.output_item.added", "output_index": index, "item": item}), out);
        self.items.push(item);
        index
    }

    fn done(&mut self, index: usize, status: &str, out: &mut Frames) {
        self.items[index]["status"] = status.into();
        let event =
            json!({"type": "response.output_item.done", "output_index": index, "item": self.items[index]});
        self.emit(event, out);
    }

    fn emit_about(&mut self, index: usize, name: &str, mut event: Value, out: &mut Frames) {
        event["type"] = format!("response.{name}").into();
        event["item_id"] = self.items[index]["id"].clone();
        event["output_index"] = index.into();
        self.emit(event, out);
    }
}

impl Prose {
    fn part(self) -> &'static str {
        match self {
            Self::Message => "output_text",
            Self::Reasoning => "reasoning_text",
        }
    }
}
