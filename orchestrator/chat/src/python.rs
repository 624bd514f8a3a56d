//! Values written as Python writes them, since models were trained on prompts that Python rendered.

use std::fmt::Write;

use minijinja::value::{Serde, Value, ValueKind};
use minijinja::{Error, ErrorKind};

const DEEPEST: usize = 200;

/// The arguments of Python's `json.dumps`.
pub struct Dumps {
    pub ensure_ascii: bool,
    pub indent: Option<String>,
    pub separators: Option<(String, String)>,
    pub sort_keys: bool,
    /// Most bytes to write. A value that holds one list many times over is far larger written than in memory.
    pub limit: usize,
}

/// `json.dumps(value, ensure_ascii=False)`.
pub fn dumps(value: &serde_json::Value) -> String {
    Dumps::within(usize::MAX).write(&Value::from(Serde(value))).unwrap_or_else(|_| value.to_string())
}

/// `repr(float)`.
pub fn float(number: f64) -> String {
    // Rust switches to an exponent at the same sizes, but writes it without a sign or padding.
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.to_lowercase(),
    }
}

/// The value, if it is a float.
pub fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok())?
}

impl Dumps {
    pub fn within(limit: usize) -> Self {
        Self { ensure_ascii: false, indent: None, separators: None, sort_keys: false, limit }
    }

    pub fn write(&self, value: &Value) -> Result<String, Error> {
        let mut out = String::new();
        self.value(value, 0, &mut out)?;
        Ok(out)
    }

    fn value(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        if out.len() > self.limit || depth > DEEPEST {
            return Err(ErrorKind::OutOfFuel.into());
        }
        match value.kind() {
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => out.push_str(&as_float(value).map_or_else(|| value.to_string(), float)),
            ValueKind::String => self.string(value.as_str().unwrap_or_default(), out),
            ValueKind::Seq | ValueKind::Iterable => {
                self.members(['[', ']'], value.try_iter()?.map(|item| (None, item)), depth, out)?;
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                let members = keys.iter().map(|key| (Some(key), value.get_item(key).unwrap_or_default()));
                self.members(['{', '}'], members, depth, out)?;
            }
            kind => {
                return Err(Error::new(ErrorKind::InvalidOperation, format!("cannot write {kind} as JSON")));
            }
        }
        Ok(())
    }

    fn members<'k>(
        &self,
        [open, close]: [char; 2],
        members: impl Iterator<Item = (Option<&'k Value>, Value)>,
        depth: usize,
        out: &mut String,
    ) -> Result<(), Error> {
        let (comma, colon) = match &self.separators {
            Some((comma, colon)) => (comma.as_str(), colon.as_str()),
            None => (if self.indent.is_some() { "," } else { ", " }, ": "),
        };
        out.push(open);
        let mut empty = true;
        for (key, member) in members {
            out.push_str(if empty { "" } else { comma });
            empty = false;
            self.line(depth + 1, out)?;
            if let Some(key) = key {
                let text = key.as_str().map_or_else(|| self.write(key), |key| Ok(key.into()))?;
                self.string(&text, out);
                out.push_str(colon);
            }
            self.value(&member, depth + 1, out)?;
        }
        if !empty {
            self.line(depth, out)?;
        }
        out.push(close);
        Ok(())
    }

    fn line(&self, depth: usize, out: &mut String) -> Result<(), Error> {
        if let Some(indent) = &self.indent {
            if indent.len().saturating_mul(depth) > self.limit {
                return Err(ErrorKind::OutOfFuel.into());
            }
            out.push('\n');
            out.push_str(&indent.repeat(depth));
        }
        Ok(())
    }

    fn string(&self, text: &str, out: &mut String) {
        // serde_json escapes the same characters as Python, in the same way.
        let quoted = serde_json::to_string(text).unwrap_or_default();
        if !self.ensure_ascii {
            return out.push_str(&quoted);
        }
        for next in quoted.chars() {
            if next < '\x7f' {
                out.push(next);
                continue;
            }
            for unit in next.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
    }
}
