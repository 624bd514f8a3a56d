//! A conversation with the service.

use std::collections::HashSet;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ApprovalRequired, ApproveRequest, ChatRequest, Message, Part, part};
use nix::sys::signal::Signal;

use super::display::Display;
use super::input::Input;
use super::{json, message};
use crate::args::Run;
use crate::client::{Client, Refusal};
use crate::signals::{Interrupted, Signals};
use crate::terminal;

const HELP: &str = "Ctrl-C stops an answer. /clear forgets the conversation. /exit or Ctrl-D leaves.";

pub struct Chat<'a> {
    client: &'a Client,
    /// Its `messages` are the conversation so far.
    request: ChatRequest,
    /// For the next prompt.
    images: Vec<Part>,
    input: Input,
    /// `None` prints JSON.
    display: Option<Display>,
    allows_all: bool,
    /// The tools that the person has said "always" to.
    allowed: HashSet<String>,
}

impl<'a> Chat<'a> {
    pub fn new(
        client: &'a Client,
        request: ChatRequest,
        images: Vec<Part>,
        input: Input,
        args: &Run,
    ) -> Self {
        let display = (!args.json).then(Display::default);
        Self { client, request, images, input, display, allows_all: args.yes, allowed: HashSet::new() }
    }

    pub async fn converse(&mut self, signals: &mut Signals) -> Result<()> {
        let (opening, is_person) = (self.request.messages.len(), std::io::stdin().is_terminal());
        if is_person {
            terminal::notice(format!("Chatting with {}. {HELP}", self.request.model));
        }
        // Files that a tool writes are still there in the next turn.
        self.request.session_id = Some(format!("run-{}", uuid::Uuid::new_v4().simple()));
        let mut just_interrupted = false;
        loop {
            let result = match signals.guard(self.input.line(">>> ", true)).await {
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
        let mut parts = std::mem::take(&mut self.images);
        if !parts.is_empty() {
            parts.push(Part { kind: Some(part::Kind::Text(prompt.clone())) });
        }
        self.request.messages.push(Message { parts, ..message("user", prompt) });
        let mut text = String::new();
        let result = signals.guard(self.stream(&mut text)).await;
        self.display.iter_mut().try_for_each(Display::end)?;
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
            self.client.inference().chat(self.request.clone()).await.map_err(Refusal)?.into_inner();
        while let Some(event) = events.message().await.map_err(Refusal)? {
            let Some(event) = event.event else { continue };
            match &mut self.display {
                Some(display) => display.show(&event)?,
                None => json::event(&event)?,
            }
            match event {
                Event::Text(more) => text.push_str(&more),
                Event::ApprovalRequired(call) => self.approve(call).await?,
                Event::Finish(finish) => return Ok(finish.messages),
                _ => {}
            }
        }
        bail!("the answer ended early\nhint: check the service's log")
    }

    async fn approve(&mut self, call: ApprovalRequired) -> Result<()> {
        let approve =
            self.allows_all || self.allowed.contains(&call.tool_name) || self.ask(call.tool_name).await?;
        let answer = ApproveRequest { approval_id: call.approval_id, approve };
        // An answer that comes too late was already taken as a no, and the response goes on.
        if let Err(status) = self.client.inference().approve(answer).await {
            terminal::warning(Refusal(status));
        }
        Ok(())
    }

    async fn ask(&mut self, tool: String) -> Result<bool> {
        let answer = self.input.ask(&format!("Run {}? [y/N] or always: ", terminal::plain(&tool))).await?;
        Ok(match answer.as_deref() {
            Some("a" | "always") => {
                self.allowed.insert(tool);
                true
            }
            answer => matches!(answer, Some("y" | "yes")),
        })
    }
}
