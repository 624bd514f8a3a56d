//! How often a request may lose its worker.
//!
//! A death in a batch says nothing of whose fault it was. So a request that keeps meeting them runs on a
//! worker of its own, and only deaths there count against it. Its neighbours pass that test and go on.

use drover_chat::{Error, ErrorKind};
use tonic::Status;

use crate::pool::Lease;
use crate::schedule::Need;
use crate::worker::Worker;

/// Deaths in a row without a new token: so many to run alone, and then so many more to fail.
const FRUITLESS_TO_ISOLATE: u32 = 2;
const FRUITLESS_TO_FAIL: u32 = FRUITLESS_TO_ISOLATE + 3;
/// Deaths in all, for a request that kills each worker only after some tokens.
const TOTAL_TO_ISOLATE: u32 = 16;
const TOTAL_TO_FAIL: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct Tries {
    total: u32,
    fruitless: u32,
    /// On the current worker.
    progressed: bool,
}

impl Tries {
    pub fn need(&self) -> Need {
        if self.fruitless >= FRUITLESS_TO_ISOLATE || self.total >= TOTAL_TO_ISOLATE {
            Need::Alone
        } else {
            Need::Turn
        }
    }

    pub fn made_progress(&mut self, lease: &Lease) {
        if !std::mem::replace(&mut self.progressed, true) {
            self.fruitless = 0;
            lease.made_progress(self.need() == Need::Turn);
        }
    }

    /// Gives the reason to report with the next try, or the error that ends the request.
    pub async fn after_failure(
        &mut self,
        lease: Lease,
        model: &str,
        status: &Status,
    ) -> Result<String, Error> {
        let Some(death) = lease.worker.died(status).await else {
            return Err(super::worker_error(model, status));
        };
        lease.worker_died(&death).await;
        self.total += 1;
        self.fruitless += u32::from(!std::mem::take(&mut self.progressed));
        if self.fruitless < FRUITLESS_TO_FAIL && self.total < TOTAL_TO_FAIL {
            return Ok(format!("the worker {}", death.reason));
        }
        let message = format!(
            "this request lost {} workers of model '{model}', the last while it ran alone: {}",
            self.total,
            death.report()
        );
        Err(Error::new(ErrorKind::WorkerDied, message)
            .hint("change the request, or lower the model's `context` if the worker ran out of memory"))
    }
}

/// One model's tokens or vectors mean nothing to another.
pub(super) fn require_same_weights(died: &Worker, next: &Worker, model: &str) -> Result<(), Error> {
    if died.handshake.fingerprint == next.handshake.fingerprint {
        return Ok(());
    }
    let message =
        format!("the worker of model '{model}' died, and its files have changed since this answer began");
    Err(Error::new(ErrorKind::WorkerDied, message)
        .hint("send the request again, to have the new model answer it"))
}
