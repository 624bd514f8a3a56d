//! Loose reading of what a provider sends: whatever is absent or of another type reads as empty.

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) trait Loose {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> Option<u32>;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> Option<u32> {
        self.as_u64().map(|count| count.try_into().unwrap_or(u32::MAX))
    }
}

/// Sets a field of an object, when there is a value for it.
pub(crate) fn set(object: &mut Value, key: &str, value: Option<impl Serialize>) {
    if let (Some(object), Some(value)) = (object.as_object_mut(), value) {
        object.insert(key.into(), json!(value));
    }
}

/// Returns whether the field was there.
pub(crate) fn remove(object: &mut Value, key: &str) -> bool {
    object.as_object_mut().and_then(|object| object.shift_remove(key)).is_some()
}

/// The number as the client wrote it: widening 0.7 directly gives 0.699999988.
pub(crate) fn decimal(number: Option<f32>) -> Option<f64> {
    number?.to_string().parse().ok()
}

/// Both APIs insist on an object schema, even for a tool without parameters.
pub(crate) fn object_schema(parameters: &Value) -> Value {
    let mut schema = if parameters.is_object() { parameters.clone() } else { json!({}) };
    if schema["type"].is_null() {
        schema["type"] = "object".into();
        if schema["properties"].is_null() {
            schema["properties"] = json!({});
        }
    }
    schema
}
