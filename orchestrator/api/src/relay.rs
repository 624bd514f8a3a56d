//! Carries a response from the loop to a client, and ends it exactly once whatever either side does.

use std::time::Duration;

use drover_chat::{Error, ErrorKind, Event};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::mpsc::{self, error::SendTimeoutError};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// How long a client may leave a full buffer unread.
pub(crate) const STALL_LIMIT: Duration = Duration::from_secs(300);
const BUFFERED_EVENTS: usize = 64;

pub(crate) type Events = BoxStream<'static, Result<Event, Error>>;

/// Runs `source` on a task of its own: a stream that the connection has stopped polling could not time
/// itself out. Dropping the result drops `source`, and so does `cutoff`. `observe` sees each item, and is
/// dropped before the last is sent.
pub(crate) fn relay(
    source: Events,
    cutoff: CancellationToken,
    mut observe: impl FnMut(&Result<Event, Error>) + Send + 'static,
) -> Events {
    let (sender, receiver) = mpsc::channel(BUFFERED_EVENTS);
    let task = async move {
        let last = tokio::select! {
            last = forward(source, &sender, &mut observe) => last,
            () = cutoff.cancelled() => Err(Error::stopping()),
            () = sender.closed() => return,
        };
        observe(&last);
        drop(observe);
        // This fails only when the client has left.
        let _ = sender.send(last).await;
    };
    tokio::spawn(task.in_current_span());
    ReceiverStream::new(receiver).boxed()
}

/// Forwards all but the last item, which it returns, so that `source` is gone before anyone waits for that.
async fn forward(
    mut source: Events,
    sender: &mpsc::Sender<Result<Event, Error>>,
    observe: &mut impl FnMut(&Result<Event, Error>),
) -> Result<Event, Error> {
    while let Some(event) = source.next().await.transpose()? {
        if matches!(event, Event::Finish(_)) {
            return Ok(event);
        }
        let item = Ok(event);
        observe(&item);
        if let Err(SendTimeoutError::Timeout(_)) = sender.send_timeout(item, STALL_LIMIT).await {
            let message = format!("the client read nothing for {} seconds", STALL_LIMIT.as_secs());
            return Err(Error::new(ErrorKind::Unavailable, message).hint("read the stream as it arrives"));
        }
    }
    Err(unfinished())
}

pub(crate) fn unfinished() -> Error {
    Error::new(ErrorKind::Internal, "the response ended without a finish").hint("see the service's log")
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use tokio::sync::oneshot;
    use tokio::time::{Instant, sleep};

    use super::*;

    fn text() -> Result<Event, Error> {
        Ok(Event::Text("a".into()))
    }

    /// The receiver wakes when the stream is dropped.
    fn watched(source: Events) -> (Events, oneshot::Receiver<()>) {
        let (guard, dropped) = oneshot::channel();
        let source = source.inspect(move |_| assert!(!guard.is_closed()));
        (source.boxed(), dropped)
    }

    async fn error_kinds(events: Events) -> Vec<Option<ErrorKind>> {
        events.map(|item| item.err().map(|error| error.kind)).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_reading_is_cut_off() {
        let (source, dropped) = watched(stream::repeat_with(text).boxed());
        let start = Instant::now();
        let (seen, last) = tokio::sync::watch::channel(None);
        let observe = move |item: &Result<Event, Error>| drop(seen.send(item.clone().err()));
        let events = relay(source, CancellationToken::new(), observe);
        dropped.await.unwrap_err();
        assert_eq!(start.elapsed(), STALL_LIMIT);
        assert_eq!(error_kinds(events).await.last(), Some(&Some(ErrorKind::Unavailable)));
        assert!(last.borrow().as_ref().unwrap().message.contains("read nothing"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_is_not_cut_off() {
        let mut events = relay(stream::repeat_with(text).boxed(), CancellationToken::new(), |_| {});
        for _ in 0..3 * BUFFERED_EVENTS {
            sleep(STALL_LIMIT / 2).await;
            assert_eq!(events.next().await, Some(text()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn leaving_cancels_a_silent_response_at_once() {
        let (source, dropped) = watched(stream::pending().boxed());
        let start = Instant::now();
        drop(relay(source, CancellationToken::new(), |_| {}));
        dropped.await.unwrap_err();
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test]
    async fn every_stream_ends_with_one_terminal_item() {
        let running = CancellationToken::new;
        let died = Err(Error::new(ErrorKind::WorkerDied, "gone"));
        let after_error = relay(stream::iter([text(), died, text()]).boxed(), running(), |_| {});
        assert_eq!(error_kinds(after_error).await, [None, Some(ErrorKind::WorkerDied)]);

        let cut_short = relay(stream::iter([text()]).boxed(), running(), |_| {});
        assert_eq!(error_kinds(cut_short).await, [None, Some(ErrorKind::Internal)]);

        let cutoff = running();
        let stopped = relay(stream::pending().boxed(), cutoff.clone(), |_| {});
        cutoff.cancel();
        assert_eq!(error_kinds(stopped).await, [Some(ErrorKind::Unavailable)]);
    }
}
