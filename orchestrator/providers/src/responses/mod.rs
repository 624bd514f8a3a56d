//! OpenAI's Responses API. Nothing is stored there: encrypted reasoning travels with the conversation.

mod request;
mod stream;

use async_stream::try_stream;
use drover_agent::{Delta, Turn};
use drover_chat::Error;
use futures::Stream;
use reqwest::header::HeaderMap;
use serde_json::Value;

use self::stream::Reader;
use crate::endpoint::Endpoint;
use crate::frames::Frames;
use crate::json::Loose;

/// Marks the opaque items that this API wrote.
const KIND: &str = "responses";

pub(crate) fn turn(
    endpoint: &Endpoint,
    model: &str,
    turn: &Turn,
) -> impl Stream<Item = Result<Delta, Error>> {
    try_stream! {
        let mut body = request::build(model, turn)?;
        let response = endpoint.post("responses", &HeaderMap::new(), &mut body, request::adapt).await?;
        let (mut frames, mut reader) = (Frames::new(response).await?, Reader::new(turn));
        while !reader.has_ended {
            let event = frames.next().await?.ok_or_else(|| endpoint.cut_short())?;
            for delta in reader.read(&event) {
                yield delta;
            }
        }
    }
}

pub(crate) async fn count_tokens(endpoint: &Endpoint, model: &str, turn: &Turn) -> Result<u32, Error> {
    let mut body = request::prompt(model, turn)?;
    let mut response =
        endpoint.post("responses/input_tokens", &HeaderMap::new(), &mut body, |_, _| false).await?;
    let answer: Value = serde_json::from_str(&response.text().await?).unwrap_or_default();
    answer["input_tokens"].count().ok_or_else(|| endpoint.failed("sent a token count without `input_tokens`"))
}
