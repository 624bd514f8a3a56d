//! JSON values, which llguidance compiles from their schemas.

use serde_json::{Map, Value, json};

use super::text::DATE;
use crate::schema::visit;

/// One space, or a line break and its indentation. Unbounded, it lets a weak model pad for ever.
pub const WHITESPACE: &str = r" |\n[ \t]{0,24}";
const ROOT: &str = "drover_root";

/// A value of this schema. Unless `exact`, what llguidance cannot enforce is let go, and is no error.
pub fn rule(schema: &Value, exact: bool) -> String {
    let mut schema = if schema.is_object() { schema.clone() } else { json!({}) };
    if !exact {
        visit(&mut schema, &mut relax);
    }
    visit(&mut schema, &mut |schema| {
        check_leap_days(schema);
        make_counts_whole(schema);
        // Without their notes, most arguments share a few rules.
        schema.retain(|key, _| !["title", "description", "default", "examples"].contains(&key.as_str()));
    });
    // A model that starts on `\u00e9` must be let finish, or it writes a control character instead.
    schema["x-guidance"] = json!({"whitespace_pattern": WHITESPACE, "lenient": !exact, "json_allow_general_unicode_escapes": true});
    format!("%json {schema}")
}

/// A schema from inside `root`, made to stand alone.
pub fn extract(root: &Value, part: &Value) -> Value {
    let (mut part, mut refers) = (part.clone(), false);
    visit(&mut part, &mut |schema| refers |= move_reference(schema));
    if refers && part.is_object() {
        let mut root = root.clone();
        visit(&mut root, &mut |schema| {
            move_reference(schema);
            schema.shift_remove("$id");
        });
        part["$defs"] = json!({ROOT: root});
    }
    part
}

/// Whether llguidance's regular expressions, which cannot look around or back, can match `pattern`.
pub fn is_regular(pattern: &str) -> bool {
    regex::Regex::new(pattern).is_ok() && !pattern.contains(r"\b") && !pattern.contains(r"\B")
}

fn move_reference(schema: &mut Map<String, Value>) -> bool {
    let Some(Value::String(reference)) = schema.get_mut("$ref") else { return false };
    if let Some(pointer) = reference.strip_prefix('#') {
        *reference = format!("#/$defs/{ROOT}{pointer}");
    }
    true
}

/// llguidance's own dates allow the 29th of February in any year.
fn check_leap_days(schema: &mut Map<String, Value>) {
    if matches!(schema.get("format").and_then(Value::as_str), Some("date" | "date-time")) {
        schema.entry("pattern").or_insert_with(|| format!("^({DATE})").into());
    }
}

fn relax(schema: &mut Map<String, Value>) {
    let keep = |key: &String, value: &mut Value| match (key.as_str(), value.as_str()) {
        ("pattern", Some(pattern)) => is_regular(pattern),
        ("$ref", Some(reference)) => reference.starts_with('#'),
        _ => true,
    };
    schema.retain(keep);
}

/// To JSON Schema, `5.0` is the integer 5.
pub fn make_counts_whole(schema: &mut Map<String, Value>) {
    for keyword in ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"] {
        let count = schema.get(keyword).filter(|count| count.is_f64()).and_then(Value::as_f64);
        if let Some(count) = count.filter(|count| count.fract() == 0.0 && *count >= 0.0) {
            schema[keyword] = (count as u64).into();
        }
    }
}
