//! `<tool_call>[{"name": "f", "arguments": {...}}]</tool_call>`: the stand-in for a template without tools. Public sets
//! of calls, which general models are tuned on, write them as such a list.

use super::hermes::{self, CLOSE, OPEN};
use super::{Markup, Think, call, join, mistral};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Reading, Step};

pub static MARKUP: Markup = Markup {
    name: "json_list",
    openers: &[call(OPEN, open)],
    closers: &[CLOSE],
    think: Think::TAGS,
    stops: &[],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees("[")? { Ok(Step::Then(mistral::list)) } else { hermes::drifted(cursor, draft) }
}

fn write(calls: &[ToolCall]) -> String {
    format!("{OPEN}[{}]{CLOSE}", join(calls, ", ", hermes::envelope))
}
