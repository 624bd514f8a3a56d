//! Turns the chunks of one completion into deltas.

use drover_agent::{Delta, Turn};
use drover_chat::{
    FinishReason, Opaque, Parsed, Parser, ParserConfig, ToolChoice, ToolFormat, ToolSpec, Usage,
};
use serde_json::{Value, json};

use super::KIND;
use crate::calls::PartialCall;
use crate::json::Loose;
use crate::logprobs::token_logprobs;

/// Calls beyond the loop's limit that are read and dropped, for the sake of the usage that follows them.
const SPARE_CALLS: usize = 16;

pub(super) struct Reader<'a> {
    turn: &'a Turn,
    /// For a server that leaves calls and reasoning in the text.
    parser: Option<Parser>,
    parsed_calls: usize,
    started: bool,
    /// Each with the index that the server gave it.
    calls: Vec<(Option<u32>, PartialCall)>,
    /// What the server wants back with this turn: OpenRouter's `reasoning_details`, and Gemini's `extra_content`.
    details: Vec<Value>,
    extras: Vec<Value>,
    reason: Option<FinishReason>,
    failed: bool,
    usage: Option<Usage>,
    /// Stands in for the count of tokens when the server gives none, so that `max_tokens` still runs down.
    pieces: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn new(turn: &'a Turn, format: Option<ToolFormat>) -> Self {
        let parser = format.filter(|_| turn.raw_prompt.is_none()).map(|format| {
            let heal = turn.options.auto_heal_tool_calls != Some(false);
            let mut tools = turn.tools.clone();
            if tools.is_empty() && turn.tool_choice == ToolChoice::None {
                // With no tools at all, the parser would let a call through as text.
                tools.push(ToolSpec::default());
            }
            Parser::new(ParserConfig { format, tools, heal, starts_in_reasoning: false })
                .streaming_arguments(turn.options.stream_tool_arguments == Some(true))
        });
        Self {
            turn,
            parser,
            parsed_calls: 0,
            started: false,
            calls: Vec::new(),
            details: Vec::new(),
            extras: Vec::new(),
            reason: None,
            failed: false,
            usage: None,
            pieces: 0,
        }
    }

    pub(super) fn read(&mut self, chunk: &Value) -> Vec<Delta> {
        let mut deltas = Vec::new();
        self.usage = usage(&chunk["usage"]).or(self.usage);
        if !std::mem::replace(&mut self.started, true) {
            let prompt_tokens = self.usage.unwrap_or_default().prompt_tokens;
            deltas.push(Delta::Started { prompt_tokens, context: None, nudge_by_default: false });
        }
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        let reasoning = first_text([&delta["reasoning_content"], &delta["reasoning"]]);
        let text = first_text([&delta["content"], &choice["text"], &delta["refusal"]]);
        let calls = delta["tool_calls"].items();
        self.pieces += u32::from(reasoning.is_some() || text.is_some() || !calls.is_empty());

        let logprobs: Vec<_> = choice["logprobs"]["content"].items().iter().map(token_logprobs).collect();
        if !logprobs.is_empty() {
            deltas.push(Delta::Logprobs(logprobs));
        }
        deltas.extend(reasoning.map(|text| Delta::Reasoning(text.into())));
        match (text, &mut self.parser) {
            (Some(text), Some(parser)) => {
                for parsed in parser.push(text) {
                    self.parsed_calls +=
                        usize::from(matches!(parsed, Parsed::Call(_) | Parsed::Broken { .. }));
                    deltas.push(parsed.into());
                }
            }
            _ => deltas.extend(text.map(|text| Delta::Text(text.into()))),
        }
        calls.iter().for_each(|piece| self.extend_call(piece));
        deltas.extend(PartialCall::stream(self.calls.iter_mut().map(|(_, call)| call), self.turn));
        delta["reasoning_details"].items().iter().for_each(|piece| self.extend_details(piece));

        match (choice["finish_reason"].text(), choice["stop_reason"].as_str()) {
            ("", _) => {}
            ("error" | "abort" | "insufficient_system_resource", _) => self.failed = true,
            ("length" | "model_length", _) => self.reason = Some(FinishReason::Length),
            ("content_filter", _) => self.reason = Some(FinishReason::Refusal),
            ("stop", Some(stop)) => self.reason = Some(FinishReason::StopSequence(stop.into())),
            _ => self.reason = Some(FinishReason::Stop),
        }
        deltas
    }

    /// Whether the model has gone on making calls far beyond what the loop will take.
    pub(super) fn is_looping(&self) -> bool {
        self.calls.len() + self.parsed_calls > self.turn.max_calls.unwrap_or(0) as usize + SPARE_CALLS
    }

    /// `None` when the stream was cut short. `done` says whether `[DONE]` ended it.
    pub(super) fn finish(self, done: bool) -> Option<Vec<Delta>> {
        let looping = self.is_looping();
        let ended = self.reason.is_some() || looping || (done && self.started);
        if self.failed || !ended {
            return None;
        }
        let reason = self.reason.unwrap_or(FinishReason::Stop);
        let calls = self.calls.into_iter().map(|(_, call)| call).collect();
        let cut_off = looping || matches!(reason, FinishReason::Length | FinishReason::Refusal);
        let rest = self.parser.into_iter().flat_map(|mut parser| parser.finish(cut_off));
        let mut deltas: Vec<_> = rest.map(Delta::from).collect();
        deltas.extend(PartialCall::complete_all(calls, &reason, self.turn));
        let usage = self.usage.unwrap_or(Usage { completion_tokens: self.pieces, ..Usage::default() });
        let details = (!self.details.is_empty()).then(|| json!({"reasoning_details": self.details}));
        let blocks: Vec<_> = details.into_iter().chain(self.extras).collect();
        let opaque = (!blocks.is_empty()).then(|| Opaque { kind: KIND.into(), blocks });
        deltas.push(Delta::End { reason, usage, opaque });
        Some(deltas)
    }

    /// A block of text arrives in pieces, and its signature last.
    fn extend_details(&mut self, piece: &Value) {
        let continues = |last: &&mut Value| {
            let is_text = matches!(piece["type"].text(), "reasoning.text" | "reasoning.summary");
            is_text
                && last["type"] == piece["type"]
                && last["index"] == piece["index"]
                && last["signature"].text().is_empty()
        };
        let Some(last) = self.details.last_mut().filter(continues) else {
            return self.details.push(piece.clone());
        };
        for (key, value) in piece.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            match &mut last[key] {
                Value::String(text) if key == "text" || key == "summary" => text.push_str(value.text()),
                other => *other = value.clone(),
            }
        }
    }

    /// Some servers give every call the index 0, or none, so a new id or a second name also starts a call.
    fn extend_call(&mut self, piece: &Value) {
        let (index, id, function) = (piece["index"].count(), piece["id"].text(), &piece["function"]);
        let name = function["name"].text();
        let continues = |call: &PartialCall| match (id, call.id.as_str()) {
            ("", _) | (_, "") => name.is_empty() || serde_json::from_str::<Value>(&call.arguments).is_err(),
            (id, known) => id == known || name.is_empty(),
        };
        let known = self.calls.iter().rposition(|(at, _)| index.is_none() || *at == index);
        let at = known.filter(|&at| continues(&self.calls[at].1)).unwrap_or_else(|| {
            self.calls.push((index, PartialCall::default()));
            self.calls.len() - 1
        });
        if piece["extra_content"].is_object() {
            self.extras.push(json!({"call": at, "extra_content": piece["extra_content"]}));
        }
        let call = &mut self.calls[at].1;
        if call.id.is_empty() {
            call.id = id.into();
        }
        if call.name != name {
            call.name.push_str(name);
        }
        match &function["arguments"] {
            Value::Null => {}
            Value::String(text) => call.arguments.push_str(text),
            whole => call.arguments = whole.to_string(),
        }
    }
}

fn first_text<const N: usize>(fields: [&Value; N]) -> Option<&str> {
    fields.into_iter().map(Loose::text).find(|text| !text.is_empty())
}

fn usage(usage: &Value) -> Option<Usage> {
    Some(Usage {
        completion_tokens: usage["completion_tokens"].count()?,
        prompt_tokens: usage["prompt_tokens"].count().unwrap_or(0),
        cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].count().unwrap_or(0),
        reasoning_tokens: usage["completion_tokens_details"]["reasoning_tokens"].count().unwrap_or(0),
        ..Usage::default()
    })
}
