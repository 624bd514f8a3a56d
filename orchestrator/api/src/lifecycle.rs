//! The steps of the service's life, and the requests that a stop waits for.

use std::time::Duration;

use drover_chat::Error;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// How long the last errors get to reach the clients.
pub(crate) const FLUSH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Lifecycle {
    pub in_flight: TaskTracker,
    /// In order: take traffic, admit no more, end the responses, close the connections.
    pub started: CancellationToken,
    pub draining: CancellationToken,
    pub cutoff: CancellationToken,
    pub closing: CancellationToken,
}

impl Lifecycle {
    pub async fn stop(&self, deadline: impl Future<Output = ()>) {
        self.draining.cancel();
        self.in_flight.close();
        tokio::select! {
            () = self.in_flight.wait() => {}
            () = deadline => tracing::warn!(requests = self.in_flight.len(), "ending the requests that are left"),
        }
        self.cutoff.cancel();
        let _ = timeout(FLUSH, self.in_flight.wait()).await;
        self.closing.cancel();
    }

    /// For a call with a single answer. Responses that stream are cut off by their relay.
    pub async fn unless_cut_off<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.cutoff.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopping()))
    }
}
