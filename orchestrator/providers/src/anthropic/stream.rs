//! Turns the frames of a turn, which may span several paused messages, into deltas.

use std::collections::VecDeque;

use drover_agent::{Delta, Turn};
use drover_chat::{Arguments, FinishReason, Opaque, ToolCall, Usage};
use serde_json::{Value, json};

use super::{KIND, hosted};
use crate::calls::PartialCall;
use crate::json::{Loose, set};

const MAX_CONTAINER_ID_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Reader {
    started: bool,
    message: Received,
    /// Of the messages before the last pause.
    earlier_blocks: Vec<Value>,
    earlier_usage: Usage,
    /// Held to the end, when it is known whether the last one was cut off.
    calls: Vec<PartialCall>,
    /// The ids of hosted calls that await their results.
    running: VecDeque<String>,
    pub(super) hosted_calls: u32,
    /// A container to keep, or `None` inside when the last one has expired.
    pub(super) container_news: Option<Option<String>>,
    deltas: Vec<Delta>,
}

/// One message, as far as it has come.
#[derive(Default)]
struct Received {
    blocks: Vec<Value>,
    open: Vec<OpenBlock>,
    stop_reason: String,
    stop_sequence: String,
    stopped: bool,
    /// `prompt_tokens` here is only what was neither read from the cache nor written to it.
    usage: Usage,
    cache_writes: u32,
}

struct OpenBlock {
    index: Option<u32>,
    block: Value,
    call: PartialCall,
}

impl Reader {
    pub(super) fn read(&mut self, frame: &Value, turn: &Turn) -> Vec<Delta> {
        let kind = frame["type"].text();
        let message = if kind == "message_start" { &frame["message"] } else { &frame["delta"] };
        self.message.count(&message["usage"]);
        self.message.count(&frame["usage"]);
        if !self.started && kind != "ping" {
            self.started = true;
            let prompt_tokens = self.message.usage().prompt_tokens;
            self.deltas.push(Delta::Started { prompt_tokens, context: None, nudge_by_default: false });
        }
        let container = &message["container"];
        if let Some(id) = container["id"].as_str().or(container.as_str())
            && (1..=MAX_CONTAINER_ID_BYTES).contains(&id.len())
        {
            self.container_news = Some(Some(id.into()));
        }
        let index = frame["index"].count();
        match kind {
            "content_block_start" => self.open(index, &frame["content_block"]),
            "content_block_delta" => self.extend(index, &frame["delta"]),
            "content_block_stop" => self.close(index),
            "message_delta" if message["stop_reason"].is_string() => {
                self.message.stop_reason = message["stop_reason"].text().into();
                self.message.stop_sequence = message["stop_sequence"].text().into();
            }
            "message_stop" => {
                while let Some(open) = self.message.open.first() {
                    self.close(open.index);
                }
                self.message.stopped = true;
            }
            _ => {}
        }
        self.stream_calls(turn);
        std::mem::take(&mut self.deltas)
    }

    fn stream_calls(&mut self, turn: &Turn) {
        let open = self.message.open.iter_mut().filter(|open| open.block["type"] == "tool_use");
        self.deltas
            .extend(PartialCall::stream(self.calls.iter_mut().chain(open.map(|open| &mut open.call)), turn));
    }

    pub(super) fn stopped(&self) -> bool {
        self.message.stopped
    }

    pub(super) fn paused(&self) -> bool {
        self.message.stop_reason == "pause_turn"
    }

    pub(super) fn spent(&self) -> u32 {
        self.earlier_usage.completion_tokens.saturating_add(self.message.usage.completion_tokens)
    }

    /// Readies for the next message, and returns the content of the paused one.
    pub(super) fn resume(&mut self) -> Vec<Value> {
        let paused = std::mem::take(&mut self.message);
        self.earlier_usage += paused.usage();
        self.earlier_blocks.extend(paused.blocks.iter().cloned());
        paused.blocks
    }

    pub(super) fn finish(mut self, turn: &Turn) -> Vec<Delta> {
        let reason = match self.message.stop_reason.as_str() {
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => FinishReason::Length,
            "refusal" | "schema_enforcement_failed" => FinishReason::Refusal,
            "stop_sequence" => FinishReason::StopSequence(self.message.stop_sequence.clone()),
            _ => FinishReason::Stop,
        };
        self.resume();
        let mut deltas = PartialCall::complete_all(self.calls, &reason, turn);
        // Beside a call of ours, a hosted one waits for the next turn. Otherwise it will never end.
        if deltas.is_empty() || reason != FinishReason::Stop {
            for tool_call_id in self.running {
                self.earlier_blocks.retain(|block| block["id"] != tool_call_id);
                deltas.push(Delta::HostedEnd {
                    tool_call_id,
                    result: "Error: interrupted".into(),
                    is_error: true,
                });
            }
        }
        let opaque = Some(Opaque { kind: KIND.into(), blocks: self.earlier_blocks });
        deltas.push(Delta::End { reason, usage: self.earlier_usage, opaque });
        deltas
    }

