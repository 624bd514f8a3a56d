//! The most that a request may hold. Each is far above real use.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::Error;

pub const MAX_MESSAGES: usize = 100_000;
/// The text of all messages together, or of a raw prompt.
pub const MAX_PROMPT_BYTES: usize = 32 << 20;
/// Of one image's file.
pub const MAX_IMAGE_BYTES: usize = 20 << 20;
/// In all messages together.
pub const MAX_IMAGES: usize = 2000;
/// The client's tools, and the names in `enabled_tools`.
pub const MAX_TOOLS: usize = 2048;
/// A tool's name, a call's id, a model's name or a `session_id`.
pub const MAX_NAME_BYTES: usize = 256;
/// Levels of nesting in a schema, a call's arguments or any other free-form JSON.
pub const MAX_JSON_DEPTH: usize = 64;
/// In one object of a schema that is enforced.
pub const MAX_SCHEMA_PROPERTIES: usize = 2000;
/// The depths of all that such a schema's references point to, added up.
pub const MAX_SCHEMA_DEPTH: usize = 4000;
pub const MAX_STOPS: usize = 64;
pub const MAX_STOP_BYTES: usize = 1024;
pub const MAX_TOP_LOGPROBS: u32 = 20;
pub const MAX_LOGIT_BIASES: usize = 16_384;
pub const MAX_WORKDIR_BYTES: usize = 4096;
/// The highest `max_tool_calls_per_message`.
pub const MAX_TOOL_CALLS: u32 = 10_000;
/// The highest `tool_call_timeout`: one day.
pub const MAX_TOOL_SECONDS: f64 = 86_400.0;

/// NaN lies in no range, so it is refused too.
pub(crate) fn within<T: PartialOrd + Display>(
    field: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<(), Error> {
    match value {
        Some(value) if !range.contains(&value) => Err(Error::invalid(
            field,
            format!("`{field}` must be between {} and {}, but is {value}", range.start(), range.end()),
        )),
        _ => Ok(()),
    }
}

pub(crate) fn at_most(field: &str, count: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::invalid(field, format!("`{field}` has {count} {unit}; send at most {limit}")));
    }
    Ok(())
}

pub(crate) fn shallow<'a>(field: &str, values: impl IntoIterator<Item = &'a Value>) -> Result<(), Error> {
    nested(field, 0, values)
}

/// For the members of an object, which is itself one level.
pub(crate) fn shallow_members<'a>(
    field: &str,
    values: impl IntoIterator<Item = &'a Value>,
) -> Result<(), Error> {
    nested(field, 1, values)
}

fn nested<'a>(field: &str, above: usize, values: impl IntoIterator<Item = &'a Value>) -> Result<(), Error> {
    if values.into_iter().any(|value| deeper_than(value, MAX_JSON_DEPTH - above)) {
        let message = format!("`{field}` nests JSON more than {MAX_JSON_DEPTH} levels deep");
        return Err(Error::invalid(field, message).hint("flatten it"));
    }
    Ok(())
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| deeper_than(item, levels - 1)),
        Value::Object(map) => levels == 0 || map.values().any(|item| deeper_than(item, levels - 1)),
        _ => false,
    }
}
