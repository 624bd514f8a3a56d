//! Turns the loop, a plain async function, into a stream of events.

use drover_chat::{Error, Event, Finish};
use futures::channel::mpsc;
use futures::{FutureExt, SinkExt, StreamExt, future, stream};

use crate::EventStream;

/// Polling the stream drives `respond`, so there is no task to outlive it. Its outcome is the last item.
pub(crate) fn stream<F>(respond: impl FnOnce(Output) -> F) -> EventStream
where
    F: Future<Output = Result<Finish, Error>> + Send + 'static,
{
    let (mut sender, events) = mpsc::channel(0);
    let response = respond(Output::new(sender.clone()));
    let driver = async move {
        let outcome = response.await;
        let _ = sender.send(outcome.map(Event::Finish)).await;
    };
    stream::select(events, driver.into_stream().filter_map(|()| future::ready(None))).boxed()
}

pub(crate) struct Output {
    sender: mpsc::Sender<Result<Event, Error>>,
    text: Passages,
    reasoning: Passages,
}

impl Output {
    fn new(sender: mpsc::Sender<Result<Event, Error>>) -> Self {
        Self { sender, text: Passages::default(), reasoning: Passages::default() }
    }

    /// Waits until the client has taken the event.
    pub(crate) async fn send(&mut self, event: Event) {
        let event = match event {
            Event::Text(text) => self.text.join(text).map(Event::Text),
            Event::Reasoning(text) => self.reasoning.join(text).map(Event::Reasoning),
            Event::ReasoningSignature(_) => {
                // A provider that signs its reasoning must get it back to the byte.
                self.reasoning = Passages::default();
                Some(event)
            }
            other => Some(other),
        };
        if let Some(event) = event {
            // The receiver is dropped only together with this future.
            let _ = self.sender.send(Ok(event)).await;
        }
    }

    /// Puts a blank line between what has streamed and whatever comes next.
    pub(crate) fn end_passage(&mut self) {
        self.text.ended = self.text.begun;
        self.reasoning.ended = self.reasoning.begun;
    }
}

#[derive(Default)]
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
