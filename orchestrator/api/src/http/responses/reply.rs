//! Writes a response: its life cycle here, and its items in [`Output`].

use drover_chat::{Error, ErrorKind, Event, Finish, FinishReason, Request, ToolCall, Usage};
use drover_runs::{Run, RunId};
use serde_json::{Value, json};

use super::output::{Output, Prose};
use super::tools::Toolset;
use super::{items, request};
use crate::http::exchange::Dialect;
use crate::http::fields::{timings, with_retries};
use crate::http::frames::Frames;
use crate::http::json::Object;
use crate::http::message_builder::Gap;
use crate::http::openai;
use crate::http::tool_event::Extras;

/// A response repeats these fields of its request.
const ECHOED: [&str; 11] = [
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "previous_response_id",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
];

pub(in crate::http) struct Reply {
    /// All of the response but its output.
    response: Value,
    output: Output,
    gap: Gap,
    toolset: Toolset,
    extras: Extras,
}

impl Dialect for Reply {
    const API: &str = "responses";

    fn read(body: &Object) -> Result<(Request, Self), Error> {
        let (request, toolset) = request::read(body, &[])?;
        let reply = Self::new(body, toolset, &Run::new(Self::API, &request), false)?;
        Ok((request, reply))
    }

    fn spelling(&self, field: &str) -> Option<&'static str> {
        match field {
            "messages" => Some("input"),
            "max_tokens" => Some("max_output_tokens"),
            "response_format" => Some("text.format"),
            "reasoning_effort" => Some("reasoning.effort"),
            _ => None,
        }
    }

    fn started(&mut self, model: String, _: u32) {
        self.response["model"] = model.into();
    }

    /// The item, and an event that repeats it.
    fn logprob_copies(&self) -> usize {
        2
    }

    fn open(&mut self, out: &mut Frames) {
        self.announce("created", out);
        self.announce(if self.is_background() { "queued" } else { "in_progress" }, out);
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        if let Some(extra) = self.extras.take(&event) {
            self.output.emit(extra, out);
        }
        let output = &mut self.output;
        match event {
            Event::Started { .. } if self.response["status"] == "queued" => {
                self.response["status"] = "in_progress".into();
                self.announce("in_progress", out);
            }
            Event::Text(text) if output.open == Some(Prose::Message) => {
                output.extend(Prose::Message, &text, out)
            }
            Event::Text(text) => {
                if let Some(text) = self.gap.bridge(&text) {
                    output.extend(Prose::Message, &text, out);
                }
            }
            Event::Reasoning(text) => output.extend(Prose::Reasoning, &text, out),
            Event::ReasoningSignature(signature) => output.sign(&signature, out),
            Event::Logprobs(tokens) => output.logprobs.extend(openai::logprobs(&tokens)),
            Event::ToolArguments { tool_call_id: id, tool_name: name, text, for_client: true } => {
                let item = || {
                    items::client_call(&ToolCall { id, name, arguments: Default::default() }, &self.toolset)
                };
                output.extend_client_call(item, text, out);
            }
            Event::ToolCall(call) => output.client_call(items::client_call(&call, &self.toolset), out),
            Event::ToolStart(call) => {
                self.gap.take();
                output.start_server_call(&call, out);
            }
            Event::ToolEnd { tool_call_id, result, is_error, files } => {
                output.end_server_call(&tool_call_id, &result, is_error, &files, out);
            }
            Event::Finish(finish) => self.finish(finish, out),
            // The rest are extras.
            _ => {}
        }
    }

    /// Codex times the gaps between events, and a comment is not one. But a stream that can be resumed must number
    /// its events alike each time.
    fn keep_alive(&mut self, out: &mut Frames) {
        if self.is_background() { out.comment() } else { self.announce("in_progress", out) }
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        // The run is parked, and only this stream ends. The SDKs raise a frame that has an `error`.
        if self.is_background() && error.kind == ErrorKind::Unavailable {
            let (code, message) = (error.kind.label(), error.to_string());
            let error = Self::error(error)["error"].take();
            return out.typed(&json!({"type": "error", "code": code, "message": message, "error": error}));
        }
        // The API has no event of its own for this.
        if error.kind == ErrorKind::Cancelled {
            self.output.close("incomplete", out);
            return self.end("cancelled", "incomplete", out);
        }
        // Codex compacts after the first code, gives up after the second, and retries after the others.
        let code = match error.kind {
            ErrorKind::ContextOverflow { .. } => error.kind.label(),
            ErrorKind::InvalidRequest | ErrorKind::NotFound | ErrorKind::PermissionDenied => "invalid_prompt",
            ErrorKind::Overloaded => "rate_limit_exceeded",
            _ => "server_error",
        };
        self.response["error"] = json!({"code": code, "message": error.to_string(), "param": error.field});
        self.end("failed", "failed", out);
    }

    fn whole(mut self) -> Value {
        self.response["output"] = self.output.items.into();
        self.extras.add_to(&mut self.response);
        self.response
    }
}

