//! Parts of a reply that OpenAI's APIs share.

use drover_chat::{Error, ErrorKind, FinishReason, Logprob, TokenLogprobs, ToolCall, Usage};
use serde_json::{Value, json};

use crate::http::fields::with_retries;
use crate::http::frames::Frames;
use crate::http::{new_id, unix_time};
use crate::status::codes;

/// What OpenAI writes for a token that could not have been picked. JSON has no infinity.
const IMPOSSIBLE: f32 = -9999.0;

pub(in crate::http) fn error(error: &Error) -> Value {
    let kind = match codes(error.kind).1.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        400..500 => "invalid_request_error",
        _ => "server_error",
    };
    let code = match (error.kind, error.field.as_deref()) {
        (ErrorKind::NotFound, Some("model")) => "model_not_found",
        (ErrorKind::Unauthenticated, _) => "invalid_api_key",
        (kind, _) => kind.label(),
    };
    json!({"error": {"message": error.to_string(), "type": kind, "param": error.field, "code": code}})
}

/// What a completion and each of its chunks repeat.
pub(in crate::http) struct Envelope {
    id: String,
    created: u64,
    pub model: String,
    /// Some clients crash on a chunk without choices, so only those that ask get one.
    include_usage: bool,
}

impl Envelope {
    pub fn new(id_prefix: &str, model: &str, include_usage: bool) -> Self {
        Self { id: new_id(id_prefix), created: unix_time(), model: model.into(), include_usage }
    }

    pub fn wrap(&self, object: &str, choice: Option<Value>) -> Value {
        let mut body = json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        body["choices"] = choice.into_iter().collect();
        body
    }

    pub fn close(&self, object: &str, totals: Usage, out: &mut Frames) {
        if self.include_usage {
            let mut chunk = self.wrap(object, None);
            chunk["usage"] = usage(totals);
            out.data(&chunk);
        }
        out.done();
    }
}

pub(in crate::http) fn usage(usage: Usage) -> Value {
    let counts = json!({
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens.saturating_add(usage.completion_tokens),
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    });
    with_retries(counts, usage)
}

pub(in crate::http) fn finish_reason(reason: &FinishReason) -> &'static str {
    match reason {
        FinishReason::Stop | FinishReason::StopSequence(_) => "stop",
        FinishReason::Length => "length",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Refusal => "content_filter",
    }
}

pub(in crate::http) fn arguments(call: &ToolCall) -> String {
    json!(call.arguments).to_string()
}

pub(in crate::http) fn logprobs(tokens: &[TokenLogprobs]) -> Vec<Value> {
    let entry = |Logprob { bytes, logprob }: &Logprob| json!({"token": String::from_utf8_lossy(bytes), "logprob": finite(*logprob), "bytes": bytes});
    let with_top = |token: &TokenLogprobs| {
        let mut chosen = entry(&token.chosen);
        chosen["top_logprobs"] = token.top.iter().map(entry).collect();
        chosen
    };
    tokens.iter().map(with_top).collect()
}

pub(in crate::http) fn finite(logprob: f32) -> f32 {
    logprob.max(IMPOSSIBLE)
}
