//! Events for a person. The answer goes to standard output, and the loop's doings to standard error.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use console::style;
use drover_proto::v1::Finish;
use drover_proto::v1::chat_event::Event;
use nix::sys::stat::fstat;
use serde_json::{Map, Value};

use crate::terminal::{self, plain};

/// Of a result that did not stream. The model gets all of it.
const RESULT_LINES: usize = 12;

#[derive(Default)]
pub struct Display {
    /// What the cursor is in the middle of.
    open: Option<Part>,
    /// Standard output's last line is unfinished. It differs from `open` only in a pipe.
    answer_is_open: bool,
    after_aside: bool,
    last_call: String,
    /// What the running tool has printed, so that its result is not shown twice.
    printed: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Answer,
    Reasoning,
    Output,
}

impl Display {
    pub fn show(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Text(text) => self.answer(text),
            Event::Reasoning(text) => self.aside(Part::Reasoning, text),
            Event::Nudge(_) => self.heading("nudge", "the model announced a step without taking it"),
            Event::WorkerRestarted(restart) => {
                self.heading("restarted", &format!("{}; the answer goes on", restart.reason))
            }
            Event::ApprovalRequired(call) if !call.preview.is_empty() => {
                self.last_call.clone_from(&call.tool_call_id);
                self.heading(&call.tool_name, "")?;
                diff(&call.preview)
            }
            Event::ApprovalRequired(call) => self.call(&call.tool_call_id, &call.tool_name, &call.arguments),
            Event::ToolStart(call) => self.call(&call.tool_call_id, &call.tool_name, &call.arguments),
            Event::ToolOutput(output) => {
                self.printed.push_str(&output.text);
                self.aside(Part::Output, &output.text)
            }
            Event::ToolEnd(end) => self.result(&end.result, end.is_error),
            Event::Finish(finish) if finish.reason == "length" => {
                self.end()?;
                terminal::warning("the answer was cut off at the token limit or the end of the context");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn timings(&mut self, finish: &Finish) -> io::Result<()> {
        self.end()?;
        let (usage, timings) = (finish.usage.unwrap_or_default(), finish.timings.unwrap_or_default());
        let time =
            |ms: f64| if ms < 1000.0 { format!("{ms:.0} ms") } else { format!("{:.2} s", ms / 1000.0) };
        let pace = |tokens: u32, ms: f64| match ms >= 1.0 {
            true => {
                format!("{tokens} tokens in {}, {:.1} tokens/s", time(ms), f64::from(tokens) * 1000.0 / ms)
            }
            false => format!("{tokens} tokens"),
        };
        let computed = (usage.prompt_tokens + usage.retry_prompt_tokens).saturating_sub(usage.cached_tokens);
        terminal::notice(format!(
            "waiting     {} to load, {} in the queue\nprompt      {}, and {} from the cache\ngeneration  {}",
            time(timings.load_ms),
            time(timings.queue_ms),
            pace(computed, timings.prompt_ms),
            usage.cached_tokens,
            pace(usage.completion_tokens, timings.generation_ms),
        ));
        Ok(())
    }

    /// Finishes the last line.
    pub fn end(&mut self) -> io::Result<()> {
        self.close_line()?;
        self.after_aside = false;
        if std::mem::take(&mut self.answer_is_open) { writeln!(io::stdout()) } else { Ok(()) }
    }

    fn answer(&mut self, text: &str) -> io::Result<()> {
        let mut out = io::stdout();
        // A pipe gets the answer exactly. On a screen, the lines in between already part the turns.
        let is_screen = is_screen();
        let text = if is_screen && self.after_aside { text.trim_start_matches('\n') } else { text };
        if text.is_empty() {
            return Ok(());
        }
        if std::mem::take(&mut self.after_aside) {
            self.close_line()?;
        }
        write!(out, "{}", if is_screen { plain(text) } else { text.into() })?;
        self.answer_is_open = !text.ends_with('\n');
        self.open = self.answer_is_open.then_some(Part::Answer);
        out.flush()
    }

    /// A call that was shown for approval is not shown again as it starts.
    fn call(&mut self, id: &str, name: &str, json: &str) -> io::Result<()> {
        if std::mem::replace(&mut self.last_call, id.to_owned()) == id {
            return Ok(());
        }
        self.heading(name, &arguments(json))
    }

    pub fn heading(&mut self, name: &str, detail: &str) -> io::Result<()> {
        self.close_line()?;
        self.after_aside = true;
        let name = style(format!("[{}]", plain(name))).for_stderr().cyan().bold();
        let gap = if detail.contains('\n') { "\n  " } else { " " };
        writeln!(io::stderr(), "{name}{gap}{}", plain(detail).replace('\n', "\n  "))
    }

    fn aside(&mut self, part: Part, text: &str) -> io::Result<()> {
        if self.open != Some(part) {
            self.close_line()?;
        }
        self.after_aside = true;
        for line in plain(text).split_inclusive('\n') {
            let margin = if part == Part::Output && self.open.is_none() { "  | " } else { "" };
            write!(io::stderr(), "{}", style(format!("{margin}{line}")).for_stderr().dim())?;
            self.open = (!line.ends_with('\n')).then_some(part);
        }
        Ok(())
    }

    fn result(&mut self, result: &str, is_error: bool) -> io::Result<()> {
        let printed = std::mem::take(&mut self.printed);
        // After live output, what is new is at the end: an exit code, a time-out or a note of a cut.
        let last_line = || result.lines().last().filter(|line| !printed.contains(line)).unwrap_or_default();
        let unseen = result.strip_prefix(printed.trim_end()).unwrap_or_else(last_line).trim_matches('\n');
        let lines: Vec<&str> = unseen.lines().collect();
        self.close_line()?;
        for line in lines.iter().take(RESULT_LINES) {
            self.aside(Part::Output, &format!("{}\n", console::truncate_str(line, 400, "...")))?;
        }
        if lines.len() > RESULT_LINES {
            self.aside(Part::Output, &format!("... and {} more lines\n", lines.len() - RESULT_LINES))?;
        }
        if is_error { writeln!(io::stderr(), "  {}", style("failed").for_stderr().red()) } else { Ok(()) }
    }

    fn close_line(&mut self) -> io::Result<()> {
        match self.open.take() {
            Some(Part::Answer) if is_screen() => {
                self.answer_is_open = false;
                writeln!(io::stdout())
            }
            Some(Part::Answer) | None => Ok(()),
            Some(_) => writeln!(io::stderr()),
        }
    }
}

fn diff(text: &str) -> io::Result<()> {
    plain(text).lines().try_for_each(|line| {
        let styled = match line.chars().next() {
            Some('+') => style(line).green(),
            Some('-') => style(line).red(),
            _ => style(line),
        };
        writeln!(io::stderr(), "  {}", styled.for_stderr())
    })
}

/// Whether the answer and the asides are read together: on a terminal, or after `2>&1`.
fn is_screen() -> bool {
    let file = |stream: &dyn AsFd| fstat(stream.as_fd()).ok().map(|file| (file.st_dev, file.st_ino));
    io::stdout().is_terminal() || file(&io::stdout()) == file(&io::stderr())
}

/// In full, since a person may be asked to approve them. A lone text argument, such as code, stands bare.
fn arguments(json: &str) -> String {
    let Ok(arguments) = serde_json::from_str::<Map<String, Value>>(json) else { return json.to_owned() };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match arguments.values().next() {
        Some(Value::String(only)) if arguments.len() == 1 => only.clone(),
        _ => arguments
            .iter()
            .map(|(name, value)| format!("{name}: {}", text(value)))
            .collect::<Vec<_>>()
            .join("\n"),
    }
}
