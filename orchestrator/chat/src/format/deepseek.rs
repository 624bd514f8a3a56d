//! `<｜tool▁call▁begin｜>f<｜tool▁sep｜>{...}<｜tool▁call▁end｜>` inside a section: DeepSeek V3.1. V3 and R1 put
//! `function` first, the name after the separator, and the arguments in a code fence.

use super::{Markup, Think, call, join, json_arguments};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop};

pub const SECTION: &str = "<｜tool▁calls▁begin｜>";
pub const SECTION_END: &str = "<｜tool▁calls▁end｜>";
pub const CALL: &str = "<｜tool▁call▁begin｜>";
pub const CALL_END: &str = "<｜tool▁call▁end｜>";
pub const SEPARATOR: &str = "<｜tool▁sep｜>";

pub static MARKUP: Markup = Markup {
    name: "deepseek",
    openers: &[
        call(SECTION, section),
        call(CALL, open),
        // The distilled models misspell the marker.
        call("<｜tool_calls_begin｜>", section),
        call("<｜tool calls begin｜>", section),
    ],
    closers: &[CALL_END, SECTION_END, "<｜end▁of▁sentence｜>"],
    think: Think::TAGS,
    stops: &["<｜tool▁outputs▁begin｜>", "<｜tool▁output▁begin｜>"],
    write,
};

fn section(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees_any(&[CALL, SECTION_END])?.is_some() {
        return Ok(Step::Skip);
    }
    draft.repair("the call's opening marker is missing");
    Ok(Step::Then(open))
}

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let first = cursor.name()?;
    draft.set_name(&first);
    cursor.space()?;
    if !cursor.eat(SEPARATOR)? {
        if draft.tool().is_none() || cursor.sees_any(&["{", CALL_END])?.is_none() {
            return Err(Stop::NotACall);
        }
        draft.repair("the separator after the name is missing");
    }
    cursor.space()?;
    if first == "function" && !cursor.sees("{")? {
        draft.set_name(&cursor.name()?);
    }
    if draft.name.is_none() {
        return Err(Stop::broken("the call names no tool"));
    }
    draft.json_arguments(cursor, close)
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(
        cursor,
        &Ending { closers: &[CALL_END], closer_optional: false, next: &[CALL, SECTION_END] },
    )?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

fn write(calls: &[ToolCall]) -> String {
    let calls =
        join(calls, "", |call| format!("{CALL}{}{SEPARATOR}{}{CALL_END}", call.name, json_arguments(call)));
    format!("{SECTION}{calls}{SECTION_END}")
}
