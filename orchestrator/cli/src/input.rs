//! Lines from the keyboard, with editing and history, or from a pipe.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result};
use drover_proto::MAX_MESSAGE_BYTES;
use nix::sys::signal::Signal;
use rustyline::DefaultEditor;
use rustyline::config::{Behavior, Config};
use rustyline::error::ReadlineError;

use crate::signals::Interrupted;

pub struct Input {
    /// Made on first use, and away while a thread waits on it.
    editor: Option<DefaultEditor>,
}

impl Input {
    pub fn new() -> Self {
        Self { editor: None }
    }

    /// `None` at the end of the input. Ctrl-C is an [`Interrupted`] error.
    pub async fn line(&mut self, prompt: &str, remember: bool) -> Result<Option<String>> {
        if !io::stdin().is_terminal() {
            return tokio::task::spawn_blocking(piped_line).await?;
        }
        let (mut editor, prompt) = (self.editor.take().map_or_else(editor, Ok)?, prompt.to_owned());
        let (line, mut editor) =
            tokio::task::spawn_blocking(move || (editor.readline(&prompt), editor)).await?;
        if let (Ok(line), true) = (&line, remember) {
            editor.add_history_entry(line)?;
        }
        self.editor = Some(editor);
        match line {
            Ok(line) => Ok(Some(line)),
            Err(ReadlineError::Eof) => Ok(None),
            Err(ReadlineError::Interrupted) => Err(Interrupted(Signal::SIGINT).into()),
            Err(error) => Err(error).context("cannot read from the terminal"),
        }
    }

    /// The end of the input is a no.
    pub async fn confirm(&mut self, question: &str, by_default: bool) -> Result<bool> {
        let prompt = format!("{question} {} ", if by_default { "[Y/n]" } else { "[y/N]" });
        Ok(match self.ask(&prompt).await?.as_deref() {
            Some("") => by_default,
            answer => matches!(answer, Some("y" | "yes")),
        })
    }

    /// The answer in lower case.
    pub async fn ask(&mut self, prompt: &str) -> Result<Option<String>> {
        if !io::stdin().is_terminal() {
            writeln!(io::stderr(), "{prompt}")?;
        }
        Ok(self.line(prompt, false).await?.map(|line| line.trim().to_lowercase()))
    }
}

fn editor() -> Result<DefaultEditor> {
    // The prompt goes to the terminal itself, so that standard output stays clean for a pipe.
    Ok(DefaultEditor::with_config(Config::builder().behavior(Behavior::PreferTerm).build())?)
}

fn piped_line() -> Result<Option<String>> {
    let mut line = String::new();
    let read = io::stdin().lock().take(MAX_MESSAGE_BYTES as u64).read_line(&mut line);
    let read = read.context("cannot read standard input as UTF-8 text")?;
    Ok((read > 0).then(|| line.trim_end_matches(['\r', '\n']).to_owned()))
}
