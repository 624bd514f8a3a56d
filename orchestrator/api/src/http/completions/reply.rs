//! Writes a text completion, in chunks or whole.

use drover_chat::{Error, Event, Logprob, Request, TokenLogprobs};
use serde_json::{Map, Value, json};

use super::request;
use crate::http::exchange::Dialect;
use crate::http::fields::timings;
use crate::http::frames::Frames;
use crate::http::json::Object;
use crate::http::openai::{self, Envelope};

const OBJECT: &str = "text_completion";

pub(in crate::http) struct Reply {
    envelope: Envelope,
    streams: bool,
    /// What has not been sent yet.
    text: String,
    tokens: Option<Vec<TokenLogprobs>>,
    /// Where the next token starts, in characters from the start of the prompt.
    offset: usize,
    last: Value,
}

impl Dialect for Reply {
    const API: &str = "completions";

    fn read(body: &Object) -> Result<(Request, Self), Error> {
        let request = request::read(body)?;
        let prompt = request.raw_prompt.as_deref().unwrap_or_default();
        let reply = Self {
            envelope: Envelope::new("cmpl-", &request.model, openai::include_usage(body)?),
            streams: body.or_default("stream")?,
            text: if body.or_default("echo")? { prompt.into() } else { String::new() },
            tokens: request.logprobs.map(|_| Vec::new()),
            offset: prompt.chars().count(),
            last: Value::Null,
        };
        Ok((request, reply))
    }

    fn spelling(&self, field: &str) -> Option<&'static str> {
        match field {
            "messages" => Some("prompt"),
            "top_logprobs" => Some("logprobs"),
            _ => None,
        }
    }

    fn started(&mut self, model: String, _: u32) {
        self.envelope.model = model;
    }

    fn logprob_copies(&self) -> usize {
        (!self.streams).into()
    }

    fn open(&mut self, _: &mut Frames) {}

    fn event(&mut self, event: Event, out: &mut Frames) {
        match event {
            Event::Text(text) => {
                self.text.push_str(&text);
                if self.streams {
                    out.data(&self.unsent(None));
                }
            }
            Event::Logprobs(tokens) => self.tokens.get_or_insert_default().extend(tokens),
            Event::Finish(finish) => {
                self.last = self.unsent(Some(openai::finish_reason(&finish.reason)));
                self.last["timings"] = timings(finish.timings);
                out.data(&self.last);
                self.envelope.close(OBJECT, finish.usage, out);
                self.last["usage"] = openai::usage(finish.usage);
            }
            // Raw text has no reasoning and no tools.
            _ => {}
        }
    }

    fn fail(&mut self, error: &Error, out: &mut Frames) {
        out.data(&openai::error(error));
    }

    fn whole(self) -> Value {
        self.last
    }
}

impl Reply {
    fn unsent(&mut self, finish_reason: Option<&str>) -> Value {
        let text = std::mem::take(&mut self.text);
        let logprobs = self.tokens.as_mut().map(std::mem::take).map(|tokens| self.logprobs(&tokens));
        let choice = json!({"index": 0, "text": text, "logprobs": logprobs, "finish_reason": finish_reason});
        self.envelope.wrap(OBJECT, Some(choice))
    }

    fn logprobs(&mut self, tokens: &[TokenLogprobs]) -> Value {
        let spelled = |token: &Logprob| String::from_utf8_lossy(&token.bytes).into_owned();
        let (mut texts, mut chosen, mut tops, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for token in tokens {
            texts.push(spelled(&token.chosen));
            chosen.push(openai::finite(token.chosen.logprob));
            // This API lists the chosen token among the alternatives even when it is not one of the likeliest.
            let top = token.top.iter().chain([&token.chosen]);
            tops.push(
                top.map(|top| (spelled(top), openai::finite(top.logprob).into())).collect::<Map<_, _>>(),
            );
            offsets.push(self.offset);
            // Counts the bytes that start a character, since a token may hold part of one.
            self.offset += token.chosen.bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
        }
        json!({"tokens": texts, "token_logprobs": chosen, "top_logprobs": tops, "text_offset": offsets})
    }
}
