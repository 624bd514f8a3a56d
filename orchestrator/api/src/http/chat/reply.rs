//! Writes a chat completion, in chunks or whole.

use drover_chat::{Error, Event, Finish, Message, Request, ToolCall};
use serde_json::{Value, json};

use super::request;
use crate::http::exchange::Dialect;
use crate::http::fields::timings;
use crate::http::frames::Frames;
use crate::http::json::Object;
use crate::http::message_builder::{OPAQUE_KEY, content};
use crate::http::openai::{self, Envelope};
use crate::http::tool_event::{ToolEvents, append, tool_event};

const CHUNK: &str = "chat.completion.chunk";

pub(in crate::http) struct Reply {
    envelope: Envelope,
    max_tokens_key: Option<&'static str>,
    calls: Vec<Value>,
    /// The next call has begun to stream.
    call_is_open: bool,
    /// Waiting for the chunk that holds their text.
    logprobs: Vec<Value>,
    /// Only when the reply is sent whole.
    whole: Option<Whole>,
}

struct Whole {
    message: Value,
    logprobs: Option<Vec<Value>>,
    events: ToolEvents,
    finish: Option<Finish>,
}

impl Dialect for Reply {
    const API: &str = "chat_completions";

    fn read(body: &Object) -> Result<(Request, Self), Error> {
        let request = request::read(body)?;
        let streams: bool = body.or_default("stream")?;
        let reply = Self {
            envelope: Envelope::new("chatcmpl-", &request.model, openai::include_usage(body)?),
            max_tokens_key: body.get("max_completion_tokens").map(|_| "max_completion_tokens"),
            calls: Vec::new(),
            call_is_open: false,
            logprobs: Vec::new(),
            whole: (!streams).then(|| Whole {
                message: json!({"role": "assistant", "content": null}),
                logprobs: request.logprobs.map(|_| Vec::new()),
                events: ToolEvents::default(),
                finish: None,
            }),
        };
        Ok((request, reply))
    }

    fn spelling(&self, field: &str) -> Option<&'static str> {
        self.max_tokens_key.filter(|_| field == "max_tokens")
    }

    fn started(&mut self, model: String, _: u32) {
        self.envelope.model = model;
    }

    fn logprob_copies(&self) -> usize {
        self.whole.is_some().into()
    }

    fn open(&mut self, out: &mut Frames) {
        out.data(&self.chunk(json!({"role": "assistant", "content": ""})));
    }

    fn event(&mut self, event: Event, out: &mut Frames) {
        match event {
            Event::Text(text) => self.text("content", &text, out),
            Event::Reasoning(text) => self.text("reasoning_content", &text, out),
            Event::Logprobs(tokens) => self.logprobs.extend(openai::logprobs(&tokens)),
            Event::ToolArguments { tool_call_id, tool_name, text, for_client: true } => {
                let mut delta = json!({"index": self.calls.len(), "function": {"arguments": text}});
                if !std::mem::replace(&mut self.call_is_open, true) {
                    (delta["id"], delta["type"]) = (tool_call_id.into(), "function".into());
                    delta["function"]["name"] = tool_name.into();
                }
                out.data(&self.chunk(json!({"tool_calls": [delta]})));
            }
            Event::ToolCall(call) if self.call_is_open => {
                self.call_is_open = false;
                self.calls.push(tool_call(&call));
            }
            Event::ToolCall(call) => {
                let mut delta = tool_call(&call);
                delta["index"] = self.calls.len().into();
                self.calls.push(tool_call(&call));
                out.data(&self.chunk(json!({"tool_calls": [delta]})));
            }
            Event::Finish(finish) => self.finish(finish, out),
            other => match (tool_event(&other), &mut self.whole) {
                (Some(event), Some(whole)) => whole.events.push(event),
                (Some(event), None) => {
                    let mut chunk = self.chunk(json!({}));
                    chunk["_toolEvent"] = event;
                    out.data(&chunk);
                }
                (None, _) => {}
            },
        }
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.data(&openai::error(error));
    }

    fn whole(self) -> Value {
        let Some(Whole { mut message, logprobs, events, finish: Some(finish) }) = self.whole else {
            return Value::Null;
        };
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.into();
        } else if message["content"].is_null() {
            message["content"] = "".into();
        }
        add_opaque(&mut message, &finish);
        let choice = json!({
            "index": 0,
            "message": message,
            "logprobs": null,
            "finish_reason": openai::finish_reason(&finish.reason),
        });
        let mut body = self.envelope.wrap("chat.completion", Some(choice));
        if let Some(content) = logprobs {
            // Not through `json!`, which would copy them.
            body["choices"][0]["logprobs"] = Value::from_iter([("content", content)]);
        }
        body["usage"] = openai::usage(finish.usage);
        body["timings"] = timings(finish.timings);
        body["_messages"] = finish.messages.iter().map(appended).collect();
        events.add_to(&mut body);
        body
    }
}

impl Reply {
    fn text(&mut self, key: &str, text: &str, out: &mut Frames) {
        match &mut self.whole {
            Some(whole) => append(&mut whole.message[key], text),
            None => out.data(&self.chunk(json!({key: text}))),
        }
    }

    fn finish(&mut self, finish: Finish, out: &mut Frames) {
        if let Some(whole) = &mut self.whole {
            whole.logprobs = whole.logprobs.as_ref().map(|_| std::mem::take(&mut self.logprobs));
            whole.finish = Some(finish);
            return;
        }
        let mut delta = json!({});
        add_opaque(&mut delta, &finish);
        let mut chunk = self.chunk(delta);
        chunk["choices"][0]["finish_reason"] = openai::finish_reason(&finish.reason).into();
        chunk["timings"] = timings(finish.timings);
        chunk["_messages"] = finish.messages.iter().map(appended).collect();
        out.data(&chunk);
        self.envelope.close(CHUNK, finish.usage, out);
    }

    fn chunk(&mut self, delta: Value) -> Value {
        let mut choice = json!({"index": 0, "delta": delta, "finish_reason": null});
        if self.whole.is_none() && !self.logprobs.is_empty() {
            choice["logprobs"] = json!({"content": std::mem::take(&mut self.logprobs)});
        }
        self.envelope.wrap(CHUNK, Some(choice))
    }
}

/// A reply of one turn carries its provider's blocks, so that echoing the message is enough.
fn add_opaque(message: &mut Value, finish: &Finish) {
    if let [Message { opaque: Some(opaque), .. }] = finish.messages.as_slice() {
        message[OPAQUE_KEY] = json!(opaque);
    }
}

fn tool_call(call: &ToolCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": openai::arguments(call)}})
}

/// One of `_messages`.
pub(in crate::http) fn appended(message: &Message) -> Value {
    let content = content(message, "text", |it| json!({"type": "image_url", "image_url": {"url": it.url()}}));
    let mut wire = json!({"role": message.role, "content": content});
    if !message.reasoning.is_empty() {
        wire["reasoning_content"] = json!(message.reasoning);
    }
    if !message.tool_calls.is_empty() {
        wire["tool_calls"] = message.tool_calls.iter().map(tool_call).collect();
    }
    if let Some(id) = &message.tool_call_id {
        wire["tool_call_id"] = json!(id);
    }
    if message.is_error {
        wire["is_error"] = true.into();
    }
    if let Some(opaque) = &message.opaque {
        wire[OPAQUE_KEY] = json!(opaque);
    }
    wire
}
