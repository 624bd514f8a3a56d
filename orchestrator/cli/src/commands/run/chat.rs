//! A conversation with the service.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ChatRequest, EndSessionRequest, Message, Part};
use nix::sys::signal::Signal;

use super::line::{HELP, Line};
use super::viewer::Viewer;
use super::{choose, message, transcript, user_message};
use crate::client::Refusal;
use crate::signals::{Interrupted, Signals};
use crate::terminal;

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
        let is_person = std::io::stdin().is_terminal();
        if is_person {
            terminal::notice(format!(
                "Chatting with {}. /help lists the commands, and Ctrl-D leaves.",
                self.request.model
            ));
        }
        let mut just_interrupted = false;
        loop {
            let read = signals.guard(self.read()).await;
            just_interrupted &= read.is_err();
            let result = match read {
                Ok(None) => return Ok(()),
                Ok(Some(Line::Prompt(text))) if text.trim().is_empty() => continue,
                Ok(Some(Line::Prompt(text))) => self.answer(text, signals).await,
                Ok(Some(Line::Command(name, _))) if ["exit", "quit", "bye"].contains(&name.as_str()) => {
                    return Ok(());
                }
                Ok(Some(Line::Command(name, text))) => {
                    match signals.guard(self.obey(&name, text.trim())).await {
                        // The conversation is worth more than a command, even to a script.
                        Err(error) if !error.is::<Interrupted>() => {
                            terminal::error(&error);
                            continue;
                        }
                        result => result,
                    }
                }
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

    /// A block that the input ends in is taken as far as it got.
    async fn read(&mut self) -> Result<Option<Line>> {
        let Some(typed) = self.viewer.input.line(">>> ", true).await? else { return Ok(None) };
        let (mut line, mut is_open) = Line::parse(&typed);
        while is_open && let Some(more) = self.viewer.input.line("... ", false).await? {
            is_open = line.extend(&more);
            ensure!(
                line.bytes() < MAX_MESSAGE_BYTES,
                "the block is over {} MiB\nhint: send less",
                MAX_MESSAGE_BYTES >> 20
            );
        }
        Ok(Some(line))
    }

    async fn obey(&mut self, command: &str, text: &str) -> Result<()> {
        let (client, messages) = (self.viewer.client, &mut self.request.messages);
        let system = usize::from(messages.first().is_some_and(|first| first.role == "system"));
        let said = match (command, text) {
            ("help" | "?", _) => HELP.into(),
            ("clear", _) => {
                messages.truncate(system);
                "Forgot the conversation.".into()
            }
            ("system", "") if system == 0 => "This chat has no system prompt of its own.".into(),
            ("system", "") => messages[0].content.clone(),
            ("system", "off") => {
                messages.drain(..system);
                "Removed the system prompt.".into()
            }
            ("system", text) => {
                messages.splice(..system, [message("system", text.into())]);
                "Set the system prompt.".into()
            }
            ("model", "") => {
                let models = client.list().await?.models.into_iter();
                let others = models.filter(|it| it.name != self.request.model && choose::can_chat(it));
                let names = Vec::from_iter(others.map(|model| format!("\n  {}", model.name)));
                let more = if names.is_empty() { "" } else { " There are also:" };
                format!("Chatting with {}.{more}{}", self.request.model, names.concat())
            }
            ("model", name) => {
                let (name, wants_tools) = (client.model_name(name).await?, self.request.enable_tools());
                self.request.model = choose::make_ready(client, name, wants_tools).await?;
                format!("Going on with {}.", self.request.model)
            }
            ("save", name) => {
                format!("Saved {}.", transcript::save(name, &self.request.model, messages)?.display())
            }
            _ => bail!(
                "there is no command /{command}\nhint: /help lists them; to send this as text, put it between \"\"\""
            ),
        };
        terminal::notice(said);
        Ok(())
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
