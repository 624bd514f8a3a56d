//! The little that parsers and grammars need to know of JSON Schema.

use serde_json::Value;

/// Schemas visited for one question. It ends cycles of references.
const MOST_VISITS: usize = 256;

/// The schemas that describe a value, with references followed and unions opened.
pub fn alternatives<'s>(root: &'s Value, schema: &'s Value) -> Vec<&'s Value> {
    let (mut pending, mut found) = (vec![schema], Vec::new());
    for _ in 0..MOST_VISITS {
        let Some(schema) = pending.pop() else { break };
        let lists = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema.get(key)?.as_array());
        let parts: Vec<_> = lists.flatten().chain(target(root, schema)).collect();
        if parts.is_empty() || ["type", "properties", "enum"].iter().any(|key| schema.get(key).is_some()) {
            found.push(schema);
        }
        pending.extend(parts.into_iter().rev());
    }
    found
}

/// What the schema's `$ref` points to.
pub fn target<'s>(root: &'s Value, schema: &Value) -> Option<&'s Value> {
    root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)
}

/// The schemas of an object's member.
pub fn member<'s>(root: &'s Value, objects: &[&'s Value], key: &str) -> Vec<&'s Value> {
    let named: Vec<_> = objects.iter().filter_map(|object| object.get("properties")?.get(key)).collect();
    let others =
        || objects.iter().filter_map(|object| object.get("additionalProperties")).filter(|s| s.is_object());
    let schemas = if named.is_empty() { others().collect() } else { named };
    schemas.into_iter().flat_map(|schema| alternatives(root, schema)).take(MOST_VISITS).collect()
}

/// The schemas of an array's item.
pub fn item<'s>(root: &'s Value, arrays: &[&'s Value], index: usize) -> Vec<&'s Value> {
    let of = |array: &&'s Value| {
        array.get("prefixItems").and_then(|items| items.get(index)).or(array.get("items"))
    };
    arrays.iter().filter_map(of).flat_map(|schema| alternatives(root, schema)).take(MOST_VISITS).collect()
}

/// The values that the schema lists, if it does.
pub fn choices(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| Some(schema.get("enum")?.as_array()?))
}

/// The types that the schema names. Empty if it names none.
pub fn types(schema: &Value) -> Vec<&str> {
    let mut types = match schema.get("type") {
        Some(Value::String(name)) => vec![name.as_str()],
        Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    };
    if !types.is_empty() && schema.get("nullable") == Some(&Value::Bool(true)) {
        types.push("null");
    }
    types
}

/// Whether the schema names the value's type, or lists the value.
pub fn names(schema: &Value, value: &Value) -> bool {
    if let Some(choices) = choices(schema) {
        return choices.contains(value);
    }
    types(schema).into_iter().any(|name| match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => {
            name == "number" || name == "integer" && number.as_f64().is_some_and(|n| n.fract() == 0.0)
        }
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    })
}

/// Whether the schema leaves the type open.
pub fn is_untyped(schema: &Value) -> bool {
    choices(schema).is_none() && types(schema).is_empty()
}
