//! Calls as elements: a section holds calls, and a call holds arguments, each named by an attribute. Four formats
//! differ only in how they spell those tags.

use serde_json::Value;

use super::{Opener, bare_text, call, join};
use crate::ToolCall;
use crate::reading::{Cursor, Draft, Reading, Step, Stop};

const ESCAPES: [(&str, &str); 5] =
    [("&quot;", "\""), ("&#39;", "'"), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];

pub struct Tags {
    pub section: Element,
    /// These two open as far as the quote before the name.
    pub call: Element,
    pub argument: Element,
    /// What ends an opening tag.
    pub end: &'static str,
    /// What follows each element.
    pub gap: &'static str,
    /// Whether a call has an `index` attribute, from 1.
    pub numbers_calls: bool,
    pub typing: Typing,
}

pub struct Element {
    pub open: &'static str,
    pub close: &'static str,
}

/// How an argument tells its type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    Schema,
    /// `string="true"` or `string="false"`.
    Flag,
    /// `type="array"` and so on.
    Name,
}

/// A reader's steps are plain functions, so each spelling is a type.
pub trait Spelling {
    const TAGS: Tags;
    const SECTION: Opener = call(Self::TAGS.section.open, section::<Self>);
    const CALL: Opener = call(Self::TAGS.call.open, name::<Self>);
}

impl Tags {
    pub fn write(&self, calls: &[ToolCall]) -> String {
        let Self { section, call, argument, end, gap, .. } = self;
        let one = |(index, it): (usize, &ToolCall)| {
            let index = if self.numbers_calls { format!(" index=\"{}\"", index + 1) } else { String::new() };
            let arguments = it.arguments.iter().map(|(key, value)| {
                let (key, kind) = (escape(key), self.typing.attribute(type_of(value)));
                format!("{}{key}\"{kind}{end}{}{}{gap}", argument.open, bare_text(value), argument.close)
            });
            let (name, arguments) = (escape(&it.name), arguments.collect::<String>());
            format!("{}{name}\"{index}{end}{gap}{arguments}{}{gap}", call.open, call.close)
        };
        format!(
            "{}{gap}{}{}",
            section.open,
            calls.iter().enumerate().map(one).collect::<String>(),
            section.close
        )
    }

    /// For a format in which each call has a section of its own.
    pub fn write_apart(&self, calls: &[ToolCall], separator: &str, head: impl Fn(&str) -> String) -> String {
        join(calls, separator, |call| head(&call.name) + &self.write(std::slice::from_ref(call)))
    }
}

impl Typing {
    /// For a value of this JSON Schema type.
    pub fn attribute(self, kind: &str) -> String {
        match self {
            Self::Schema => String::new(),
            Self::Flag => format!(" string=\"{}\"", kind == "string"),
            Self::Name => format!(" type=\"{}\"", if kind == "integer" { "number" } else { kind }),
        }
    }
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

pub fn escape(attribute: &str) -> String {
    attribute.replace('&', "&amp;").replace('"', "&quot;")
}

fn section<S: Spelling + ?Sized>(cursor: &mut Cursor, _: &mut Draft) -> Reading {
    cursor.space()?;
    if cursor.sees_any(&[S::TAGS.call.open, S::TAGS.section.close])?.is_some() {
        Ok(Step::Skip)
    } else {
        Err(Stop::broken(format!("expected {}NAME\"{}", S::TAGS.call.open, S::TAGS.end)))
    }
}

fn name<S: Spelling + ?Sized>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let (name, _) = label(cursor, S::TAGS.end)?.ok_or_else(|| Stop::broken("the call names no tool"))?;
    draft.set_name(&name);
    Ok(Step::Then(member::<S>))
}

/// The rest of an opening tag: the name, and where the other attributes start.
pub fn label(cursor: &mut Cursor, end: &str) -> Result<Option<(String, usize)>, Stop> {
    let name = cursor.run(|c| !"\"<\n".contains(c))?;
    if name.is_empty() || !cursor.eat("\"")? {
        return Ok(None);
    }
    let attributes = cursor.run(|c| !"<>\n".contains(c))?;
    let unescape = |name: &str| ESCAPES.iter().fold(name.to_owned(), |it, (from, to)| it.replace(from, to));
    Ok(cursor.eat(end)?.then(|| (unescape(cursor.slice(name)), attributes.start)))
}

fn member<S: Spelling + ?Sized>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let Tags { section, call, argument, end, .. } = S::TAGS;
    let expected = || Stop::broken(format!("expected {}NAME\"{end} or {}", argument.open, call.close));
    cursor.space()?;
    if cursor.eat(argument.open)? {
        (draft.key, draft.value_from) = label(cursor, end)?.ok_or_else(expected)?;
        draft.text_from = cursor.at;
        return Ok(Step::Then(value::<S>));
    }
    if draft.arguments.is_empty() && draft.parameters().next().is_some() && cursor.eat(call.open)? {
        draft.repair("a tag is written twice");
        return Ok(Step::Then(name::<S>));
    }
    if !cursor.eat(call.close)? {
        if !cursor.at_end()? && cursor.sees_any(&[call.open, section.close])?.is_none() {
            return Err(expected());
        }
        draft.repair("the call's closing tag is missing");
    }
    Ok(Step::Call(None))
}

/// A value may hold any tag, so what follows a closing tag decides whether it is one.
fn value<S: Spelling + ?Sized>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let Tags { section, call, argument, .. } = S::TAGS;
    let tag = draft.bare_text_until(cursor, draft.text_from, &[argument.close, call.close])?;
    let tag = tag.ok_or_else(|| Stop::broken("the call ends inside an argument"))?;
    let end = cursor.at;
    cursor.at += tag.len();
    cursor.space()?;
    let followers = [call.open, section.close, argument.open, call.close];
    let followers = if tag == argument.close { &followers } else { &followers[..2] };
    if !cursor.at_end()? && cursor.sees_any(followers)?.is_none() {
        return Ok(Step::Then(value::<S>));
    }
    if tag == call.close {
        draft.repair("an argument's closing tag is missing");
        cursor.at = end;
    }
    let key = std::mem::take(&mut draft.key);
    let (attributes, text) = cursor.slice(draft.value_from..end).split_once(S::TAGS.end).unwrap_or_default();
    let open = format!("{}{}\"{attributes}{}", argument.open, escape(&key), S::TAGS.end);
    let text = draft.undouble(text, &open, &[argument.close, call.close]);
    let stated = match attributes.trim_end() {
        "" => None,
        attributes if attributes == S::TAGS.typing.attribute("string") => Some(text.into()),
        _ => serde_json::from_str(text).ok(),
    };
    match stated {
        Some(value) => drop(draft.arguments.insert(key, value)),
        None => draft.store_text(key, text),
    }
    Ok(Step::Then(member::<S>))
}
