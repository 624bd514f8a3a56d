//! Writes the reply of `/api/chat` or `/api/generate`, in lines or whole.

use std::time::{Duration, Instant, SystemTime};

use drover_chat::{Error, Event, Finish, FinishReason, Request, Timings};
use serde_json::{Value, json};

use super::{messages, options, request, timestamp};
use crate::http::exchange::Dialect;
use crate::http::frames::{self, Frames};
use crate::http::json::Object;
use crate::http::tool_event::{ToolEvents, tool_event};
use crate::http::{fields, openai};

#[derive(Default)]
pub(super) struct Reply<const IS_CHAT: bool> {
    /// As the client spelled it.
    model: String,
    streams: bool,
    began: Option<Instant>,
    calls_made: usize,
    /// What has not been sent yet.
    text: String,
    thinking: String,
    calls: Vec<Value>,
    logprobs: Vec<Value>,
    events: ToolEvents,
    last: Value,
}

impl<const IS_CHAT: bool> Dialect for Reply<IS_CHAT> {
    const API: &str = "ollama";
    const CONTENT_TYPE: &str = frames::NDJSON;

    fn read(body: &Object) -> Result<(Request, Self), Error> {
        let request = if IS_CHAT { request::chat(body) } else { request::generate(body) }?;
        let (model, streams) = (request.model.clone(), body.or_default("stream")?);
        Ok((request, Self { model, streams, began: Some(Instant::now()), ..Self::default() }))
    }

    fn spelling(&self, field: &str) -> Option<&'static str> {
        if field == "messages" && !IS_CHAT { Some("prompt") } else { options::spelling(field) }
    }

    fn started(&mut self, model: String, _: u32) {
        if self.model.is_empty() {
            self.model = model;
        }
    }

    fn logprob_copies(&self) -> usize {
        (!self.streams).into()
    }

    fn open(&mut self, _: &mut Frames) {}

    fn event(&mut self, event: Event, out: &mut Frames) {
        match event {
            Event::Text(text) => self.text.push_str(&text),
            Event::Reasoning(text) => self.thinking.push_str(&text),
            Event::Logprobs(tokens) => return self.logprobs.extend(openai::logprobs(&tokens)),
            Event::ToolCall(call) => {
                self.calls.push(messages::write_call((self.calls_made, &call)));
                self.calls_made += 1;
            }
            Event::Finish(finish) => return self.finish(&finish, out),
            other => match tool_event(&other) {
                Some(event) if self.streams => {
                    let mut line = self.unsent();
                    line["_toolEvent"] = event;
                    return out.line(&line);
                }
                Some(event) => self.events.push(event),
                None => return,
            },
        }
        if self.streams {
            out.line(&self.unsent());
        }
    }

    /// An empty piece, because some clients fail on a blank line.
    fn keep_alive(&mut self, out: &mut Frames) {
        out.line(&self.unsent());
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.line(&super::error(error));
    }

    fn error(error: &Error) -> Value {
        super::error(error)
    }

    fn whole(mut self) -> Value {
        self.events.add_to(&mut self.last);
        self.last
    }
}

impl<const IS_CHAT: bool> Reply<IS_CHAT> {
    /// The whole reply of a request that asked the model nothing.
    pub fn at_once(mut self, reason: &str) -> Value {
        self.done(reason)
    }

    fn finish(&mut self, Finish { reason, usage, timings, messages }: &Finish, out: &mut Frames) {
        let mut last = self.done(if *reason == FinishReason::Length { "length" } else { "stop" });
        let Timings { load, prompt, generation, .. } = *timings;
        // Clients divide by these.
        let nanos = |time: Duration| time.as_nanos().max(1) as u64;
        for (key, value) in [
            ("total_duration", nanos(self.began.map(|began| began.elapsed()).unwrap_or_default())),
            ("load_duration", nanos(load)),
            ("prompt_eval_count", usage.prompt_tokens.into()),
            ("prompt_eval_duration", nanos(prompt)),
            ("eval_count", usage.completion_tokens.into()),
            ("eval_duration", nanos(generation)),
        ] {
            last[key] = value.into();
        }
        last["timings"] = fields::timings(*timings);
        if IS_CHAT {
            last["_messages"] = messages.iter().map(messages::appended).collect();
        }
        out.line(&last);
        self.last = last;
    }

    fn done(&mut self, reason: &str) -> Value {
        let mut last = self.unsent();
        (last["done"], last["done_reason"]) = (true.into(), reason.into());
        last
    }

    fn unsent(&mut self) -> Value {
        let mut line = json!({"model": self.model, "created_at": timestamp(SystemTime::now())});
        let text = std::mem::take(&mut self.text);
        let message = if IS_CHAT {
            line["message"] = json!({"role": "assistant", "content": text});
            &mut line["message"]
        } else {
            line["response"] = text.into();
            &mut line
        };
        if !self.thinking.is_empty() {
            message["thinking"] = std::mem::take(&mut self.thinking).into();
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = std::mem::take(&mut self.calls).into();
        }
        if !self.logprobs.is_empty() {
            line["logprobs"] = std::mem::take(&mut self.logprobs).into();
        }
        line["done"] = false.into();
        line
    }
}
