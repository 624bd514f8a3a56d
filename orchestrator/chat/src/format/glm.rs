//! `<tool_call>f<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>`: GLM 4.5 and later, Laguna.

use super::hermes::{self, CLOSE, OPEN};
use super::{Markup, Think, bare_text, call, join};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Ending, Reading, Step, Stop, Syntax};

const KEY: &str = "<arg_key>";
const KEY_END: &str = "</arg_key>";
const VALUE: &str = "<arg_value>";
const VALUE_END: &str = "</arg_value>";

pub static MARKUP: Markup = Markup {
    name: "glm",
    openers: &[call(OPEN, open)],
    closers: &[CLOSE],
    think: Think { leave: "</think>", ..Think::TAGS },
    stops: &["<|observation|>", "<|user|>"],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees_any(&["{", "[", "<", "`"])?.is_some() {
        hermes::drifted(cursor, draft)
    } else {
        Ok(Step::Then(name))
    }
}

pub fn name(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.set_name(&cursor.name()?);
    let gap = cursor.space()?;
    let declared = draft.tool().is_some();
    let placeholder = !draft.name.as_ref().is_some_and(|name| name.contains(char::is_alphanumeric));
    match cursor.sees_any(&[KEY, CLOSE, OPEN, "{", "("])? {
        _ if placeholder => Err(Stop::NotACall),
        Some(KEY | CLOSE) => Ok(Step::Then(member)),
        _ if !declared => Err(Stop::NotACall),
        Some("{") => Ok(Step::Value(Syntax::Json, close_json)),
        next if next == Some(OPEN) || cursor.at_end()? => Ok(Step::Then(member)),
        None if !cursor.slice(gap).contains('\n') => Err(Stop::NotACall),
        _ => Err(Stop::broken("the arguments are not in the format that the instructions give")),
    }
}

fn member(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if !cursor.eat(KEY)? {
        if !cursor.eat(CLOSE)? {
            draft.repair("</tool_call> is missing");
        }
        return Ok(Step::Call(None));
    }
    let key = cursor.run(|c| c != '<')?;
    let closed = cursor.eat(KEY_END)?;
    cursor.space()?;
    if cursor.eat(KEY_END)? {
        draft.repair("a tag is written twice");
        cursor.space()?;
    }
    let opened = cursor.eat(VALUE)?;
    if !closed && !opened {
        return Err(Stop::broken("expected </arg_key> and <arg_value>"));
    }
    if !closed || !opened {
        draft.repair("a tag between a key and its value is missing");
    }
    draft.key = cursor.slice(key).trim().into();
    draft.value_from = cursor.at;
    Ok(Step::Then(value))
}

/// A value may hold any tag, so what follows a closing tag decides whether it is one.
fn value(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let tag = draft.bare_text_until(cursor, draft.value_from, &[VALUE_END, CLOSE])?;
    let tag = tag.ok_or_else(|| Stop::broken("the call ends inside a value"))?;
    let end = cursor.at;
    cursor.at += tag.len();
    cursor.space()?;
    let followers: &[&str] = if tag == VALUE_END { &[KEY, CLOSE, OPEN] } else { &[OPEN] };
    if !cursor.at_end()? && cursor.sees_any(followers)?.is_none() {
        return Ok(Step::Then(value));
    }
    if tag == CLOSE {
        draft.repair("</arg_value> is missing");
        cursor.at = end;
    }
    let key = std::mem::take(&mut draft.key);
    let text = draft.undouble(cursor.slice(draft.value_from..end), VALUE, &[VALUE_END, CLOSE]);
    draft.store_text(key, text);
    Ok(Step::Then(member))
}

fn close_json(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.repair("the arguments are not in the format that the instructions give");
    draft.close(cursor, &Ending { closers: &[CLOSE], closer_optional: false, next: &[OPEN] })?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "", |call| {
        let pair = |(key, value)| format!("{KEY}{key}{KEY_END}{VALUE}{}{VALUE_END}", bare_text(value));
        format!("{OPEN}{}{}{CLOSE}", call.name, call.arguments.iter().map(pair).collect::<String>())
    })
}
