//! One connection, in HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::http::Version;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::BRIEF;
use super::stall::drop_when_unread;
use crate::admission::{Crowded, holding};
use crate::relay::STALL_LIMIT;

/// Longer than the pools of common proxies keep a connection, so that they close it first.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// Later than the response is cancelled, so that a client which wakes in between learns why.
const UNREAD_LIMIT: Duration = STALL_LIMIT.saturating_mul(2);
const MAX_STREAMS: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 64 << 10;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Counts a request on its connection, from its headers to the end of its response.
struct InFlight(watch::Sender<usize>);

pub(crate) async fn converse(
    stream: Box<dyn Stream>,
    router: Router,
    crowded: Option<Crowded>,
    closing: CancellationToken,
) {
    let (count, mut counted) = watch::channel(0);
    let answer = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        if let Some(crowded) = crowded {
            request.extensions_mut().insert(crowded);
        }
        let is_http2 = request.version() == Version::HTTP_2;
        let (in_flight, response) = (InFlight::new(count.clone()), router.clone().oneshot(request));
        async move {
            let response = holding(response.await?, in_flight);
            Ok::<_, Infallible>(
                response.map(|body| if is_http2 { drop_when_unread(body, UNREAD_LIMIT) } else { body }),
            )
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().keep_alive(crowded.is_none()).max_buf_size(MAX_HEADER_BYTES as usize);
    // By default, a burst of cancellations is taken for an attack, and ends the client's other streams too.
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_HEADER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), answer));
    tokio::select! {
        _ = &mut connection => return,
        () = idle_for(IDLE_LIMIT, &mut counted) => {}
        () = sleep(BRIEF), if crowded.is_some() => {}
        () = closing.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = idle_for(BRIEF, &mut counted) => {}
    }
}

/// Headers that are still arriving do not count as a request, so a client cannot drip them for ever.
async fn idle_for(limit: Duration, count: &mut watch::Receiver<usize>) {
    while count.wait_for(|count| *count == 0).await.is_ok() && timeout(limit, count.changed()).await.is_ok() {
    }
}

impl InFlight {
    fn new(count: watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;

    /// What the server sends, and when it closes the connection.
    async fn after_sending(bytes: &str) -> (String, Duration) {
        let (mut client, server) = tokio::io::duplex(4096);
        let router = Router::new().fallback(async || sleep(IDLE_LIMIT * 3).await);
        tokio::spawn(converse(Box::new(server), router, None, CancellationToken::new()));
        let (start, mut reply) = (Instant::now(), String::new());
        client.write_all(bytes.as_bytes()).await.unwrap();
        client.read_to_string(&mut reply).await.unwrap();
        (reply, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_without_a_whole_request_is_closed() {
        for bytes in ["", "GET / HTTP/1.1\r\nhost: local"] {
            let (reply, open_for) = after_sending(bytes).await;
            assert!(
                reply.is_empty() && (IDLE_LIMIT..=IDLE_LIMIT + BRIEF).contains(&open_for),
                "{open_for:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_response_is_not_idleness() {
        let (reply, open_for) = after_sending("GET / HTTP/1.1\r\n\r\n").await;
        assert!(reply.starts_with("HTTP/1.1 200"));
        assert_eq!(open_for, IDLE_LIMIT * 4);
    }
}
