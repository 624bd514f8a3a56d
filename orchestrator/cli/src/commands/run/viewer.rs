//! Shows a run's events, saves its files, and asks for its approvals.

use std::collections::HashSet;

use anyhow::Result;
use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ApprovalRequired, ApproveRequest};

use super::display::Display;
use super::json;
use super::save::Saver;
use crate::args::View;
use crate::client::{Client, Refusal};
use crate::input::Input;
use crate::terminal;

pub struct Viewer<'a> {
    pub client: &'a Client,
    pub input: Input,
    /// `None` when the tools write into the person's own folder.
    pub saver: Option<Saver>,
    /// `None` prints JSON.
    display: Option<Display>,
    is_verbose: bool,
    allows_all: bool,
    /// The tools that the person has said "always" to.
    allowed: HashSet<String>,
}

impl<'a> Viewer<'a> {
    pub fn new(client: &'a Client, input: Input, saver: Option<Saver>, view: &View) -> Self {
        let display = (!view.json).then(Display::default);
        Self {
            client,
            input,
            saver,
            display,
            is_verbose: view.verbose,
            allows_all: view.yes,
            allowed: HashSet::new(),
        }
    }

    pub async fn show(&mut self, event: &Event) -> Result<()> {
        match &mut self.display {
            Some(display) => display.show(event)?,
            None => json::event(event)?,
        }
        if let (Event::Finish(finish), Some(display), true) = (event, &mut self.display, self.is_verbose) {
            display.timings(finish)?;
        }
        let (Event::ToolEnd(end), Some(saver)) = (event, &mut self.saver) else { return Ok(()) };
        for file in &end.files {
            match (saver.save(self.client, file).await, &mut self.display) {
                (Ok(path), Some(display)) => display.heading("saved", &path.display().to_string())?,
                (Ok(path), None) => json::saved(file, &path)?,
                (Err(error), _) => terminal::warning(format!("cannot save {}: {error:#}", file.name)),
            }
        }
        Ok(())
    }

    /// Finishes the last line.
    pub fn end(&mut self) -> Result<()> {
        Ok(self.display.iter_mut().try_for_each(Display::end)?)
    }

    /// `None` when there was nobody to ask.
    pub async fn decide(&mut self, call: &ApprovalRequired) -> Result<Option<bool>> {
        if self.allows_all || self.allowed.contains(&call.tool_name) {
            return Ok(Some(true));
        }
        let question = format!("Run {}? [y/N] or always: ", terminal::plain(&call.tool_name));
        let answer = self.input.ask(&question).await?;
        if matches!(answer.as_deref(), Some("a" | "always")) {
            self.allowed.insert(call.tool_name.clone());
        }
        Ok(answer.map(|answer| matches!(answer.as_str(), "a" | "always" | "y" | "yes")))
    }

    pub async fn answer(&self, call: &ApprovalRequired, approve: bool) -> Result<(), Refusal> {
        let answer = ApproveRequest { approval_id: call.approval_id.clone(), approve };
        self.client.inference().approve(answer).await.map(drop).map_err(Refusal)
    }
}
