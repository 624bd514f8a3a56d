//! A conversation with the service.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ChatRequest, EndSessionRequest, Message, Part};
use nix::sys::signal::Signal;

use super::viewer::Viewer;
use super::{message, user_message};
use crate::client::Refusal;
use crate::signals::{Interrupted, Signals};
use crate::terminal;

const HELP: &str = "Ctrl-C stops an answer. /clear forgets the conversation. /exit or Ctrl-D leaves.";
const END_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Chat<'a> {
    viewer: Viewer<'a>,
    /// Its `messages` are the conversation so far.
    request: ChatRequest,
    /// For the next prompt.
    images: Vec<Part>,
}

impl<'a> Chat<'a> {
    pub fn new(viewer: Viewer<'a>, request: ChatRequest, images: Vec<Part>) -> Self {
        // Files that a tool writes are still there to be saved, and in the next turn.
        let session_id = Some(format!("run-{}", uuid::Uuid::new_v4().simple()));
        Self { viewer, request: ChatRequest { session_id, ..request }, images }
    }

    /// The session stays if it has the only copy of a file. Left to itself, it ends after `session_idle`.
    pub async fn close(self) {
        if !self.viewer.saver.is_some_and(|saver| saver.has_failed) {
            let request = EndSessionRequest { session_id: self.request.session_id.unwrap_or_default() };
            let _ = tokio::time::timeout(END_TIMEOUT, self.viewer.client.files().end_session(request)).await;
        }
    }

    pub async fn converse(&mut self, signals: &mut Signals) -> Result<()> {
        let (opening, is_person) = (self.request.messages.len(), std::io::stdin().is_terminal());
        if is_person {
            terminal::notice(format!("Chatting with {}. {HELP}", self.request.model));
        }
        let mut just_interrupted = false;
        loop {
            let result = match signals.guard(self.viewer.input.line(">>> ", true)).await {
                Ok(None) => return Ok(()),
                Ok(Some(line)) => match line.trim() {
                    "" => continue,
                    "/exit" | "/quit" | "/bye" => return Ok(()),
                    "/help" | "/?" => {
                        terminal::notice(HELP);
                        continue;
                    }
                    "/clear" => {
                        self.request.messages.truncate(opening);
                        continue;
                    }
                    _ => {
                        just_interrupted = false;
                        self.answer(line, signals).await
                    }
                },
                Err(error) if error.is::<Interrupted>() => Err(error),
                Err(error) => return Err(error),
            };
            let Err(error) = result else { continue };
            match error.downcast_ref() {
                Some(Interrupted(Signal::SIGINT)) if is_person && !just_interrupted => {
                    just_interrupted = true;
                    terminal::notice("Press Ctrl-C again to leave.");
                }
                None if is_person && error.is::<Refusal>() => terminal::error(&error),
                _ => return Err(error),
            }
        }
    }

    /// An answer that is cut short stays in the conversation as far as it got.
    pub async fn answer(&mut self, prompt: String, signals: &mut Signals) -> Result<()> {
        self.request.messages.push(user_message(prompt, std::mem::take(&mut self.images)));
        let mut text = String::new();
        let result = signals.guard(self.stream(&mut text)).await;
        self.viewer.end()?;
        match result {
            Ok(messages) => self.request.messages.extend(messages),
            Err(error) => {
                match text.is_empty() {
                    true => drop(self.request.messages.pop()),
                    false => self.request.messages.push(message("assistant", text)),
                }
                return Err(error);
            }
        }
        Ok(())
    }

    /// Gives the messages that the answer added. Dropping the future cancels it in the service.
    async fn stream(&mut self, text: &mut String) -> Result<Vec<Message>> {
        let mut events =
            self.viewer.client.inference().chat(self.request.clone()).await.map_err(Refusal)?.into_inner();
        while let Some(event) = events.message().await.map_err(Refusal)? {
            let Some(event) = event.event else { continue };
            self.viewer.show(&event).await?;
            match event {
                Event::Text(more) => text.push_str(&more),
                Event::ApprovalRequired(call) => {
                    let approve = self.viewer.decide(&call).await?.unwrap_or(false);
                    // An answer that comes too late was already taken as a no, and the response goes on.
                    self.viewer.answer(&call, approve).await.unwrap_or_else(terminal::warning);
                }
                Event::Finish(finish) => return Ok(finish.messages),
                _ => {}
            }
        }
        bail!("the answer ended early\nhint: check the service's log")
    }
}
