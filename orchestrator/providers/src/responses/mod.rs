//! OpenAI's Responses API. Nothing is stored there: encrypted reasoning travels with the conversation.

mod request;
mod stream;

use async_stream::try_stream;
use drover_agent::{Delta, Turn};
use drover_chat::Error;
use futures::Stream;
use reqwest::header::HeaderMap;

use self::stream::Reader;
use crate::endpoint::Endpoint;
use crate::frames::Frames;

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
    crate::count::input_tokens(
        endpoint,
        "responses/input_tokens",
        &HeaderMap::new(),
        request::prompt(model, turn)?,
    )
    .await
}
