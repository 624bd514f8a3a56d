//! Receives a request's body, within limits of size, time and memory.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use drover_chat::units::show_size;
use drover_chat::{Error, ErrorKind};
use futures::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::Permit;
use crate::failure::Failure;

/// An urgent request is let past the memory limit, so it must be small.
pub(super) const MAX_URGENT_BYTES: usize = 64 << 10;
/// The longest pause in the middle of a body, and the longest that all of it may take.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_TIME: Duration = Duration::from_secs(600);
/// What a request costs besides its text.
const BASE_BYTES: usize = 64 << 10;

pub(super) async fn receive(
    body: Body,
    max_bytes: usize,
    copies: usize,
    permit: &Permit,
) -> Result<Vec<u8>, Failure> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut chunks = body.into_data_stream();
    let mut charged = 0;
    let mut reserve = |size: usize| {
        if size > max_bytes {
            let error = bad(&format!("is larger than {}", show_size(max_bytes as u64)));
            return Err(Failure::from(error.hint("shorten the conversation, or send a smaller file"))
                .with_status(StatusCode::PAYLOAD_TOO_LARGE));
        }
        let cost = BASE_BYTES + size.max(declared) * copies;
        permit.charge(cost - std::mem::replace(&mut charged, cost)).map_err(|error| match error.kind {
            ErrorKind::InvalidRequest => Failure::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE),
            _ => error.into(),
        })
    };
    let received = read(&mut chunks, declared, &mut reserve).await;
    if received.is_err() {
        discard(chunks);
    }
    received
}

async fn read(
    chunks: &mut BodyDataStream,
    declared: usize,
    mut reserve: impl FnMut(usize) -> Result<(), Failure>,
) -> Result<Vec<u8>, Failure> {
    reserve(declared)?;
    let (mut bytes, deadline) = (Vec::with_capacity(declared), Instant::now() + MAX_TIME);
    loop {
        match timeout_at(deadline.min(Instant::now() + MAX_PAUSE), chunks.next()).await {
            Ok(Some(Ok(chunk))) => {
                reserve(bytes.len() + chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            Ok(None) => return Ok(bytes),
            Ok(Some(Err(_))) => return Err(bad("stopped before its end").into()),
            Err(_) => {
                let error =
                    bad("arrived too slowly").hint("send it within ten minutes, and pause for under one");
                return Err(Failure::from(error).with_status(StatusCode::REQUEST_TIMEOUT));
            }
        }
    }
}

pub(super) fn refuse(body: Body, error: Error) -> Failure {
    discard(body.into_data_stream());
    error.into()
}

/// A client that is still sending would see a reset connection in place of the refusal.
fn discard(chunks: BodyDataStream) {
    tokio::spawn(timeout(MAX_PAUSE, chunks.all(async |chunk| chunk.is_ok())));
}

fn bad(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, format!("the request body {problem}"))
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use futures::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_pauses_or_drips_is_refused() {
        for (pause, refused_after) in [(MAX_PAUSE * 2, MAX_PAUSE), (MAX_PAUSE / 2, MAX_TIME)] {
            let drip = stream::repeat(()).then(move |()| tokio::time::sleep(pause));
            let mut chunks = Body::from_stream(drip.map(|()| std::io::Result::Ok("a"))).into_data_stream();
            let start = Instant::now();
            let failure = read(&mut chunks, 0, |_| Ok(())).await.unwrap_err();
            assert_eq!(failure.into_response().status(), StatusCode::REQUEST_TIMEOUT);
            assert_eq!(start.elapsed(), refused_after);
        }
    }
}
