//! A call to one of the client's tools, while its arguments stream.

use serde_json::Value;

/// Of JSON: a surrogate pair.
const LONGEST_ESCAPE: usize = 12;

pub(super) struct OpenCall {
    /// The item's place in the output.
    pub index: usize,
    /// The item's field that grows, and the name of its events.
    pub key: &'static str,
    pub events: &'static str,
    /// For a custom tool: JSON that has yet to be decoded, and whether its string has begun.
    undecoded: Option<(String, bool)>,
}

impl OpenCall {
    /// None for a kind of item that has no deltas.
    pub fn of(item: &Value, index: usize) -> Option<Self> {
        let (key, events, undecoded) = match item["type"].as_str()? {
            "function_call" => ("arguments", "function_call_arguments", None),
            "custom_tool_call" => ("input", "custom_tool_call_input", Some(Default::default())),
            _ => return None,
        };
        Some(Self { index, key, events, undecoded })
    }

    /// What a piece of the arguments adds to the field. A custom tool's holds the one string in them.
    pub fn delta(&mut self, piece: String) -> String {
        let Some((json, in_string)) = &mut self.undecoded else { return piece };
        json.push_str(&piece);
        if !*in_string {
            let past = |text, mark| str::trim_start(text).strip_prefix(mark);
            let Some(rest) = ["{", "\"input\"", ":", "\""].into_iter().try_fold(json.as_str(), past) else {
                return String::new();
            };
            (*json, *in_string) = (rest.into(), true);
        }
        let decode = |end| Some((serde_json::from_str(&format!("\"{}\"", json.get(..end)?)).ok()?, end));
        let (text, end) =
            (0..=json.len()).rev().take(LONGEST_ESCAPE + 1).find_map(decode).unwrap_or_default();
        json.drain(..end);
        text
    }
}
