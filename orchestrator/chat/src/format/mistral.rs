//! `[TOOL_CALLS]f[ARGS]{...}`, and the older `[TOOL_CALLS][{"name": "f", "arguments": {...}}]`.

use super::{Markup, Think, call, enter_reasoning, enter_text, hermes, join, json_arguments, structure};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop, Syntax};

pub const OPEN: &str = "[TOOL_CALLS]";
pub const CALL_ID: &str = "[CALL_ID]";
pub const ARGS: &str = "[ARGS]";
const THINK: Think = Think { open: "[THINK]", close: "[/THINK]", leave: "[/THINK]", is_block: true };

pub static MARKUP: Markup = Markup {
    name: "mistral",
    openers: &[call(OPEN, open), structure(THINK.open, enter_reasoning), structure(THINK.close, enter_text)],
    closers: &["</s>"],
    think: THINK,
    stops: &[],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees(OPEN)? {
        return Ok(Step::Skip);
    }
    if cursor.sees_any(&["[", "{"])?.is_some() {
        return Ok(Step::Then(list));
    }
    draft.set_name(&cursor.name()?);
    if cursor.eat(CALL_ID)? {
        cursor.name()?;
    }
    cursor.space()?;
    // Servers that drop reserved tokens leave `f{...}`.
    if draft.name.is_none() || !(cursor.eat(ARGS)? || cursor.sees("{")?) {
        return Err(Stop::NotACall);
    }
    draft.json_arguments(cursor, close)
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(cursor, &Ending { closers: &[], closer_optional: true, next: &[OPEN, "</s>"] })?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

/// A JSON list of calls. Other formats drift into it too.
pub fn list(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    cursor.eat("[")?;
    cursor.space()?;
    match cursor.sees_any(&["{", "]"])? {
        Some("{") => Ok(Step::Value(Syntax::Json, close_item)),
        Some(_) => Ok(Step::Then(after_list)),
        None => Err(Stop::NotACall),
    }
}

fn close_item(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let (comma, last) = (cursor.eat(",")?, cursor.sees("]")?);
    if !comma && !last {
        let ending = Ending { closers: &[], closer_optional: false, next: &[OPEN, hermes::CLOSE, "{"] };
        draft.close(cursor, &ending)?;
    }
    draft.take_envelope()?;
    Ok(Step::Call(Some(after_list)))
}

fn after_list(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    let gap = cursor.run(|c| c.is_whitespace() || "]},".contains(c))?;
    if cursor.sees("{")? {
        return Ok(Step::Value(Syntax::Json, close_item));
    }
    cursor.at = gap.start + cursor.slice(gap).trim_end().len();
    Ok(Step::Skip)
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "", |call| format!("{OPEN}{}{ARGS}{}", call.name, json_arguments(call)))
}
