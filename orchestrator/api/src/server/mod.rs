//! Connections, for both listeners: how many, for how long, and under TLS or not.

mod connection;
mod stall;

use std::time::Duration;

use axum::Router;
use futures::StreamExt;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::task::TaskTracker;
use tonic::transport::server::TcpIncoming;

pub(crate) use self::connection::converse;
use crate::Service;
use crate::admission::Crowded;
use crate::lifecycle::FLUSH;
use crate::relay::STALL_LIMIT;

/// TCP probes find a client whose machine has gone. HTTP/2 pings would also drop one that is only paused.
const PROBE_AFTER: Duration = Duration::from_secs(60);
/// For a handshake, for a connection past the limit, and for a closing one's last bytes.
const BRIEF: Duration = Duration::from_secs(5);
/// Connections past the limit that are told so, and can still ask for `/health`. Further ones are closed.
const SPARE_CONNECTIONS: usize = 128;

/// Returns once the service has stopped.
pub(crate) async fn serve(service: &Service, listener: TcpListener, router: Router) {
    let mut incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(PROBE_AFTER));
    let (open, closing) = (TaskTracker::new(), &service.0.lifecycle.closing);
    while let Some(accepted) = closing.run_until_cancelled(incoming.next()).await.flatten() {
        let stream = match accepted {
            Ok(stream) => stream,
            Err(error) => {
                // Usually for lack of descriptors, which trying again at once would not mend.
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let policy = service.policy();
        let excess = open.len().checked_sub(policy.max_connections);
        if excess.is_some_and(|excess| excess >= SPARE_CONNECTIONS) {
            continue;
        }
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(STALL_LIMIT));
        let (stream, tls) = (Box::pin(stream), policy.tls.clone());
        let (router, crowded, closing) = (router.clone(), excess.map(|_| Crowded), closing.clone());
        open.spawn(async move {
            let Some(tls) = tls else { return converse(Box::new(stream), router, crowded, closing).await };
            match timeout(BRIEF, tls.acceptor().accept(stream)).await {
                Ok(Ok(stream)) => converse(Box::new(stream), router, crowded, closing).await,
                Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
                Err(_) => tracing::debug!("a TLS handshake timed out"),
            }
        });
    }
    drop(incoming);
    open.close();
    let _ = timeout(FLUSH, open.wait()).await;
}
