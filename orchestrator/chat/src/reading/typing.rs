//! Gives arguments the types that their tool's schema asks for.

use serde_json::Value;

use super::literal;
use crate::{Arguments, schema};

/// How deep values are coerced. Decoding a string can reveal more levels, each with a string to decode.
const DEEPEST: usize = 16;

/// Types an argument that was written as bare text. Text that the schema takes as a string stays one.
pub fn from_text(parameters: Option<&Value>, key: &str, text: &str) -> Value {
    let schemas = parameters
        .map(|root| schema::member(root, &schema::alternatives(root, root), key))
        .unwrap_or_default();
    read(&schemas, text)
}

/// The same for any value, given its schemas.
pub fn read(schemas: &[&Value], text: &str) -> Value {
    let named = |value: &Value| schemas.iter().any(|schema| schema::names(schema, value));
    let string = Value::from(text);
    let exact = || literal::parse(text).filter(|(_, repaired)| !repaired).map(|(value, _)| value);
    let typed = if named(&string) {
        // These formats have no other way to write such values for a union with string.
        exact().filter(|value| (value.is_null() || value.is_array() || value.is_object()) && named(value))
    } else if schemas.iter().all(|schema| schema::is_untyped(schema)) {
        exact().filter(|value| match value {
            Value::Number(number) => number.to_string() == text,
            other => !other.is_string(),
        })
    } else {
        decode(text).filter(|value| !value.is_string() || named(value))
    };
    typed.unwrap_or(string)
}

/// Repairs values of the wrong type where only one reading fits, such as `"3"` for an integer.
pub fn coerce(parameters: &Value, arguments: &mut Arguments) {
    let objects = schema::alternatives(parameters, parameters);
    for (key, value) in arguments {
        coerce_value(parameters, &schema::member(parameters, &objects, key), value, 0);
    }
}

fn coerce_value(root: &Value, schemas: &[&Value], value: &mut Value, depth: usize) {
    if schemas.is_empty() || depth > DEEPEST {
        return;
    }
    let named = |value: &Value| schemas.iter().any(|schema| schema::names(schema, value));
    if !named(value) && !schemas.iter().any(|schema| schema::is_untyped(schema)) {
        let reading = match &*value {
            Value::String(text) => decode(text),
            Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
            _ => None,
        };
        if let Some(reading) = reading.filter(named) {
            *value = reading;
        }
    }
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                coerce_value(root, &schema::member(root, schemas, key), field, depth + 1);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                coerce_value(root, &schema::item(root, schemas, index), item, depth + 1);
            }
        }
        _ => {}
    }
}

fn decode(text: &str) -> Option<Value> {
    match text.trim() {
        word if word.eq_ignore_ascii_case("true") => Some(true.into()),
        word if word.eq_ignore_ascii_case("false") => Some(false.into()),
        text => literal::parse(text).map(|(value, _)| value),
    }
}
