//! An admitted request: who made it, and the memory that it is charged for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use drover_chat::units::show_size;
use drover_chat::{Error, ErrorKind, Request};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Admission, Ledger};
use crate::policy::Access;

/// A parsed value takes some fifty times the two bytes of `0,`, so size alone does not bound memory.
const MAX_VALUES: usize = 1_000_000;
const BYTES_PER_VALUE: usize = 200;

/// The request is in flight for as long as a clone lives.
#[derive(Clone)]
pub(crate) struct Permit(Arc<Held>);

struct Held {
    id: String,
    access: Access,
    ledger: Arc<Ledger>,
    charged: AtomicU64,
    limit: u64,
    _in_flight: TaskTrackerToken,
}

impl Permit {
    pub(super) fn new(admission: &Admission, id: String, access: Access, limit: u64) -> Self {
        let (_in_flight, charged) = (admission.lifecycle.in_flight.token(), AtomicU64::new(0));
        Self(Arc::new(Held { id, access, ledger: admission.ledger.clone(), charged, limit, _in_flight }))
    }

    pub fn access(&self) -> &Access {
        &self.0.access
    }

    /// Adds what admission knows to what a front end has read.
    pub fn stamp(&self, request: Request) -> Request {
        Request { id: self.0.id.clone(), caller: self.0.access.caller.clone(), ..request }
    }

    pub fn charge_values(&self, values: usize) -> Result<(), Error> {
        if values > MAX_VALUES {
            let message = format!("the request body holds more than {MAX_VALUES} values");
            return Err(Error::new(ErrorKind::InvalidRequest, message).hint("send fewer"));
        }
        self.charge(values * BYTES_PER_VALUE)
    }

    pub(super) fn charge(&self, bytes: usize) -> Result<(), Error> {
        let (held, bytes) = (&*self.0, bytes as u64);
        let add = |used: u64| used.checked_add(bytes).filter(|sum| bytes == 0 || *sum <= held.limit);
        if held.ledger.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            let message = format!("the requests in flight would take more than {}", show_size(held.limit));
            return Err(Error::new(ErrorKind::Overloaded, message)
                .hint("try again shortly, or raise `[server] max_request_memory`"));
        }
        held.charged.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.ledger.fetch_sub(*self.charged.get_mut(), Ordering::Relaxed);
    }
}
