//! `[f(key="value"), g()]`, bare or between markers: Llama 4, LFM2, and (one call a line) Olmo 3.

use serde_json::Value;

use super::{Markup, Think, bare, call, join};
use crate::reading::{Cursor, Draft, Reading, Step, Stop, Syntax};
use crate::{ToolCall, python};

pub const WRAPPERS: [(&str, &str); 3] = [
    ("<|python_start|>", "<|python_end|>"),
    ("<|tool_call_start|>", "<|tool_call_end|>"),
    ("<function_calls>", "</function_calls>"),
];

pub static MARKUP: Markup = Markup {
    name: "pythonic",
    openers: &[
        call(WRAPPERS[0].0, open),
        call(WRAPPERS[1].0, open),
        call(WRAPPERS[2].0, open),
        bare("[", name),
    ],
    closers: &[WRAPPERS[0].1, WRAPPERS[1].1, WRAPPERS[2].1, "<|eom|>", "<|eot|>"],
    think: Think::TAGS,
    stops: &["<|eom|>"],
    write,
};

pub fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    cursor.eat("[")?;
    name(cursor, draft)
}

fn name(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let name = cursor.name()?;
    if name.is_empty() || !cursor.eat("(")? {
        return Err(Stop::NotACall);
    }
    draft.set_name(&name);
    if let Some(built_in) = name.strip_suffix(".call").filter(|_| draft.tool().is_none()) {
        draft.set_name(built_in);
    }
    Ok(Step::Then(argument))
}

fn argument(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let start = cursor.space()?.end;
    if cursor.eat(")")? {
        return Ok(Step::Then(close));
    }
    // A key that is not an identifier can only be written in quotes.
    let key = if cursor.eat("\"")? {
        let key = cursor.run(|c| !"\"\\\n".contains(c))?;
        cursor.eat("\"")?;
        key
    } else {
        cursor.run(|c| c.is_alphanumeric() || "_-.$@".contains(c))?
    };
    cursor.space()?;
    if !key.is_empty() && cursor.eat("=")? {
        draft.key = cursor.slice(key).into();
    } else {
        cursor.at = start;
        let position = draft.parameters().nth(draft.arguments.len());
        let key = position.filter(|key| !draft.arguments.contains_key(*key)).cloned();
        draft.key = key.ok_or_else(|| Stop::broken("write each argument as name=value"))?;
        draft.repair("an argument has no name");
    }
    Ok(Step::Value(Syntax::Python, separator))
}

fn separator(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let next = match cursor.eat_any(&[",", ")"])? {
        Some(",") => argument,
        Some(_) => close,
        None if cursor.at_end()? || cursor.sees("]")? || cursor.sees_any(MARKUP.closers)?.is_some() => {
            draft.repair("a closing bracket is missing");
            close
        }
        None => {
            return Err(Stop::broken(
                "expected `,` or `)`; write literal values, and escape quotes in strings",
            ));
        }
    };
    draft.store_value();
    Ok(Step::Then(next))
}

/// What follows tells a call from a piece of Python, such as `[f(x=1) for x in xs]`.
fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let gap = cursor.space()?;
    let plain = cursor.at_end()? || cursor.sees_any(&[",", ";", "]", ")", "<"])?.is_some();
    if !plain && !cursor.slice(gap.clone()).contains('\n') {
        return Err(Stop::broken("unexpected text follows the call"));
    }
    if !draft.marked && cursor.at_end()? {
        draft.repair("a closing bracket is missing");
    }
    cursor.at = gap.start;
    Ok(Step::Call(Some(between)))
}

fn between(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    let gap = cursor.run(|c| c.is_whitespace() || ",;)".contains(c))?;
    if cursor.eat("]")? {
        cursor.run(|c| c == ']')?;
        return Ok(Step::Skip);
    }
    let another = !cursor.name()?.is_empty() && cursor.sees("(")?;
    cursor.at = if another { gap.end } else { gap.start + cursor.slice(gap).trim_end().len() };
    Ok(if another { Step::Then(name) } else { Step::Skip })
}

/// A key as a call writes it: bare, where that can be read back.
pub fn key(key: &str) -> String {
    let bare = key.chars().all(|c| c.is_alphanumeric() || "_-.$@".contains(c));
    if bare { key.into() } else { format!("\"{key}\"") }
}

fn write(calls: &[ToolCall]) -> String {
    let argument = |(name, value): (&String, &Value)| match value {
        Value::Bool(true) => format!("{}=True", key(name)),
        Value::Bool(false) => format!("{}=False", key(name)),
        Value::Null => format!("{}=None", key(name)),
        other => format!("{}={}", key(name), python::dumps(other)),
    };
    let calls = join(calls, ", ", |call| {
        format!("{}({})", call.name, call.arguments.iter().map(argument).collect::<Vec<_>>().join(", "))
    });
    format!("[{calls}]")
}
