//! Turns the events of one response into deltas.

use std::mem;

use drover_agent::{Delta, Turn};
use drover_chat::{FinishReason, Opaque, Usage};
use serde_json::{Value, json};

use super::KIND;
use crate::calls::PartialCall;
use crate::json::{Loose, remove, set};
use crate::logprobs::token_logprobs;

pub(super) struct Reader<'a> {
    turn: &'a Turn,
    has_started: bool,
    pub(super) has_ended: bool,
    /// Each with its place in the output.
    calls: Vec<(Option<u32>, PartialCall)>,
    /// Reasoning and messages, as a later request takes them back.
    items: Vec<Value>,
    has_reasoned: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(turn: &'a Turn) -> Self {
        Self {
            turn,
            has_started: false,
            has_ended: false,
            calls: Vec::new(),
            items: Vec::new(),
            has_reasoned: false,
        }
    }

    pub(super) fn read(&mut self, event: &Value) -> Vec<Delta> {
        let mut deltas = Vec::new();
        if !mem::replace(&mut self.has_started, true) {
            deltas.push(Delta::Started { prompt_tokens: 0, context: None, nudge_by_default: false });
        }
        let (item, piece) = (&event["item"], event["delta"].text());
        match event["type"].text().trim_start_matches("response.") {
            "output_text.delta" | "refusal.delta" => {
                let logprobs: Vec<_> = event["logprobs"].items().iter().map(token_logprobs).collect();
                deltas.extend((!logprobs.is_empty()).then_some(Delta::Logprobs(logprobs)));
                deltas.push(Delta::Text(piece.into()));
            }
            "reasoning_summary_part.added" if self.has_reasoned => {
                deltas.push(Delta::Reasoning("\n\n".into()))
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                self.has_reasoned = true;
                deltas.push(Delta::Reasoning(piece.into()));
            }
            "function_call_arguments.delta" => self.call(event).arguments.push_str(piece),
            "output_item.added" | "output_item.done" if item["type"] == "function_call" => {
                let call = self.call(event);
                (call.id, call.name) = (item["call_id"].text().into(), item["name"].text().into());
                call.arguments = item["arguments"].text().into();
            }
            "output_item.done" => self.items.extend(replayed(item)),
            "completed" | "incomplete" => deltas.extend(self.finish(&event["response"])),
            _ => {}
        }
        deltas.extend(PartialCall::stream(self.calls.iter_mut().map(|(_, call)| call), self.turn));
        deltas
    }

    fn call(&mut self, event: &Value) -> &mut PartialCall {
        let index = event["output_index"].count();
        let at = self.calls.iter().rposition(|(known, _)| *known == index).unwrap_or_else(|| {
            self.calls.push((index, PartialCall::default()));
            self.calls.len() - 1
        });
        &mut self.calls[at].1
    }

    fn finish(&mut self, response: &Value) -> Vec<Delta> {
        self.has_ended = true;
        let reason = match response["incomplete_details"]["reason"].text() {
            "content_filter" => FinishReason::Refusal,
            _ if response["status"] == "incomplete" => FinishReason::Length,
            _ => FinishReason::Stop,
        };
        let count = |pointer| response["usage"].pointer(pointer).and_then(Loose::count).unwrap_or(0);
        let usage = Usage {
            prompt_tokens: count("/input_tokens"),
            cached_tokens: count("/input_tokens_details/cached_tokens"),
            completion_tokens: count("/output_tokens"),
            reasoning_tokens: count("/output_tokens_details/reasoning_tokens"),
            ..Usage::default()
        };
        let calls = self.calls.drain(..).map(|(_, call)| call).collect();
        let mut deltas = PartialCall::complete_all(calls, &reason, self.turn);
        let opaque = Some(Opaque { kind: KIND.into(), blocks: mem::take(&mut self.items) });
        deltas.push(Delta::End { reason, usage, opaque });
        deltas
    }
}

/// None for an item that would only refer to something stored.
fn replayed(item: &Value) -> Option<Value> {
    let is_whole = item["encrypted_content"].is_string() || !item["content"].items().is_empty();
    match item["type"].text() {
        "reasoning" if is_whole => {
            let mut item = item.clone();
            remove(&mut item, "status");
            Some(item)
        }
        "message" => {
            let text: String = item["content"]
                .items()
                .iter()
                .flat_map(|it| [it["text"].text(), it["refusal"].text()])
                .collect();
            let mut message = json!({"role": "assistant", "content": text});
            set(&mut message, "phase", item["phase"].as_str());
            Some(message)
        }
        _ => None,
    }
}
