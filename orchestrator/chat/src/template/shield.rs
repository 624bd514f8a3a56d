//! Keeps a client's text from being read as control tokens.
//!
//! Reserved spellings are swapped for placeholders while the template runs. Swapping them back shows which
//! spellings in the prompt came from the client. An image is a placeholder too, so every template takes one where it
//! takes text, and the worker writes the model's own markers around it.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::reserved::Reserved;
use crate::{Image, Message, Part, ToolCall, ToolSpec};

const INDEX_DIGITS: usize = 9;

pub struct Shield<'r> {
    reserved: &'r Reserved,
    /// Starts every placeholder. Unguessable, and all digits, so escaping and changes of case leave it alone.
    secret: String,
    hidden: Vec<Part>,
    /// How much text has passed through.
    pub bytes: usize,
}

impl<'r> Shield<'r> {
    pub fn new(reserved: &'r Reserved) -> Self {
        // The only 9 is the first digit, so no digits before a placeholder can shift the match.
        let secret = format!("9{:022o}", uuid::Uuid::new_v4().as_u64_pair().1);
        Self { reserved, secret, hidden: Vec::new(), bytes: 0 }
    }

    pub fn text(&mut self, text: &str) -> String {
        self.bytes += text.len();
        // Templates put `>` after names and keys, which would finish a spelling that lacks only that.
        let extended = format!("{text}>");
        let mut shielded = String::with_capacity(text.len());
        let mut done = 0;
        for (range, _) in self.reserved.find(&extended) {
            let end = range.end.min(text.len());
            shielded.push_str(text.get(done..range.start).unwrap_or_default());
            shielded.push_str(&self.hide(Part::Text(text.get(range.start..end).unwrap_or_default().into())));
            done = end;
        }
        shielded + text.get(done..).unwrap_or_default()
    }

    pub fn has_placeholder(&self, shielded: &str) -> bool {
        shielded.contains(&self.secret)
    }

    fn hide(&mut self, part: Part) -> String {
        self.hidden.push(part);
        format!("{}{:0INDEX_DIGITS$}", self.secret, self.hidden.len() - 1)
    }

    fn content(&mut self, message: &Message) -> String {
        let shielded = |part| match part {
            Part::Text(text) => self.text(&text),
            image => {
                self.bytes += self.secret.len() + INDEX_DIGITS;
                self.hide(image)
            }
        };
        message.parts().into_iter().map(shielded).collect()
    }

    pub fn value(&mut self, value: &Value) -> Value {
        self.bytes += 8;
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => self.fields(fields).into(),
            other => other.clone(),
        }
    }

    pub fn fields(&mut self, fields: &Map<String, Value>) -> Map<String, Value> {
        fields.iter().map(|(key, value)| (self.text(key), self.value(value))).collect()
    }

    /// Call ids are left as they are, so that they still match their results. They are shielded later.
    pub fn message(&mut self, message: &Message) -> Message {
        let calls = message.tool_calls.iter().map(|call| ToolCall {
            id: call.id.clone(),
            name: self.text(&call.name),
            arguments: self.fields(&call.arguments),
        });
        Message {
            tool_calls: calls.collect(),
            reasoning: self.text(&message.reasoning),
            tool_call_id: message.tool_call_id.clone(),
            is_error: message.is_error,
            ..Message::new(message.role, self.content(message))
        }
    }

    pub fn tool(&mut self, tool: &ToolSpec) -> ToolSpec {
        ToolSpec::new(self.text(&tool.name), self.text(&tool.description), self.value(&tool.parameters))
    }

    /// The text with its spellings back, where the tokenizer must read them as plain text, and where its images go.
    pub fn restore(&self, rendered: String) -> (String, Vec<Range<usize>>, Vec<(usize, Image)>) {
        if self.hidden.is_empty() {
            return (rendered, Vec::new(), Vec::new());
        }
        let mut parts = rendered.split(&self.secret);
        let mut text = parts.next().unwrap_or_default().to_owned();
        let (mut restored, mut images) = (Vec::new(), Vec::new());
        for part in parts {
            let Some((index, rest)) = part.split_at_checked(INDEX_DIGITS) else { continue };
            match index.parse().ok().and_then(|index: usize| self.hidden.get(index)) {
                Some(Part::Text(spelling)) => {
                    restored.push(text.len()..text.len() + spelling.len());
                    text.push_str(spelling);
                }
                Some(Part::Image(image)) => images.push((text.len(), image.clone())),
                None => {}
            }
            text.push_str(rest);
        }
        let overlaps = |token: &Range<usize>| {
            let next = restored.get(restored.partition_point(|range| range.end <= token.start));
            next.is_some_and(|range| range.start < token.end)
        };
        // A spelling that an image splits is none.
        let is_whole = |token: &Range<usize>| {
            images
                .get(images.partition_point(|(at, _)| *at <= token.start))
                .is_none_or(|(at, _)| *at >= token.end)
        };
        let literals =
            self.reserved.find(&text).map(|(range, _)| range).filter(overlaps).filter(is_whole).collect();
        (text, literals, images)
    }
}
