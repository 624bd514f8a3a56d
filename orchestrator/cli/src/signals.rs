//! Ctrl-C and its relatives.

use std::{fmt, io};

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

/// A signal ended the command.
#[derive(Debug)]
pub struct Interrupted(pub Signal);

/// Catches the signals from its creation on, so that none is missed between two waits.
pub struct Signals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
        })
    }

    pub async fn next(&mut self) -> Interrupted {
        tokio::select! {
            _ = self.interrupt.recv() => Interrupted(Signal::SIGINT),
            _ = self.terminate.recv() => Interrupted(Signal::SIGTERM),
        }
    }

    /// Drops `work` when a signal comes first.
    pub async fn guard<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            result = work => result,
            interrupted = self.next() => Err(interrupted.into()),
        }
    }
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped by {}", self.0)
    }
}

impl std::error::Error for Interrupted {}
