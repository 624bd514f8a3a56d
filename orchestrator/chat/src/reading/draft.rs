//! The call being read, and the steps that the formats' readers share.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::string::Escapes;
use super::{Channel, Cursor, Stop, Syntax, literal, typing};
use crate::{Arguments, ToolCall, ToolSpec};

/// One step of a format's reader. It may be replayed, so it consumes nothing from the draft before its
/// last use of the cursor.
pub type Read = fn(&mut Cursor, &mut Draft) -> Reading;
pub type Reading = Result<Step, Stop>;

pub enum Step {
    Then(Read),
    /// Read a value into the draft, and go on.
    Value(Syntax, Read),
    /// The draft is complete. Prose follows, unless there is a further step.
    Call(Option<Read>),
    /// What was read is markup that says nothing.
    Skip,
    /// The prose that follows belongs to this channel.
    Enter(Channel),
}

#[derive(Default)]
pub struct Draft {
    tools: Arc<[ToolSpec]>,
    /// Whether a marker opened the call. Without one it may be ordinary text.
    pub marked: bool,
    /// Unmarked, yet plainly meant as a call.
    pub evident: bool,
    pub name: Option<String>,
    pub arguments: Arguments,
    /// The argument whose value is being read, and where that value starts.
    pub key: String,
    pub value_from: usize,
    /// Where the value's text starts, if attributes come first.
    pub text_from: usize,
    pub value: Value,
    /// The string that the last step ran out of text in, as far as it is certain, and how it is escaped.
    pub partial: Option<(Range<usize>, Escapes)>,
    /// Brackets had to be added to `value`, so it is complete only if the call plainly ends here.
    pub unclosed: bool,
    /// The first thing that had to be repaired.
    fault: Option<&'static str>,
}

/// What a format has after a call's arguments.
pub struct Ending {
    pub closers: &'static [&'static str],
    pub closer_optional: bool,
    /// What else shows that the call is over.
    pub next: &'static [&'static str],
}

impl Draft {
    pub fn new(tools: Arc<[ToolSpec]>, marked: bool) -> Self {
        Self { tools, marked, ..Self::default() }
    }

    pub fn tool(&self) -> Option<&ToolSpec> {
        self.find(self.name.as_deref()?)
    }

    /// The names of the tool's arguments, in their declared order.
    pub fn parameters(&self) -> impl Iterator<Item = &String> {
        let properties = self.tool().and_then(|tool| tool.parameters.get("properties")?.as_object());
        properties.into_iter().flat_map(|properties| properties.keys())
    }

    /// Names the tool, less the namespace that some templates put it in.
    pub fn set_name(&mut self, name: &str) {
        let plain = name.strip_prefix("functions.").filter(|_| self.find(name).is_none());
        self.name = Some(plain.unwrap_or(name).into()).filter(|name: &String| !name.is_empty());
    }

    pub fn repair(&mut self, fault: &'static str) {
        self.fault.get_or_insert(fault);
    }

    pub fn is_repaired(&self) -> bool {
        self.fault.is_some()
    }

    /// Stores the value just read under the current key.
    pub fn store_value(&mut self) {
        self.arguments.insert(mem::take(&mut self.key), self.value.take());
    }

    /// Stores an argument that the format writes as bare text, typed by the tool's schema.
    pub fn store_text(&mut self, key: String, text: &str) {
        let value = typing::from_text(self.tool().map(|tool| &tool.parameters), &key, text);
        self.arguments.insert(key, value);
    }

