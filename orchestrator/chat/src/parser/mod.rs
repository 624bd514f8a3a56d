//! The one incremental parser: a model's output in; text, reasoning and calls out.
//!
//! [`Sections`] tells the think block from the answer, and a [`Scanner`] finds the calls in each. Neither
//! decides anything until the text that settles it has arrived, so any chunking gives the same result.

mod progress;
mod prose;
mod scanner;
mod sections;
mod unmarked;

use std::mem;

use scanner::{Held, Scanner};
use sections::{Piece, Sections};
use unmarked::Unmarked;

use crate::reading::{Channel, literal};
use crate::{Arguments, ToolCall, ToolFormat, ToolSpec};

/// Parses one turn. The input has reserved tokens spelled out, and no end token.
pub struct Parser {
    rules: Rules,
    sections: Sections,
    thought: Scanner,
    answer: Scanner,
    /// Calls that ended the think block. They count only if no answer follows.
    held: Held,
    unmarked: Option<Unmarked>,
}

#[derive(Clone, Debug)]
pub struct ParserConfig {
    pub format: ToolFormat,
    /// With no tools, call markup is ordinary text.
    pub tools: Vec<ToolSpec>,
    /// Repair malformed calls where the repair is unambiguous.
    pub heal: bool,
    /// Whether the prompt has already opened the think block.
    pub starts_in_reasoning: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Parsed {
    Text(String),
    Reasoning(String),
    /// More of the next call's arguments, as JSON text. It is whole only just before its `Call`, which may never come.
    Arguments {
        name: String,
        text: String,
    },
    /// A complete call, perhaps to a tool that nobody declared.
    Call(ToolCall),
    /// Meant as a call, but past repair. `problem` is worded for the model.
    Broken {
        name: Option<String>,
        raw: String,
        problem: String,
    },
}

/// What holds for the whole turn.
#[derive(Clone)]
pub(crate) struct Rules {
    pub format: ToolFormat,
    pub tools: std::sync::Arc<[ToolSpec]>,
    pub heal: bool,
    pub calls: Calls,
}

/// What becomes of call markup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Calls {
    Read,
    /// A grammar shapes the output, so a call is a call only where the grammar has one.
    Enforced,
    Dropped,
    AreText,
}

/// Where the prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// Free to open a think block.
    Fresh,
    InReasoning,
    AfterReasoning,
    /// Part-way through an answer that the client began.
    InAnswer,
}

impl Parser {
    pub fn new(config: ParserConfig) -> Self {
        let ParserConfig { format, tools, heal, starts_in_reasoning } = config;
        let calls = if tools.is_empty() { Calls::AreText } else { Calls::Read };
        let start = if starts_in_reasoning { Start::InReasoning } else { Start::Fresh };
        Self::starting(start, Rules { format, tools: tools.into(), heal, calls })
    }

    pub(crate) fn starting(mut start: Start, rules: Rules) -> Self {
        let is_begun = start == Start::InAnswer;
        let mut answer = Scanner::of_answer(rules.clone());
        if start == Start::AfterReasoning {
            answer.follow_markup();
        }
        if !rules.format.markup().think.is_block && start == Start::InReasoning {
            answer.enter(Channel::Reasoning);
            start = Start::InAnswer;
        }
        Self {
            sections: Sections::new(rules.format.markup().think, start),
            thought: Scanner::of_thought(rules.clone()),
            answer,
            held: Held::default(),
            unmarked: (rules.heal && rules.calls == Calls::Read && !is_begun).then(Unmarked::default),
            rules,
        }
    }

    /// Whether to give [`Parsed::Arguments`]. A call that arrives in one piece has none.
    #[must_use]
    pub fn streaming_arguments(mut self, streams: bool) -> Self {
        self.answer.streams = streams && matches!(self.rules.calls, Calls::Read | Calls::Enforced);
        self
    }

    /// Takes the next piece of output and returns whatever it settles.
    pub fn push(&mut self, text: &str) -> Vec<Parsed> {
        let pieces = self.sections.push(text);
        let out = self.route(pieces);
        match &mut self.unmarked {
            Some(unmarked) => unmarked.filter(out, &self.rules),
            None => out,
        }
    }

    /// Ends the turn. If it was `cut_off`, an unfinished call is dropped, never completed.
    pub fn finish(&mut self, cut_off: bool) -> Vec<Parsed> {
        let pieces = self.sections.finish(cut_off);
        let mut out = self.route(pieces);
        self.end_thought(cut_off, &mut out);
        let last = self.answer.finish(cut_off, &mut out);
        for held in [mem::take(&mut self.held), last] {
            out.extend(if cut_off { held.as_prose } else { held.as_calls });
        }
        if let Some(mut unmarked) = self.unmarked.take() {
            out = unmarked.filter(out, &self.rules);
            unmarked.finish(cut_off, &self.rules, &mut out);
        }
        out
    }

    fn route(&mut self, pieces: Vec<Piece>) -> Vec<Parsed> {
        let mut out = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Thought(text) => {
                    self.release_before(&text, &mut out);
                    self.thought.push(&text, &mut out);
                }
                Piece::ThoughtEnd => {
                    self.end_thought(false, &mut out);
                    self.answer.follow_markup();
                }
                Piece::Answer(text) => {
                    self.release_before(&text, &mut out);
                    self.answer.push(&text, &mut out);
                }
            }
        }
        out
    }

    fn end_thought(&mut self, cut_off: bool, out: &mut Vec<Parsed>) {
        let held = self.thought.finish(cut_off, out);
        self.held.as_calls.extend(held.as_calls);
        self.held.as_prose.extend(held.as_prose);
        self.thought.restart(self.rules.clone());
    }

    fn release_before(&mut self, text: &str, out: &mut Vec<Parsed>) {
        if !text.trim_start().is_empty() {
            out.extend(mem::take(&mut self.held).as_prose);
        }
    }

    /// How many bytes the parser has examined. It grows linearly with the input, however that is chunked.
    pub fn work(&self) -> usize {
        self.sections.work() + self.thought.work() + self.answer.work()
    }
}

/// The arguments of a call in a client's history. Refusing damaged ones would refuse the rest of that conversation.
pub fn past_arguments(text: &str) -> Arguments {
    match serde_json::from_str(text).ok().or_else(|| Some(literal::parse(text)?.0)) {
        Some(serde_json::Value::Object(arguments)) => arguments,
        _ if matches!(text.trim(), "" | "null") => Arguments::new(),
        _ => Arguments::from_iter([("invalid_json".into(), text.into())]),
    }
}

impl std::fmt::Debug for Parser {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Parser").field("format", &self.rules.format).finish_non_exhaustive()
    }
}
