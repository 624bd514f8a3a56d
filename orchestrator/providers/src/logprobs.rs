//! Log probabilities, which both of OpenAI's APIs write alike.

use drover_chat::{Logprob, TokenLogprobs};
use serde_json::Value;

use crate::json::Loose;

pub(crate) fn token_logprobs(token: &Value) -> TokenLogprobs {
    TokenLogprobs { chosen: logprob(token), top: token["top_logprobs"].items().iter().map(logprob).collect() }
}

fn logprob(token: &Value) -> Logprob {
    let bytes =
        serde_json::from_value(token["bytes"].clone()).unwrap_or_else(|_| token["token"].text().into());
    // OpenAI's own value for "too unlikely to say".
    Logprob { bytes, logprob: token["logprob"].as_f64().unwrap_or(-9999.0) as f32 }
}