    /// Moves through a value that is written bare, from `start`, to the first of `tags`.
    pub fn bare_text_until<'t>(
        &mut self,
        cursor: &mut Cursor,
        start: usize,
        tags: &[&'t str],
    ) -> Result<Option<&'t str>, Stop> {
        let found = cursor.until(tags);
        self.partial = Some((start..cursor.at, Escapes::Bare));
        found
    }

    /// A bare value, without the tags around it that the model wrote twice. An element within it keeps its own.
    pub fn undouble<'t>(&mut self, mut text: &'t str, open: &str, closers: &[&str]) -> &'t str {
        let length = text.len();
        text = text.trim_start().strip_prefix(open).unwrap_or(text);
        let mut rest = text;
        for closer in closers.iter().rev() {
            rest = rest.trim_end().strip_suffix(closer).unwrap_or(rest);
        }
        let opens = |closer: &&str| rest.contains(closer.replace("</", "<").trim_end_matches('>'));
        if !closers.iter().any(opens) {
            text = rest;
        }
        if text.len() < length {
            self.repair("a tag is written twice");
        }
        text
    }

    /// Reads JSON arguments, which a call that has none may leave out.
    pub fn json_arguments(&mut self, cursor: &mut Cursor, then: Read) -> Reading {
        cursor.space()?;
        if cursor.eat_any(&["```json", "```"])?.is_some() {
            cursor.space()?;
        }
        Ok(if cursor.sees_any(&["{", "\""])?.is_some() {
            Step::Value(Syntax::Json, then)
        } else {
            Step::Then(then)
        })
    }

    /// Takes the value just read as the arguments.
    pub fn take_arguments(&mut self) -> Result<(), Stop> {
        self.arguments = match self.value.take() {
            Value::Object(arguments) => arguments,
            Value::Null => Arguments::new(),
            Value::String(text) if text.trim().is_empty() => Arguments::new(),
            Value::String(text) => match literal::parse(&text) {
                Some((Value::Object(arguments), _)) => {
                    self.repair("the arguments are a string, not an object");
                    arguments
                }
                _ => return Err(Stop::broken("the arguments must be a JSON object")),
            },
            _ => return Err(Stop::broken("the arguments must be a JSON object")),
        };
        Ok(())
    }

    /// Takes the value just read as `{"name": ..., "arguments": ...}`, or one of its near relations.
    pub fn take_envelope(&mut self) -> Result<(), Stop> {
        let nameless = || Stop::broken("a call must be a JSON object with a \"name\" and \"arguments\"");
        let Value::Object(mut fields) = self.value.take() else { return Err(nameless()) };
        let name = match fields.shift_remove("function") {
            Some(Value::Object(inner)) => {
                fields = inner;
                fields.shift_remove("name")
            }
            other => fields.shift_remove("name").or(other),
        };
        self.set_name(name.as_ref().and_then(Value::as_str).unwrap_or_default());
        if self.name.is_none() {
            // Arguments after a marker, with the name put somewhere else.
            self.evident |= self.marked;
            return Err(nameless());
        }
        let keys = ["arguments", "parameters", "args", "input"];
        self.value = keys.iter().find_map(|key| fields.shift_remove(*key)).unwrap_or_default();
        let enveloped = !self.value.is_null();
        self.take_arguments()?;
        for (key, value) in fields {
            if key == "type" && value == "function" || key == "id" && enveloped {
                continue;
            }
            if self.parameters().any(|parameter| *parameter == key) && !self.arguments.contains_key(&key) {
                self.repair("an argument lies outside \"arguments\"");
                self.arguments.insert(key, value);
            } else if !enveloped && key != "id" {
                return Err(Stop::broken("the call's arguments must be under \"arguments\""));
            }
        }
        Ok(())
    }

    /// Passes the end of a call whose arguments have been read.
    pub fn close(&mut self, cursor: &mut Cursor, ending: &Ending) -> Result<(), Stop> {
        let gap = cursor.run(|c| c.is_whitespace() || "]}),;`".contains(c))?;
        let closed = cursor.eat_any(ending.closers)?.is_some();
        let over = closed || cursor.at_end()? || cursor.sees_any(ending.next)?.is_some();
        let next = if over { None } else { cursor.peek()? };
        let between = cursor.slice(gap.clone());
        if between.contains([']', '}', ')']) {
            self.repair("a stray bracket follows the arguments");
        }
        if let Some(next) = next {
            // A quote that was not escaped ends a string early, and leaves the rest of it here.
            let prose = next.is_alphabetic() || next == '<' || (between.contains('\n') && next != '"');
            // Markup where the arguments should have been is no sign that there are none.
            if self.unclosed || !prose || self.value.is_null() && next == '<' {
                return Err(Stop::broken(
                    "unexpected text follows the arguments; escape quotes inside strings",
                ));
            }
            cursor.at = gap.start + between.trim_end().len();
        }
        if !closed && !ending.closer_optional {
            self.repair("the call's closing marker is missing");
        }
        Ok(())
    }

    /// The finished call, or its name and the repair that was not allowed. Leaves the draft ready for the next.
    pub fn finish(&mut self, heal: bool) -> Result<ToolCall, (String, String)> {
        let mut draft = mem::replace(self, Self::new(self.tools.clone(), self.marked));
        let mut arguments = mem::take(&mut draft.arguments);
        if let Some(tool) = draft.tool().filter(|_| heal) {
            typing::coerce(&tool.parameters, &mut arguments);
        }
        let name = draft.name.unwrap_or_default();
        match draft.fault {
            Some(fault) if !heal => Err((name, fault.into())),
            _ => Ok(ToolCall::new(name, arguments)),
        }
    }

    fn find(&self, name: &str) -> Option<&ToolSpec> {
        self.tools.iter().find(|tool| tool.name == name)
    }
}
