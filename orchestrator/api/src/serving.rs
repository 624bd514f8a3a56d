//! What both servers do at their start and at their end.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use drover_chat::{Error, ErrorKind};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Keys;

/// How long responses in flight may go on once the service is told to stop.
const GRACE: Duration = Duration::from_secs(5);
/// How long their last errors then get to reach the clients.
const FLUSH: Duration = Duration::from_secs(1);

/// The two steps of stopping.
#[derive(Clone, Default)]
pub(crate) struct Stop {
    /// Accept no more connections.
    pub closing: CancellationToken,
    /// End the responses that are left.
    pub cutoff: CancellationToken,
}

impl Stop {
    /// Runs a `server` that drains on `closing`, and returns a bounded time after `shutdown`.
    pub async fn run<E: Display>(
        &self,
        server: impl Future<Output = Result<(), E>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let steps = async {
            shutdown.await;
            self.closing.cancel();
            sleep(GRACE).await;
            self.cutoff.cancel();
            sleep(FLUSH).await;
        };
        tokio::select! {
            result = server => result.map_err(failed),
            () = steps => Ok(()),
        }
    }
}

/// The service can run code, so only its own machine may reach it without a key.
pub fn check_exposure(address: io::Result<SocketAddr>, keys: &Keys) -> Result<(), Error> {
    let address = address.map_err(failed)?;
    if keys.is_empty() && !address.ip().to_canonical().is_loopback() {
        let message = format!("refusing to serve on {address} without API keys");
        return Err(Error::new(ErrorKind::PermissionDenied, message)
            .hint("set `api_keys` or `api_keys_file` under [server], or listen on 127.0.0.1"));
    }
    Ok(())
}

/// For a call with a single answer. Responses that stream are cut off by their relay.
pub(crate) async fn unless_cut_off<T>(
    cutoff: &CancellationToken,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    cutoff.run_until_cancelled(work).await.unwrap_or_else(|| {
        Err(Error::new(ErrorKind::Unavailable, "the service is stopping")
            .hint("send the request again once it is back"))
    })
}

pub(crate) fn failed(error: impl Display) -> Error {
    Error::new(ErrorKind::Internal, format!("the server failed: {error}"))
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[test]
    fn only_loopback_may_go_without_keys() {
        let keys = Keys::new(vec!["key".into()], Vec::new());
        for (address, loopback) in [
            ("127.0.0.1:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ] {
            let parsed = address.parse().unwrap();
            assert_eq!(check_exposure(Ok(parsed), &Keys::default()).is_ok(), loopback, "{address}");
            assert_eq!(check_exposure(Ok(parsed), &keys), Ok(()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_never_closes_cannot_keep_the_service_up() {
        let (stop, start) = (Stop::default(), tokio::time::Instant::now());
        stop.run(pending::<io::Result<()>>(), ready(())).await.unwrap();
        assert!(stop.cutoff.is_cancelled());
        assert_eq!(start.elapsed(), GRACE + FLUSH);
    }
}
