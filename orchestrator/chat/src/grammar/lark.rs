//! Writes Lark.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::Value;

use crate::reserved::Reserved;

/// Bytes of grammar, with each repeat counted. References are written out for each argument, so a schema can grow a lot.
const LARGEST: usize = 16 << 20;

pub struct Lark<'r> {
    reserved: &'r Reserved,
    text: String,
    /// The name of each body, so that none is written twice.
    names: HashMap<String, String>,
    count: usize,
    repeated_bytes: usize,
}

impl<'r> Lark<'r> {
    pub fn new(reserved: &'r Reserved) -> Self {
        Self { reserved, text: String::new(), names: HashMap::new(), count: 0, repeated_bytes: 0 }
    }

    pub fn rule(&mut self, body: String) -> String {
        self.named("r", body)
    }

    pub fn terminal(&mut self, body: String) -> String {
        self.named("T", body)
    }

    /// A name for a rule that refers to itself, to [`Self::define`] later.
    pub fn declare(&mut self) -> String {
        self.count += 1;
        format!("r{}", self.count)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        let _ = writeln!(self.text, "{name}: {body}");
    }

    /// Exactly `text`, with each reserved token in it matched by its id.
    pub fn literal(&self, text: &str) -> String {
        let mut pieces = Vec::new();
        let mut done = 0;
        for (range, id) in self.reserved.find(text) {
            pieces.extend(text.get(done..range.start).filter(|plain| !plain.is_empty()).map(quote));
            pieces.push(format!("<[{id}]>"));
            done = range.end;
        }
        pieces.extend(text.get(done..).filter(|plain| !plain.is_empty() || done == 0).map(quote));
        pieces.join(" ")
    }

    /// The terminal `lead`, then `marker`.
    pub fn after(&mut self, lead: Option<&str>, marker: &str) -> String {
        let Some(lead) = lead else { return self.literal(marker) };
        let plain = self.reserved.find(marker).next().map_or(marker.len(), |(range, _)| range.start);
        let (plain, rest) = marker.split_at_checked(plain).unwrap_or((marker, ""));
        let joined =
            self.terminal(if plain.is_empty() { lead.into() } else { format!("({lead}) {}", quote(plain)) });
        format!("{joined} {}", self.literal(rest))
    }

    pub fn is_full(&self) -> bool {
        self.text.len() + self.repeated_bytes > LARGEST
    }

    pub fn finish(self, start: &str) -> String {
        format!("start: {start}\n{}", self.text)
    }

    fn named(&mut self, prefix: &str, body: String) -> String {
        let key = format!("{prefix}{body}");
        if let Some(name) = self.names.get(&key) {
            self.repeated_bytes += body.len();
            return name.clone();
        }
        self.count += 1;
        let name = format!("{prefix}{}", self.count);
        self.define(&name, &body);
        self.names.insert(key, name.clone());
        name
    }
}

pub fn either(choices: impl IntoIterator<Item = String>) -> String {
    format!("({})", choices.into_iter().collect::<Vec<_>>().join(" | "))
}

/// Exactly `text`, as plain text even where it spells a reserved token.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

pub fn regex(pattern: &str) -> String {
    let mut written = String::from("/");
    let mut escaped = false;
    for next in pattern.chars() {
        match next {
            '/' | '\n' | '\r' => {
                let _ = write!(written, "{}x{:02x}", if escaped { "" } else { "\\" }, u32::from(next));
            }
            _ => written.push(next),
        }
        escaped = next == '\\' && !escaped;
    }
    written + "/"
}

/// Any one of these tokens. None if there are none.
pub fn tokens(ids: impl IntoIterator<Item = u32>) -> Option<String> {
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    let range = |run: &[u32]| Some(format!("{}-{}", run.first()?, run.last()?));
    let ranges: Vec<_> = ids.chunk_by(|a, b| b - a <= 1).filter_map(range).collect();
    (!ranges.is_empty()).then(|| format!("<[{}]>", ranges.join(",")))
}