    fn open(&mut self, index: Option<u32>, block: &Value) {
        if !block.is_object() {
            return;
        }
        match (block["type"].text(), block["text"].text(), block["thinking"].text()) {
            ("text", text, _) if !text.is_empty() => self.deltas.push(Delta::Text(text.into())),
            ("thinking", _, text) if !text.is_empty() => self.deltas.push(Delta::Reasoning(text.into())),
            _ => {}
        }
        let (id, name) = (block["id"].text().into(), block["name"].text().into());
        let call = PartialCall { id, name, ..PartialCall::default() };
        self.message.open.push(OpenBlock { index, block: block.clone(), call });
    }

    fn extend(&mut self, index: Option<u32>, delta: &Value) {
        let kind = delta["type"].text().trim_end_matches("_delta");
        if self.message.find(index).is_none() && matches!(kind, "text" | "thinking") {
            self.open(index, &json!({"type": kind}));
        }
        let Some(open) = self.message.find(index).and_then(|at| self.message.open.get_mut(at)) else {
            return;
        };
        let piece = delta[kind].text();
        match kind {
            "text" | "thinking" | "signature" => match &mut open.block[kind] {
                Value::String(text) => text.push_str(piece),
                absent => *absent = piece.into(),
            },
            "input_json" => open.call.arguments.push_str(delta["partial_json"].text()),
            "citations" => match &mut open.block["citations"] {
                Value::Array(citations) => citations.push(delta["citation"].clone()),
                absent => *absent = json!([delta["citation"]]),
            },
            _ => {}
        }
        match kind {
            "text" => self.deltas.push(Delta::Text(piece.into())),
            "thinking" => self.deltas.push(Delta::Reasoning(piece.into())),
            _ => {}
        }
    }

    fn close(&mut self, index: Option<u32>) {
        let Some(at) = self.message.find(index) else { return };
        let OpenBlock { mut block, mut call, .. } = self.message.open.remove(at);
        let input = &mut call.arguments;
        let kind = block["type"].text().to_owned();
        if kind.ends_with("tool_use") {
            if input.is_empty() && block["input"].as_object().is_some_and(|whole| !whole.is_empty()) {
                *input = block["input"].to_string();
            }
            block["input"] = serde_json::from_str::<Arguments>(input).unwrap_or_default().into();
            let fresh = block["id"].text().is_empty().then(|| ToolCall::new("", Arguments::new()).id);
            set(&mut block, "id", fresh);
        }
        match kind.as_str() {
            "tool_use" => self.calls.push(PartialCall { id: block["id"].text().into(), ..call }),
            "server_tool_use" => {
                let call = hosted::call(&block);
                self.hosted_calls += 1;
                self.running.push_back(call.id.clone());
                self.deltas.push(Delta::HostedStart(call));
            }
            "thinking" if !block["signature"].text().is_empty() => {
                self.deltas.push(Delta::ReasoningSignature(block["signature"].text().into()));
            }
            "text" if block["text"].text().is_empty() => return,
            _ if kind.ends_with("_tool_result") => self.end_hosted_call(&mut block),
            _ => {}
        }
        self.message.blocks.push(block);
    }

    fn end_hosted_call(&mut self, block: &mut Value) {
        if block["tool_use_id"].text().is_empty() {
            set(block, "tool_use_id", self.running.front());
        }
        let tool_call_id = block["tool_use_id"].text().to_owned();
        self.running.retain(|id| *id != tool_call_id);
        let outcome = hosted::result(&block["content"]);
        if outcome == Err("container_expired") {
            self.container_news = Some(None);
        }
        let is_error = outcome.is_err();
        let result = outcome.unwrap_or_else(|code| format!("Error: {code}"));
        self.deltas.push(Delta::HostedEnd { tool_call_id, result, is_error });
    }
}

impl Received {
    /// A frame without an index means the newest block.
    fn find(&self, index: Option<u32>) -> Option<usize> {
        self.open.iter().rposition(|open| index.is_none() || open.index == index)
    }

    /// Counts are totals so far, and any of them may be absent.
    fn count(&mut self, usage: &Value) {
        let fields = [
            (&mut self.usage.prompt_tokens, &usage["input_tokens"]),
            (&mut self.usage.cached_tokens, &usage["cache_read_input_tokens"]),
            (&mut self.cache_writes, &usage["cache_creation_input_tokens"]),
            (&mut self.usage.completion_tokens, &usage["output_tokens"]),
            (&mut self.usage.reasoning_tokens, &usage["output_tokens_details"]["thinking_tokens"]),
        ];
        for (total, count) in fields {
            *total = count.count().unwrap_or(*total);
        }
    }

    fn usage(&self) -> Usage {
        let cached = self.usage.cached_tokens.saturating_add(self.cache_writes);
        Usage { prompt_tokens: self.usage.prompt_tokens.saturating_add(cached), ..self.usage }
    }
}
