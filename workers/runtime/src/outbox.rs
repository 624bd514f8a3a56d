//! Carries a generation's output from the engine's thread to its stream.
//!
//! Output that has not been read yet is merged in place. So the engine never waits for a reader, allocates nothing
//! for a token once the buffers have grown, and holds at most `max_tokens` of output.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use drover_proto::worker::generate_response::Kind;
use drover_proto::worker::{Finished, Output};
use futures::Stream;
use parking_lot::Mutex;
use tonic::Status;

/// A message stays far below the gRPC limit with this many tokens' log probabilities.
const MAX_TOKENS_PER_MESSAGE: usize = 4096;

pub fn outbox() -> (Outbox, Outputs) {
    let shared = Arc::new(Mutex::new(Shared::default()));
    (Outbox(shared.clone()), Outputs { shared, ended: false })
}

#[derive(Default)]
struct Shared {
    /// Full messages, older than `output`.
    backlog: std::collections::VecDeque<Output>,
    output: Output,
    end: Option<Result<Finished, Status>>,
    reader: Option<Waker>,
}

/// The writing half.
pub struct Outbox(Arc<Mutex<Shared>>);

impl Outbox {
    /// Adds to the output and, with `end`, closes it. The reader sees both changes at once.
    pub fn write(&self, add: impl FnOnce(&mut Output), end: Option<Result<Finished, Status>>) {
        let mut shared = self.0.lock();
        if shared.output.tokens.len() >= MAX_TOKENS_PER_MESSAGE {
            let full = std::mem::take(&mut shared.output);
            shared.backlog.push_back(full);
        }
        add(&mut shared.output);
        shared.end = end;
        let reader = shared.reader.take();
        drop(shared);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Whether the stream has been dropped.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// The reading half. Dropping it cancels the generation.
pub struct Outputs {
    shared: Arc<Mutex<Shared>>,
    ended: bool,
}

impl Stream for Outputs {
    type Item = Result<Kind, Status>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.ended {
            return Poll::Ready(None);
        }
        let mut shared = this.shared.lock();
        if let Some(output) = shared.backlog.pop_front() {
            return Poll::Ready(Some(Ok(Kind::Output(output))));
        }
        let pending = &mut shared.output;
        if !pending.tokens.is_empty() || !pending.text.is_empty() {
            // Copied, not taken, so that the buffers keep their capacity.
            let output = pending.clone();
            pending.tokens.clear();
            pending.text_ends.clear();
            pending.text.clear();
            pending.logprobs.clear();
            return Poll::Ready(Some(Ok(Kind::Output(output))));
        }
        if let Some(end) = shared.end.take() {
            this.ended = true;
            return Poll::Ready(Some(end.map(Kind::Finished)));
        }
        shared.reader = Some(context.waker().clone());
        Poll::Pending
    }
}