impl Reply {
    /// All that it writes follows from these and the events, so a stored response is shown again by the same code.
    pub(super) fn new(body: &Object, toolset: Toolset, run: &Run, is_stored: bool) -> Result<Self, Error> {
        let mut response = json!({
            "id": response_id(&run.id), "object": "response", "created_at": run.created_ms / 1000, "model": run.model,
            "status": if run.background { "queued" } else { "in_progress" },
            "error": null, "incomplete_details": null, "usage": null,
            "store": is_stored && !run.is_brief, "background": run.background, "truncation": "disabled",
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
        });
        for key in ECHOED {
            if let Some(field) = body.get(key) {
                response[key] = field.value.clone();
            }
        }
        if !toolset.warnings.is_empty() {
            response["_warnings"] = json!(toolset.warnings);
        }
        let (output, extras) = (Output::new(run.id.clone()), Extras::read(body)?);
        Ok(Self { response, output, gap: Gap::default(), toolset, extras })
    }

    pub(super) fn sees_approvals(&self) -> bool {
        self.extras.are_live()
    }

    pub(super) fn skip_to(&mut self, sequence_number: u64) {
        self.output.first_wanted = sequence_number;
    }

    fn finish(&mut self, finish: Finish, out: &mut Frames) {
        // Whitespace counts as text when it is all that the model wrote.
        if self.output.items.is_empty() {
            self.output.extend(Prose::Message, &self.gap.take(), out);
        }
        let cut_by = match finish.reason {
            FinishReason::Length => Some("max_output_tokens"),
            FinishReason::Refusal => Some("content_filter"),
            FinishReason::Stop | FinishReason::StopSequence(_) | FinishReason::ToolCalls => None,
        };
        let status = if cut_by.is_some() { "incomplete" } else { "completed" };
        self.output.close(status, out);
        self.response["incomplete_details"] = json!(cut_by.map(|reason| json!({"reason": reason})));
        self.response["usage"] = usage(finish.usage);
        self.response["timings"] = timings(finish.timings);
        self.response["_messages"] = items::appended(&finish.messages, &self.toolset, &self.output.run);
        self.end(status, status, out);
    }

    fn end(&mut self, status: &str, stage: &str, out: &mut Frames) {
        self.output.drop_open_call();
        self.response["status"] = status.into();
        self.announce(stage, out);
    }

    fn is_background(&self) -> bool {
        self.response["background"] == true
    }

    /// Sends the response as it stands.
    fn announce(&mut self, stage: &str, out: &mut Frames) {
        let mut event = json!({"type": format!("response.{stage}"), "response": self.response});
        event["response"]["output"] = json!(self.output.items);
        self.output.emit(event, out);
    }
}

pub(super) fn response_id(run: &RunId) -> String {
    format!("resp_{}", run.digits())
}

fn usage(usage: Usage) -> Value {
    let counts = json!({
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens.saturating_add(usage.completion_tokens),
    });
    with_retries(counts, usage)
}
