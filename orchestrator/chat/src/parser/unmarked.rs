//! An answer that is nothing but a call without its format's marker. Beside any other words, that is an example.

use std::mem;

use serde_json::Value;

use super::{Parsed, Rules};
use crate::reading::{Draft, literal};

const WRAPPERS: [(&str, &str); 6] = [
    ("```json", "```"),
    ("```", "```"),
    ("<tools>", "</tools>"),
    ("<tool_call>", "</tool_call>"),
    ("<function_call>", "</function_call>"),
    ("", ""),
];
/// A call has named its tool by then.
const LONGEST_START: usize = 512;

/// Holds the answer's text back for as long as it may be such a call.
#[derive(Default)]
pub struct Unmarked {
    text: String,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Words,
    #[default]
    Unknown,
    /// A tool's name, and then some notation.
    Named,
    Json,
}

impl Unmarked {
    pub fn filter(&mut self, parsed: Vec<Parsed>, rules: &Rules) -> Vec<Parsed> {
        let mut out = Vec::new();
        for part in parsed {
            match part {
                Parsed::Text(text) if self.state != State::Words => {
                    self.text.push_str(&text);
                    if self.state == State::Unknown {
                        self.state = judge(&self.text, rules);
                    }
                    if self.state == State::Words {
                        self.release(&mut out);
                    }
                }
                Parsed::Text(_) | Parsed::Reasoning(_) => out.push(part),
                call => {
                    // The format itself has read a call inside a wrapper.
                    if WRAPPERS.iter().any(|(open, _)| self.text.trim() == *open) {
                        self.text.clear();
                    }
                    self.release(&mut out);
                    out.push(call);
                }
            }
        }
        out
    }

    pub fn finish(&mut self, cut_off: bool, rules: &Rules, out: &mut Vec<Parsed>) {
        let text = self.text.trim();
        let broken = || Parsed::Broken {
            name: None,
            raw: text.into(),
            problem: "the call is not in the format that the instructions give".into(),
        };
        let calls = match self.state {
            _ if cut_off => None,
            State::Json => calls_in(text, rules),
            State::Named => text.ends_with(['}', '>']).then(|| vec![broken()]),
            State::Words | State::Unknown => None,
        };
        match calls {
            Some(calls) => out.extend(calls),
            None => self.release(out),
        }
    }

    fn release(&mut self, out: &mut Vec<Parsed>) {
        self.state = State::Words;
        out.extend((!self.text.is_empty()).then(|| Parsed::Text(mem::take(&mut self.text))));
    }
}

fn judge(text: &str, rules: &Rules) -> State {
    let start = text.get(..text.floor_char_boundary(LONGEST_START)).unwrap_or_default();
    let squeezed: String = start.split_whitespace().collect();
    let compare = |text: &str, wanted: String, state: State| match () {
        () if text.starts_with(&wanted) => state,
        () if wanted.starts_with(text) && start.len() < LONGEST_START - 4 => State::Unknown,
        () => State::Words,
    };
    let mut state = State::Words;
    for name in rules.tools.iter().map(|tool| &tool.name) {
        for ((open, _), list) in WRAPPERS.into_iter().flat_map(|wrapper| [(wrapper, ""), (wrapper, "[")]) {
            state = state.max(compare(&squeezed, format!("{open}{list}{{\"name\":\"{name}\""), State::Json));
        }
        for after in ["{", "[", "<", "\n{", "\n<"] {
            let text = start.trim_start();
            state = state.max(compare(text, format!("{name}{after}"), State::Named));
            state = state.max(compare(text, format!("call:{name}{after}"), State::Named));
        }
    }
    state
}

fn calls_in(text: &str, rules: &Rules) -> Option<Vec<Parsed>> {
    let inner = WRAPPERS.iter().find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close))?;
    let envelopes = match literal::parse(inner)?.0 {
        Value::Array(items) => items,
        one => vec![one],
    };
    let call = |value: Value| {
        value.get("arguments").or(value.get("parameters"))?;
        let mut draft = Draft::new(rules.tools.clone(), false);
        draft.value = value;
        draft.take_envelope().ok()?;
        draft.tool()?;
        draft.finish(true).ok().map(Parsed::Call)
    };
    envelopes.into_iter().map(call).collect()
}
