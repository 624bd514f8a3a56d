//! `<|tool_call>call:f{key:<|"|>value<|"|>}<tool_call|>`: Gemma 4.

use serde_json::Value;

use super::{Markup, Think, call, enter_reasoning, enter_text, join, structure};
use crate::reading::{Cursor, Draft, Ending, GEMMA_QUOTE, Reading, Step, Stop, Syntax};
use crate::{Arguments, ToolCall};

pub const OPEN: &str = "<|tool_call>";
pub const CLOSE: &str = "<tool_call|>";
const RESPONSE: &str = "<|tool_response>";
const THINK: Think =
    Think { open: "<|channel>thought", close: "<channel|>", leave: "\n<channel|>", is_block: true };

pub static MARKUP: Markup = Markup {
    name: "gemma4",
    openers: &[call(OPEN, open), structure(THINK.open, enter_reasoning), structure(THINK.close, enter_text)],
    closers: &[CLOSE, RESPONSE, "<turn|>"],
    think: THINK,
    stops: &[RESPONSE],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let announced = cursor.eat("call:")?;
    if !announced {
        draft.repair("`call:` is missing");
    }
    cursor.space()?;
    draft.set_name(&cursor.name()?);
    cursor.space()?;
    if draft.name.is_none() || !announced && draft.tool().is_none() {
        return Err(Stop::NotACall);
    }
    match cursor.sees_any(&["{", CLOSE])? {
        Some("{") => Ok(Step::Value(Syntax::Gemma, close)),
        Some(_) => Ok(Step::Then(close)),
        None if announced => Err(Stop::broken("expected the arguments in braces")),
        None => Err(Stop::NotACall),
    }
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(
        cursor,
        &Ending { closers: &[CLOSE], closer_optional: false, next: &[OPEN, RESPONSE, "<turn|>"] },
    )?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "", |call| format!("{OPEN}call:{}{}{CLOSE}", call.name, object(&call.arguments)))
}

/// A key as the notation writes it: bare, where that can be read back.
pub fn key(key: &str) -> String {
    let bare = !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.$@".contains(c));
    if bare { key.into() } else { format!("{GEMMA_QUOTE}{key}{GEMMA_QUOTE}") }
}

fn object(fields: &Arguments) -> String {
    let fields: Vec<_> =
        fields.iter().map(|(name, field)| format!("{}:{}", key(name), value(field))).collect();
    format!("{{{}}}", fields.join(","))
}

pub fn value(of: &Value) -> String {
    match of {
        Value::String(text) if !text.contains(GEMMA_QUOTE) => format!("{GEMMA_QUOTE}{text}{GEMMA_QUOTE}"),
        Value::Array(items) => format!("[{}]", items.iter().map(value).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => object(fields),
        other => other.to_string(),
    }
}
