//! The little that parsers and grammars need to know of JSON Schema.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::limits::{MAX_JSON_DEPTH, MAX_SCHEMA_DEPTH, MAX_SCHEMA_PROPERTIES};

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

/// Calls `change` on the schema and on every schema within it.
pub fn visit(schema: &mut Value, change: &mut impl FnMut(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| visit(schema, change)),
        Value::Object(keywords) => {
            change(keywords);
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("const" | "enum" | "default" | "examples", _) => {}
                    ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(|schema| visit(schema, change));
                    }
                    (_, value) => visit(value, change),
                }
            }
        }
        _ => {}
    }
}

/// An object's schema, down to its properties' names and plain types.
pub fn outline(root: &Value) -> Value {
    let Some(declared) = root["properties"].as_object() else { return json!({"type": "object"}) };
    let property = |schema: &Value| match schema["type"].as_str() {
        Some(name @ ("string" | "integer" | "number" | "boolean" | "array" | "object")) => {
            json!({"type": name})
        }
        _ => json!({}),
    };
    let properties: Value = declared.iter().map(|(key, schema)| (key.as_str(), property(schema))).collect();
    let is_declared = |key: &&Value| key.as_str().is_some_and(|key| declared.contains_key(key));
    let required: Vec<_> = root["required"].as_array().into_iter().flatten().filter(is_declared).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// Fails with what is too large. Schema compilers recurse through references and properties, so this guards their stacks.
pub fn check_size(root: &Value) -> Result<(), String> {
    let (mut pending, mut references, mut levels) = (vec![root], HashSet::new(), 0);
    while let Some(value) = pending.pop() {
        pending.extend(children(value));
        let count = |key| value.get(key).map_or(0, |names| children(names).count());
        if count("properties").max(count("required")).max(count("prefixItems")) > MAX_SCHEMA_PROPERTIES {
            return Err(format!("more than {MAX_SCHEMA_PROPERTIES} properties in one object"));
        }
        if value["$ref"].as_str().is_some_and(|reference| references.insert(reference)) {
            // At worst the references form one chain.
            levels += target(root, value).map_or(MAX_JSON_DEPTH, depth);
        }
        if levels > MAX_SCHEMA_DEPTH {
            return Err(format!("references to more than {MAX_SCHEMA_DEPTH} levels of schemas in all"));
        }
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    1 + children(value).map(depth).max().unwrap_or(0)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(Map::values))
}
