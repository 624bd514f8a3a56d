//! What the service tells systemd. Without `NOTIFY_SOCKET`, none of it does anything.

use std::time::Duration;

use drover_api::Service;
use sd_notify::NotifyState;
use tokio_util::task::AbortOnDropHandle;

/// Beyond the drain, for the last replies and the workers' exits.
const STOP_MARGIN: Duration = Duration::from_secs(15);

pub fn ready(status: &str) {
    send(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    let now = NotifyState::monotonic_usec_now().ok();
    send(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
}

pub fn stopping(drain: Duration) {
    let extend = format!("EXTEND_TIMEOUT_USEC={}", (drain + STOP_MARGIN).as_micros());
    send(&[
        NotifyState::Stopping,
        NotifyState::Status("Letting responses finish"),
        NotifyState::Custom(&extend),
    ]);
}

/// A message needs the threads that serve requests, and the locks that every request takes.
pub fn feed_watchdog(service: Service) -> Option<AbortOnDropHandle<()>> {
    let pause = sd_notify::watchdog_enabled()? / 3;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            service.fleet().touch();
            send(&[NotifyState::Watchdog]);
            tokio::time::sleep(pause).await;
        }
    })))
}

fn send(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot write to NOTIFY_SOCKET");
    }
}
