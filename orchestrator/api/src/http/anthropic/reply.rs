//! Writes a message, block by block. One block closes before the next opens, over all turns of the loop.

use drover_chat::{Error, Event, Finish, FinishReason, Request, ToolCall, Usage};
use serde_json::{Value, json};

use super::{UNSIGNED, appended, request};
use crate::http::exchange::Dialect;
use crate::http::fields::{timings, with_retries};
use crate::http::frames::Frames;
use crate::http::json::Object;
use crate::http::message_builder::Gap;
use crate::http::new_id;
use crate::http::tool_event::{Extras, SERVER_NAME, add_files, append};
use crate::status::codes;

pub(in crate::http) struct Reply {
    /// All of the message but its blocks.
    message: Value,
    closed: Vec<Value>,
    open: Option<Value>,
    gap: Gap,
    extras: Extras,
}

impl Dialect for Reply {
    const API: &str = "messages";

    fn read(body: &Object) -> Result<(Request, Self), Error> {
        let ((mut request, warnings), mut reply) = (request::read(body)?, Self::new(body)?);
        if !warnings.is_empty() {
            tracing::warn!("/v1/messages: {}", warnings.join("; "));
            reply.message["_warnings"] = json!(warnings);
        }
        request.sees_approvals = reply.extras.are_live();
        Ok((request, reply))
    }

    fn spelling(&self, field: &str) -> Option<&'static str> {
        match field {
            "stop" => Some("stop_sequences"),
            "response_format" => Some("output_config.format"),
            "reasoning_effort" => Some("output_config.effort"),
            "thinking_budget" => Some("thinking.budget_tokens"),
            _ => None,
        }
    }

    fn started(&mut self, model: String, prompt_tokens: u32) {
        self.message["model"] = model.into();
        self.message["usage"]["input_tokens"] = prompt_tokens.into();
    }

    fn open(&mut self, out: &mut Frames) {
        out.typed(&json!({"type": "message_start", "message": self.message}));
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        if let Some(extra) = self.extras.take(&event) {
            out.typed(&extra);
        }
        match event {
            Event::Text(text) if self.is_open("text") => self.extend("text", &text, out),
            Event::Text(text) => {
                if let Some(text) = self.gap.bridge(&text) {
                    self.extend("text", &text, out);
                }
            }
            Event::Reasoning(text) => self.extend("thinking", &text, out),
            Event::ReasoningSignature(signature) => {
                self.ensure_open("thinking", out);
                self.close(&signature, out);
            }
            Event::ToolArguments { tool_call_id, tool_name, text, for_client: true } => {
                if !self.is_open("tool_use") {
                    let block = json!({"type": "tool_use", "id": tool_call_id, "name": tool_name, "input": {}});
                    self.start(&block, out);
                    self.open = Some(block);
                }
                self.delta(json!({"type": "input_json_delta", "partial_json": text}), out);
            }
            Event::ToolCall(_) if self.is_open("tool_use") => self.close(UNSIGNED, out),
            Event::ToolCall(call) => self.client_call(call, out),
            // The SDKs gather input deltas only for the kinds of block that they know, so this one comes whole.
            Event::ToolStart(ToolCall { id, name, arguments }) => self.complete_block(
                json!({"type": "mcp_tool_use", "id": id, "name": name, "server_name": SERVER_NAME, "input": arguments}),
                out,
            ),
            Event::ToolEnd { tool_call_id, result, is_error, files } => {
                let mut block = json!({
                    "type": "mcp_tool_result", "tool_use_id": tool_call_id, "is_error": is_error,
                    "content": [{"type": "text", "text": result}],
                });
                add_files(&mut block, &files);
                self.complete_block(block, out);
            }
            Event::Finish(finish) => self.finish(finish, out),
            // The rest are extras, or have no place in this API.
            _ => {}
        }
    }

    fn keep_alive(&mut self, out: &mut Frames) {
        out.typed(&json!({"type": "ping"}));
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.typed(&Self::error(error));
    }

    fn error(error: &Error) -> Value {
        super::error(error, codes(error.kind).1)
    }

    fn whole(mut self) -> Value {
        self.message["content"] = self.closed.into();
        self.extras.add_to(&mut self.message);
        self.message
    }
}

