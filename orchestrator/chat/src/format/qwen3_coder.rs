//! `<tool_call><function=f><parameter=key>value</parameter></function></tool_call>`: Qwen3-Coder, Qwen 3.5
//! and later, Nemotron 3.

use super::hermes::{self, CLOSE, OPEN};
use super::{Markup, Think, bare_text, call, join};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Reading, Step, Stop};

pub const FUNCTION: &str = "<function=";
const FUNCTION_END: &str = "</function>";
const PARAMETER: &str = "<parameter=";
const PARAMETER_END: &str = "</parameter>";

pub static MARKUP: Markup = Markup {
    name: "qwen3_coder",
    openers: &[call(OPEN, open), call(FUNCTION, unwrapped)],
    closers: &[CLOSE, FUNCTION_END],
    think: Think::TAGS,
    stops: &[],
    write,
};

fn open(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees(FUNCTION)? { Ok(Step::Then(wrapped)) } else { hermes::drifted(cursor, draft) }
}

pub fn wrapped(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.eat(FUNCTION)?;
    draft.set_name(&label(cursor)?);
    if draft.name.is_none() {
        return Err(Stop::broken("expected <function=NAME>"));
    }
    Ok(Step::Then(member::<true>))
}

/// After a sentence of prose, the model often skips the outer tag.
fn unwrapped(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    draft.set_name(&label(cursor)?);
    cursor.space()?;
    if draft.tool().is_none() || cursor.sees_any(&[PARAMETER, FUNCTION_END])?.is_none() {
        return Err(Stop::NotACall);
    }
    draft.repair("the <tool_call> tag is missing");
    Ok(Step::Then(member::<false>))
}

/// The rest of `<function=NAME>` or `<parameter=KEY>`. Empty if it is malformed.
fn label(cursor: &mut Cursor) -> Result<String, Stop> {
    let label = cursor.run(|c| !"<>\n".contains(c))?;
    Ok(if cursor.eat(">")? {
        cursor.slice(label).trim().trim_matches(['"', '\'']).into()
    } else {
        String::new()
    })
}

fn member<const WRAPPED: bool>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.eat(PARAMETER)? {
        draft.key = label(cursor)?;
        if draft.key.is_empty() {
            return Err(Stop::broken("expected <parameter=NAME>"));
        }
        draft.value_from = cursor.at;
        return Ok(Step::Then(value::<WRAPPED>));
    }
    if !cursor.eat(FUNCTION_END)? {
        if !cursor.at_end()? && cursor.sees_any(&[CLOSE, OPEN])?.is_none() {
            return Err(Stop::broken("expected <parameter=NAME> or </function>"));
        }
        draft.repair("</function> is missing");
    }
    split_unclosed(draft);
    Ok(Step::Call(None))
}

/// A value may hold any tag, so what follows a closing tag decides whether it is one.
fn value<const WRAPPED: bool>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let frame = ["\r\n", "\n"].into_iter().find(|frame| cursor.has_at(draft.value_from, frame));
    let start = draft.value_from + frame.map_or(0, str::len);
    let tag = draft.bare_text_until(cursor, start, &[PARAMETER_END, FUNCTION_END, CLOSE])?;
    let tag = tag.ok_or_else(|| Stop::broken("the call ends inside a parameter"))?;
    let end = cursor.at;
    let (closes, resume) = if tag == PARAMETER_END {
        cursor.at += tag.len();
        let resume = cursor.space()?.end;
        (ends_parameter::<WRAPPED>(cursor)?, resume)
    } else {
        (ends_turn_or_call(cursor)?, end)
    };
    if !closes {
        cursor.at = end + tag.len();
        return Ok(Step::Then(value::<WRAPPED>));
    }
    if tag != PARAMETER_END {
        draft.repair("</parameter> is missing");
    }
    let key = std::mem::take(&mut draft.key);
    let open = format!("{PARAMETER}{key}>");
    let text =
        draft.undouble(cursor.slice(draft.value_from..end), &open, &[PARAMETER_END, FUNCTION_END, CLOSE]);
    draft.store_text(key, unframe(text));
    cursor.at = resume;
    Ok(Step::Then(member::<WRAPPED>))
}

fn ends_parameter<const WRAPPED: bool>(cursor: &mut Cursor) -> Result<bool, Stop> {
    if !cursor.eat(FUNCTION_END)? {
        return Ok(cursor.at_end()? || cursor.sees(PARAMETER)? || ends_turn_or_call(cursor)?);
    }
    if !WRAPPED {
        return Ok(true);
    }
    cursor.space()?;
    Ok(cursor.at_end()? || cursor.sees_any(&[CLOSE, OPEN, FUNCTION])?.is_some())
}

/// Whether closing tags stand here, with nothing after them but another call.
fn ends_turn_or_call(cursor: &mut Cursor) -> Result<bool, Stop> {
    let mut closed = false;
    for tag in [FUNCTION_END, CLOSE] {
        closed |= cursor.eat(tag)?;
        cursor.space()?;
    }
    Ok(closed && (cursor.at_end()? || cursor.sees(OPEN)?))
}

/// A value without its closing tag has swallowed the next parameter. It shows in the call lacking that one.
fn split_unclosed(draft: &mut Draft) {
    let absent = draft.parameters().filter(|key| !draft.arguments.contains_key(*key));
    let tags: Vec<_> = absent.map(|key| (format!("\n{PARAMETER}{key}>"), key.clone())).collect();
    for (tag, absent) in tags {
        let split = draft.arguments.iter().find_map(|(key, value)| {
            let (own, swallowed) = value.as_str()?.split_once(&tag)?;
            Some((key.clone(), own.to_owned(), swallowed.to_owned()))
        });
        if let Some((key, own, swallowed)) = split {
            draft.repair("</parameter> is missing");
            draft.store_text(key, &own);
            draft.store_text(absent, swallowed.strip_prefix('\n').unwrap_or(&swallowed));
        }
    }
}

/// One newline on each side frames the value. Any other whitespace is part of it.
fn unframe(text: &str) -> &str {
    if let Some(text) = text.strip_prefix("\r\n") {
        return text.strip_suffix("\r\n").unwrap_or(text);
    }
    let text = text.strip_prefix('\n').unwrap_or(text);
    text.strip_suffix('\n').unwrap_or(text)
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "\n", |call| {
        let parameter = |(key, value)| format!("{PARAMETER}{key}>\n{}\n{PARAMETER_END}\n", bare_text(value));
        let parameters: String = call.arguments.iter().map(parameter).collect();
        format!("{OPEN}\n{FUNCTION}{}>\n{parameters}{FUNCTION_END}\n{CLOSE}", call.name)
    })
}
