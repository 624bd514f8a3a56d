//! `<tool_call>{"name": "f", "arguments": {...}}</tool_call>`: Hermes, Qwen 2.5 and 3, and many fine-tunes.

use serde_json::Value;

use super::{Markup, Think, bare, call, glm, join, json_arguments, llama3, mistral, qwen3_coder};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop, Syntax};

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";

pub static MARKUP: Markup = Markup {
    name: "hermes",
    openers: &[call(OPEN, open), bare("{", unopened)],
    closers: &[CLOSE],
    think: Think::TAGS,
    stops: &[],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees("{")? { Ok(Step::Then(object)) } else { drifted(cursor, draft) }
}

/// Three formats share the outer tag, and their models drift from one to another.
pub fn drifted(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.repair("the call is not in the format that the instructions give");
    if cursor.eat_any(&["```json", "```"])?.is_some() {
        cursor.space()?;
    }
    Ok(Step::Then(match cursor.sees_any(&["{", "[", qwen3_coder::FUNCTION])? {
        Some("{") => object,
        Some("[") => mistral::list,
        Some(_) => qwen3_coder::wrapped,
        None => glm::name,
    }))
}

/// Without the opening tag, only the closing one tells a call from an answer in JSON.
fn unopened(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    llama3::resembles_call(cursor, draft)?;
    draft.evident = false;
    draft.repair("the <tool_call> tag is missing");
    Ok(Step::Value(Syntax::Json, |cursor, _| {
        cursor.space()?;
        if cursor.sees(CLOSE)? { Ok(Step::Then(close)) } else { Err(Stop::NotACall) }
    }))
}

fn object(_: &mut Cursor, _: &mut Draft) -> Reading {
    Ok(Step::Value(Syntax::Json, close))
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(cursor, &Ending { closers: &[CLOSE], closer_optional: false, next: &[OPEN, "{"] })?;
    let in_tag = !cursor.slice(cursor.at.saturating_sub(CLOSE.len())..cursor.at).ends_with(CLOSE);
    let another = in_tag && cursor.sees("{")?;
    draft.take_envelope()?;
    Ok(Step::Call(if another { Some(object) } else { None }))
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "\n", |call| format!("{OPEN}\n{}\n{CLOSE}", envelope(call)))
}

pub fn envelope(call: &ToolCall) -> String {
    format!("{{\"name\": {}, \"arguments\": {}}}", Value::from(call.name.as_str()), json_arguments(call))
}
