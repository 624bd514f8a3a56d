//! An admitted request: who made it, and the memory that it is charged for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use drover_chat::units::show_size;
use drover_chat::{Caller, Error, ErrorKind, Request};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Admission, Ledger};
use crate::Policy;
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
    policy: Arc<Policy>,
    ledger: Arc<Mutex<Ledger>>,
    charged: AtomicU64,
    is_urgent: bool,
    was_parsed: AtomicBool,
    _in_flight: TaskTrackerToken,
}

impl Permit {
    pub(super) fn new(
        admission: &Admission,
        id: String,
        access: Access,
        policy: Arc<Policy>,
        is_urgent: bool,
    ) -> Self {
        let (_in_flight, ledger) = (admission.lifecycle.in_flight.token(), admission.ledger.clone());
        ledger.lock().enter(&access.caller);
        let (charged, was_parsed) = Default::default();
        Self(Arc::new(Held { id, access, policy, ledger, charged, is_urgent, was_parsed, _in_flight }))
    }

    pub fn access(&self) -> &Access {
        &self.0.access
    }

    pub fn caller(&self) -> &Caller {
        &self.0.access.caller
    }

    /// Adds what admission knows to what a front end has read.
    pub fn stamp(&self, request: Request) -> Request {
        Request { id: self.0.id.clone(), caller: self.caller().clone(), ..request }
    }

    pub fn charge_values(&self, values: usize) -> Result<(), Error> {
        if values > MAX_VALUES {
            let message = format!("the request body holds more than {MAX_VALUES} values");
            return Err(Error::new(ErrorKind::InvalidRequest, message).hint("send fewer"));
        }
        self.charge(values * BYTES_PER_VALUE)
    }

    /// Fails as the request's own fault if it would not fit even alone.
    pub fn charge(&self, bytes: usize) -> Result<(), Error> {
        let (held, bytes, mut ledger) = (&*self.0, bytes as u64, self.ledger());
        if bytes > 0 && !held.is_urgent {
            let limit = held.policy.max_request_memory;
            if held.charged.load(Ordering::Relaxed) + bytes > limit {
                let message =
                    format!("this request alone would take more than {} of memory", show_size(limit));
                return Err(Error::new(ErrorKind::InvalidRequest, message)
                    .hint("send or ask for less, or raise `[server] max_request_memory`"));
            }
            ledger.check_memory(self.caller(), bytes, &held.policy)?;
        }
        self.add(&mut ledger, bytes);
        Ok(())
    }

    /// For what must not fail. Past the limit, it keeps other requests out.
    pub(super) fn charge_regardless(&self, bytes: usize) {
        self.add(&mut self.ledger(), bytes as u64);
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock()
    }

    pub(super) fn policy(&self) -> &Policy {
        &self.0.policy
    }

    /// From then on the request has a log line of its own.
    pub(super) fn was_parsed(&self) -> &AtomicBool {
        &self.0.was_parsed
    }

    fn add(&self, ledger: &mut Ledger, bytes: u64) {
        ledger.add_memory(self.caller(), bytes);
        self.0.charged.fetch_add(bytes, Ordering::Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.ledger.lock().leave(&self.access.caller, *self.charged.get_mut());
    }
}
