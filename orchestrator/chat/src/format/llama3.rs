//! `{"name": "f", "parameters": {...}}`, bare or after `<|python_tag|>`: Llama 3.1 to 3.3. Also the forms that
//! they have for built-in tools, `f.call(key="value")`, and for prompted ones, `<function=f>{...}</function>`.

use serde_json::Value;

use super::{Markup, Think, bare, call, join, json_arguments, mistral, pythonic};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop, Syntax};

pub const PYTHON_TAG: &str = "<|python_tag|>";
const FUNCTION: &str = "<function=";
const FUNCTION_END: &str = "</function>";

pub static MARKUP: Markup = Markup {
    name: "llama3",
    openers: &[call(PYTHON_TAG, tagged), call(FUNCTION, function), bare("{", untagged)],
    closers: &[FUNCTION_END, "<|eom_id|>", "<|eot_id|>"],
    think: Think::TAGS,
    stops: &["<|eom_id|>"],
    write,
};

fn tagged(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    cursor.space()?;
    Ok(match cursor.sees_any(&["{", "[{", FUNCTION])? {
        Some("{") => Step::Value(Syntax::Json, close),
        Some("[{") => Step::Then(mistral::list),
        Some(_) => Step::Skip,
        None => Step::Then(pythonic::open),
    })
}

fn untagged(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    resembles_call(cursor, draft)?;
    Ok(Step::Value(Syntax::Json, close))
}

/// Looks past a `{`, and steps back before it. An answer in JSON starts the same way as a call and should
/// stream, so the first keys decide.
pub fn resembles_call(cursor: &mut Cursor, draft: &mut Draft) -> Result<(), Stop> {
    let start = cursor.at.saturating_sub(1);
    let mut key = word(cursor)?;
    if key == "type" && word(cursor)? == "function" {
        key = word(cursor)?;
    }
    if key == "name" {
        draft.set_name(&word(cursor)?);
        key = word(cursor)?;
        draft.evident = key == "parameters" || key == "arguments";
        if !draft.evident && draft.tool().is_none() {
            return Err(Stop::NotACall);
        }
    } else if !["function", "parameters", "arguments"].contains(&key.as_str()) {
        return Err(Stop::NotACall);
    }
    cursor.at = start;
    Ok(())
}

/// The next key or short string, without the punctuation before it.
fn word(cursor: &mut Cursor) -> Result<String, Stop> {
    cursor.run(|c| c.is_whitespace() || "\"':,".contains(c))?;
    cursor.name()
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(cursor, &Ending { closers: &[], closer_optional: true, next: &["{", PYTHON_TAG] })?;
    let another = cursor.sees("{")?;
    draft.take_envelope()?;
    Ok(Step::Call(if another { Some(tagged) } else { None }))
}

fn function(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.set_name(&cursor.name()?);
    if draft.name.is_none() || !cursor.eat(">")? {
        return Err(Stop::NotACall);
    }
    cursor.space()?;
    cursor.sees_any(&["{", FUNCTION_END])?.ok_or(Stop::NotACall)?;
    draft.json_arguments(cursor, close_function)
}

fn close_function(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.close(cursor, &Ending { closers: &[FUNCTION_END], closer_optional: false, next: &[FUNCTION] })?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "; ", |call| {
        format!("{{\"name\": {}, \"parameters\": {}}}", Value::from(call.name.as_str()), json_arguments(call))
    })
}
