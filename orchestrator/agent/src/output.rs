//! Turns the loop, a plain async function, into a stream of entries.

use std::task::Context;

use drover_chat::{Error, Event, Finish};
use futures::channel::{mpsc, oneshot};
use futures::stream::BoxStream;
use futures::{FutureExt, SinkExt, StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::Delta;

/// What a run gives. Only a background run gives more than events.
///
/// Each of the other entries marks a point from which the run can go on, having given exactly the events before it.
/// So a journal that stores events only together with such an entry never shows a client an event twice. Only
/// [`Event::ToolOutput`] needs none, since a tool is never run again.
#[derive(Debug)]
pub enum Entry {
    Event(Event),
    /// Replaces the checkpoint and the deltas before it. The loop waits to hear that it is stored.
    Checkpoint {
        state: String,
        stored: oneshot::Sender<()>,
    },
    /// More of the turn that follows the checkpoint.
    Deltas(Vec<Delta>),
}

pub type Entries = BoxStream<'static, Result<Entry, Error>>;

/// Polling the stream drives `respond`, so there is no task to outlive it. Its outcome is the last item.
pub(crate) fn stream<F>(respond: impl FnOnce(Output) -> F) -> Entries
where
    F: Future<Output = Result<Finish, Error>> + Send + 'static,
{
    let (mut sender, mut entries) = mpsc::channel(0);
    let response = respond(Output { sender: sender.clone(), spacing: Spacing::default(), is_muted: false });
    let driver = async move {
        let outcome = response.await;
        let _ = sender.send(outcome.map(|finish| Entry::Event(Event::Finish(finish)))).await;
    };
    let mut driver = driver.boxed().fuse();
    // The loop goes first, so that one poll gives whatever it has ready. A journal batches by that.
    let next = move |context: &mut Context| {
        let _ = driver.poll_unpin(context);
        entries.poll_next_unpin(context)
    };
    stream::poll_fn(next).boxed()
}

pub(crate) struct Output {
    sender: mpsc::Sender<Result<Entry, Error>>,
    pub(crate) spacing: Spacing,
    /// While a turn is replayed, whose events the client has had.
    pub(crate) is_muted: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spacing {
    text: Passages,
    reasoning: Passages,
}

impl Output {
    /// Waits until the client has taken the event.
    pub(crate) async fn send(&mut self, event: Event) {
        let event = match event {
            Event::Text(text) => self.spacing.text.join(text).map(Event::Text),
            Event::Reasoning(text) => self.spacing.reasoning.join(text).map(Event::Reasoning),
            Event::ReasoningSignature(_) => {
                // A provider that signs its reasoning must get it back to the byte.
                self.spacing.reasoning = Passages::default();
                Some(event)
            }
            other => Some(other),
        };
        if let Some(event) = event {
            self.give(Entry::Event(event)).await;
        }
    }

    pub(crate) async fn give(&mut self, entry: Entry) {
        if !self.is_muted {
            // The receiver is dropped only together with this future.
            let _ = self.sender.send(Ok(entry)).await;
        }
    }

    /// Puts a blank line between what has streamed and whatever comes next.
    pub(crate) fn end_passage(&mut self) {
        self.spacing.text.ended = self.spacing.text.begun;
        self.spacing.reasoning.ended = self.spacing.reasoning.begun;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Passages {
    begun: bool,
    ended: bool,
    trailing_newlines: usize,
}

impl Passages {
    fn join(&mut self, mut piece: String) -> Option<String> {
        if self.ended {
            if piece.trim().is_empty() {
                return None;
            }
            self.ended = false;
            let gap = "\n".repeat(2usize.saturating_sub(self.trailing_newlines));
            piece = gap + piece.trim_start_matches('\n');
        }
        let body = piece.trim_end_matches('\n');
        if !body.is_empty() {
            self.trailing_newlines = 0;
        }
        self.trailing_newlines += piece.len() - body.len();
        self.begun |= !body.trim().is_empty();
        (!piece.is_empty()).then_some(piece)
    }
}