impl Reply {
    pub(super) fn new(body: &Object) -> Result<Self, Error> {
        let message = json!({
            "id": new_id("msg_"), "type": "message", "role": "assistant",
            "model": body.or_default::<&str>("model")?,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage(Usage::default()),
        });
        Ok(Self { message, closed: Vec::new(), open: None, gap: Gap::default(), extras: Extras::read(body)? })
    }

    /// Adds to a text or thinking block. Each keeps its words under a key named like its type.
    fn extend(&mut self, kind: &str, text: &str, out: &mut Frames) {
        self.ensure_open(kind, out);
        self.delta(json!({"type": format!("{kind}_delta"), kind: text}), out);
        if let Some(block) = &mut self.open {
            append(&mut block[kind], text);
        }
    }

    fn client_call(&mut self, ToolCall { id, name, arguments }: ToolCall, out: &mut Frames) {
        let mut block = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
        self.start(&block, out);
        block["input"] = arguments.into();
        self.delta(json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}), out);
        self.stop(block, out);
    }

    fn complete_block(&mut self, block: Value, out: &mut Frames) {
        self.start(&block, out);
        self.stop(block, out);
    }

    fn finish(&mut self, finish: Finish, out: &mut Frames) {
        // Whitespace counts as text when it is all that the model wrote.
        if self.closed.is_empty() && self.open.is_none() && !finish.messages.is_empty() {
            let text = self.gap.take();
            self.extend("text", &text, out);
        }
        // A call that was cut off never gets its `content_block_stop`, on which clients run it.
        self.open.take_if(|block| block["type"] == "tool_use");
        self.close(UNSIGNED, out);
        let (stop_reason, stop_sequence) = match finish.reason {
            FinishReason::Stop => ("end_turn", None),
            FinishReason::StopSequence(matched) => ("stop_sequence", Some(matched)),
            FinishReason::Length => ("max_tokens", None),
            FinishReason::ToolCalls => ("tool_use", None),
            FinishReason::Refusal => ("refusal", None),
        };
        let message = &mut self.message;
        message["stop_reason"] = stop_reason.into();
        message["stop_sequence"] = json!(stop_sequence);
        message["usage"] = usage(finish.usage);
        message["timings"] = timings(finish.timings);
        message["_messages"] = appended::write(&finish.messages);
        out.typed(&json!({
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason, "stop_sequence": stop_sequence},
            "usage": message["usage"],
            "timings": message["timings"],
            "_messages": message["_messages"],
        }));
        out.typed(&json!({"type": "message_stop"}));
    }

    fn is_open(&self, kind: &str) -> bool {
        self.open.as_ref().is_some_and(|block| block["type"] == kind)
    }

    fn ensure_open(&mut self, kind: &str, out: &mut Frames) {
        if !self.is_open(kind) {
            let mut block = json!({"type": kind, kind: ""});
            if kind == "thinking" {
                block["signature"] = "".into();
            }
            self.start(&block, out);
            self.open = Some(block);
        }
    }

    /// Closes the open block, if there is one. A thinking block gets the `signature`.
    fn close(&mut self, signature: &str, out: &mut Frames) {
        let Some(mut block) = self.open.take() else { return };
        if block["type"] == "thinking" {
            block["signature"] = signature.into();
            self.delta(json!({"type": "signature_delta", "signature": signature}), out);
        }
        self.stop(block, out);
    }

    fn start(&mut self, block: &Value, out: &mut Frames) {
        self.close(UNSIGNED, out);
        self.gap.take();
        out.typed(
            &json!({"type": "content_block_start", "index": self.closed.len(), "content_block": block}),
        );
    }

    fn delta(&self, delta: Value, out: &mut Frames) {
        out.typed(&json!({"type": "content_block_delta", "index": self.closed.len(), "delta": delta}));
    }

    fn stop(&mut self, block: Value, out: &mut Frames) {
        out.typed(&json!({"type": "content_block_stop", "index": self.closed.len()}));
        self.closed.push(block);
    }
}

/// This API's `input_tokens` leaves the cached ones out.
fn usage(usage: Usage) -> Value {
    let counts = json!({
        "input_tokens": usage.prompt_tokens.saturating_sub(usage.cached_tokens),
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    });
    with_retries(counts, usage)
}
