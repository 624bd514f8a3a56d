//! Schemas in the subset that the API takes.

use drover_chat::schema;
use serde_json::{Map, Value, json};

use crate::json::{Loose, object_schema};

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const KEYWORDS: [&str; 14] = [
    "$defs",
    "definitions",
    "$ref",
    "type",
    "anyOf",
    "allOf",
    "enum",
    "const",
    "description",
    "title",
    "properties",
    "required",
    "items",
    "additionalProperties",
];
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// A tool's schema may have no union at its root, so the union's objects become one.
pub(super) fn for_tool(parameters: &Value) -> Value {
    let mut folded = object_schema(parameters);
    for keyword in UNIONS {
        let Some(union) = folded.as_object_mut().and_then(|root| root.shift_remove(keyword)) else {
            continue;
        };
        let parts: Vec<_> =
            union.items().iter().flat_map(|part| schema::alternatives(parameters, part)).collect();
        let mut properties = folded["properties"].as_object().cloned().unwrap_or_default();
        for (key, property) in parts.iter().filter_map(|part| part["properties"].as_object()).flatten() {
            let known = properties.entry(key).or_insert_with(|| property.clone());
            if known != property {
                let joiner = if keyword == "allOf" { "allOf" } else { "anyOf" };
                match known.get_mut(joiner).and_then(Value::as_array_mut) {
                    Some(choices) => choices.push(property.clone()),
                    None => *known = json!({joiner: [known.take(), property]}),
                }
            }
        }
        let mut required = folded["required"].items().to_vec();
        for key in parts.iter().flat_map(|part| part["required"].items()) {
            let always =
                keyword == "allOf" || parts.iter().all(|part| part["required"].items().contains(key));
            if always && !required.contains(key) {
                required.push(key.clone());
            }
        }
        (folded["properties"], folded["required"]) = (properties.into(), required.into());
        if let Some(root) = folded.as_object_mut().filter(|_| keyword != "allOf") {
            let groups: Vec<_> =
                parts.iter().map(|part| json!({"required": part["required"].items()})).collect();
            describe(root, &json!({keyword: groups}));
        }
    }
    folded
}

/// For a schema that the API enforces. What it cannot enforce moves into descriptions, for the model to read.
pub(super) fn enforceable(mut root: Value) -> Value {
    schema::visit(&mut root, &mut |schema| {
        if let Some(choices) = schema.shift_remove("oneOf") {
            schema.entry("anyOf").or_insert(choices);
        }
        let is_taken = |(keyword, value): &(String, Value)| match keyword.as_str() {
            "format" => FORMATS.contains(&value.text()),
            "minItems" => matches!(value.as_u64(), Some(0 | 1)),
            other => KEYWORDS.contains(&other),
        };
        let rest: Map<_, _>;
        (*schema, rest) =
            std::mem::take(schema).into_iter().filter(|(key, _)| key != "$schema").partition(is_taken);
        let kind = schema.get("type").unwrap_or(&Value::Null);
        if kind == "object" || kind.items().contains(&"object".into()) {
            schema.insert("additionalProperties".into(), false.into());
        }
        if !rest.is_empty() {
            describe(schema, &rest.into());
        }
    });
    root
}

fn describe(schema: &mut Map<String, Value>, rule: &Value) {
    let description = schema.entry("description").or_insert(Value::Null);
    *description = format!("{}\n\n{rule}", description.text()).trim_start().into();
}
