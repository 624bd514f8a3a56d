//! Frees a response that its client has stopped reading. HTTP/2 stalls one stream and not the socket, so no write
//! times out, and the response would keep its share of the limits until the client left.

use std::io;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio_stream::wrappers::ReceiverStream;
use tracing::Instrument;

/// Drops `body` once a frame has waited for `limit`. A client that comes back finds its stream reset.
pub(super) fn drop_when_unread(mut body: Body, limit: Duration) -> Body {
    // The connection takes such a body all at once.
    if body.is_end_stream() || body.size_hint().exact().is_some() {
        return body;
    }
    let (sender, receiver) = mpsc::channel(1);
    let pump = async move {
        loop {
            let frame = tokio::select! {
                frame = body.frame() => frame?,
                () = sender.closed() => return None,
            };
            if let Err(SendTimeoutError::Timeout(_)) = sender.send_timeout(frame, limit).await {
                return Some(Err(axum::Error::new(io::Error::from(io::ErrorKind::TimedOut))));
            }
        }
    };
    let ending =
        stream::once(tokio::spawn(pump.in_current_span())).filter_map(async |ended| ended.ok().flatten());
    Body::new(StreamBody::new(ReceiverStream::new(receiver).chain(ending)))
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;
    use tokio::time::Instant;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(9);

    #[tokio::test(start_paused = true)]
    async fn an_unread_body_is_dropped_and_ends_with_an_error() {
        let (guard, dropped) = oneshot::channel::<()>();
        let endless = stream::repeat_with(move || io::Result::Ok(guard.is_closed().to_string()));
        let (start, body) = (Instant::now(), drop_when_unread(Body::from_stream(endless), LIMIT));
        dropped.await.unwrap_err();
        assert_eq!(start.elapsed(), LIMIT);
        assert!(body.collect().await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_body_is_kept_for_as_long_as_it_is_read() {
        let slow = stream::iter(["a", "b"]).then(async |text| {
            tokio::time::sleep(LIMIT * 2).await;
            io::Result::Ok(text)
        });
        assert_eq!(
            drop_when_unread(Body::from_stream(slow), LIMIT).collect().await.unwrap().to_bytes(),
            "ab"
        );
    }
}
