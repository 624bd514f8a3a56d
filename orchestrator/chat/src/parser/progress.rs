//! Writes a call's arguments as JSON while they are still being read, whatever the format.

use std::mem;

use serde_json::Value;

use crate::reading::string::{self, Escapes};
use crate::reading::{Cursor, Draft, typing};
use crate::{Arguments, ToolSpec, schema};

/// What has been given of one call. Its last brace comes only from [`Progress::finish`].
#[derive(Default)]
pub struct Progress {
    pub begun: bool,
    given: Arguments,
    /// How many of the reader's members have been seen.
    seen: usize,
    string: Option<OpenString>,
    out: String,
}

struct OpenString {
    key: String,
    text: String,
    /// Where it starts in the output, and how far it has been decoded.
    start: usize,
    decoded: usize,
}

impl Progress {
    /// The JSON text that has become certain. `key` names the value in `draft.partial`.
    pub fn advance(
        &mut self,
        members: &Arguments,
        key: Option<&str>,
        draft: &Draft,
        cursor: &Cursor,
        heal: bool,
    ) -> String {
        let Some(tool) = draft.tool() else { return String::new() };
        self.begin();
        let new = members.iter().rev().take(members.len().saturating_sub(self.seen));
        let new: Vec<_> = new.map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut new: Arguments = new.into_iter().rev().collect();
        self.seen = members.len();
        if heal {
            typing::coerce(&tool.parameters, &mut new);
        }
        new.iter().for_each(|(key, value)| self.member(key, value));

        if let Some((key, (range, escapes))) = key.zip(draft.partial.clone()) {
            // A word as short as `null` may be no string.
            let is_text = || escapes != Escapes::Bare || range.len() > 16;
            if self.string.is_none()
                && is_text()
                && !self.given.contains_key(key)
                && takes_only_text(tool, key)
            {
                self.key(key);
                self.out.push('"');
                let start = range.start;
                self.string =
                    Some(OpenString { key: key.into(), text: String::new(), start, decoded: start });
            }
            if let Some(open) = self.string.as_mut().filter(|open| open.start == range.start) {
                let (text, length) = string::unescape_start(cursor.slice(open.decoded..range.end), escapes);
                open.decoded += length;
                open.text.push_str(&text);
                self.out.push_str(&escaped(&text));
            }
        }
        mem::take(&mut self.out)
    }

    /// The rest. A value that has changed since it was given comes again, and JSON readers keep the last.
    pub fn finish(mut self, arguments: &Arguments) -> String {
        if let Some((key, value)) = self.string.as_ref().and_then(|open| arguments.get_key_value(&open.key)) {
            self.member(key, value);
        }
        arguments.iter().for_each(|(key, value)| self.member(key, value));
        self.out + "}"
    }

    fn begin(&mut self) {
        if !mem::replace(&mut self.begun, true) {
            self.out.push('{');
        }
    }

    fn member(&mut self, key: &str, value: &Value) {
        if let Some(mut open) = self.string.take() {
            let rest =
                value.as_str().filter(|_| open.key == key).and_then(|text| text.strip_prefix(&open.text));
            self.out += &(escaped(rest.unwrap_or_default()) + "\"");
            open.text.push_str(rest.unwrap_or_default());
            self.given.insert(open.key, open.text.into());
        }
        if self.given.get(key) != Some(value) {
            self.key(key);
            self.out += &value.to_string();
            self.given.insert(key.into(), value.clone());
        }
    }

    fn key(&mut self, key: &str) {
        self.out += &format!("{}\"{}\":", if self.given.is_empty() { "" } else { "," }, escaped(key));
    }
}

fn takes_only_text(tool: &ToolSpec, key: &str) -> bool {
    let root = &tool.parameters;
    let schemas = schema::member(root, &schema::alternatives(root, root), key);
    let types: Vec<_> = schemas.into_iter().flat_map(schema::types).collect();
    types.contains(&"string") && types.iter().all(|&name| name == "string" || name == "null")
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted.get(1..quoted.len() - 1).unwrap_or_default().into()
}
