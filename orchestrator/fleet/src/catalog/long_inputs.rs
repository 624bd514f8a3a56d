//! Bounds the text that a model's workers are sent before they have counted it.
//!
//! Until then nobody knows whether it fits. Without a bound, a flood of prompts that will all be refused would fill the
//! worker's memory and every place in its batch.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Four inputs at once, or the largest beside one that is merely long.
const ROOM_BYTES: usize = 32 << 20;
const LEAST_BYTES: usize = ROOM_BYTES / 4;

/// A shorter turn is bounded well enough by the places in the batch.
pub(crate) const LONG_TURN_BYTES: usize = 1 << 20;
/// Counting takes no place there.
pub(crate) const LONG_COUNT_BYTES: usize = 64 << 10;

pub(crate) struct LongInputs(Arc<Semaphore>);

impl LongInputs {
    /// Waits if `bytes` are more than `long`. Hold the result until the worker has read the input.
    pub async fn make_room(&self, bytes: usize, long: usize) -> Option<OwnedSemaphorePermit> {
        let room = bytes.clamp(LEAST_BYTES, ROOM_BYTES - LEAST_BYTES) as u32;
        if bytes > long { Arc::clone(&self.0).acquire_many_owned(room).await.ok() } else { None }
    }
}

impl Default for LongInputs {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ROOM_BYTES)))
    }
}
