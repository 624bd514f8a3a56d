//! `<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{...}<|tool_call_end|>` inside a section: Kimi K2.

use super::{Markup, Think, call, json_arguments};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop};

pub const SECTION: &str = "<|tool_calls_section_begin|>";
pub const SECTION_END: &str = "<|tool_calls_section_end|>";
pub const CALL: &str = "<|tool_call_begin|>";
pub const CALL_END: &str = "<|tool_call_end|>";
pub const ARGUMENTS: &str = "<|tool_call_argument_begin|>";

pub static MARKUP: Markup = Markup {
    name: "kimi",
    openers: &[call(SECTION, section), call("<|tool_call_section_begin|>", section), call(CALL, open)],
    closers: &[CALL_END, SECTION_END, "<|tool_call_section_end|>"],
    think: Think { leave: "</think>", ..Think::TAGS },
    stops: &[],
    write,
};

/// The id is the only place where a call's name is written, so past calls must have ids of this form.
pub fn id(name: &str, index: usize) -> String {
    format!("functions.{name}:{index}")
}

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
    draft.set_name(&cursor.name()?);
    if cursor.eat(":")? {
        cursor.name()?;
    }
    cursor.space()?;
    if !cursor.eat(ARGUMENTS)? {
        if draft.tool().is_none() || cursor.sees_any(&["{", CALL_END])?.is_none() {
            return Err(Stop::NotACall);
        }
        draft.repair("the marker before the arguments is missing");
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
    let one = |(index, call): (usize, &ToolCall)| {
        format!("{CALL}{}{ARGUMENTS}{}{CALL_END}", id(&call.name, index), json_arguments(call))
    };
    format!("{SECTION}{}{SECTION_END}", calls.iter().enumerate().map(one).collect::<String>())
}
