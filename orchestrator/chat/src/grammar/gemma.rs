//! Values in Gemma's notation. The parser also reads JSON there, so llguidance takes whatever is intricate.

use serde_json::{Value, json};

use super::arguments::{
    Arguments, Key, MOST_REFERENCES, Unenforceable, fits_type, is_plain_object, uses_only,
};
use super::lark::{either, quote};
use super::text;
use crate::format::gemma4;
use crate::reading::GEMMA_QUOTE;
use crate::schema;

pub fn value(arguments: &mut Arguments, schema: &Value) -> Result<String, Unenforceable> {
    // Only references and "any value" can contain themselves, so only they need a name in advance.
    let open = uses_only(schema, &[]);
    let key = if open {
        Some(String::new())
    } else {
        schema.to_string().contains("\"$ref\"").then(|| schema.to_string())
    };
    if let Some(name) = key.as_ref().and_then(|key| arguments.references.get(key)) {
        return Ok(name.clone());
    }
    if arguments.references.len() > MOST_REFERENCES {
        return arguments.json(schema);
    }
    let name = arguments.lark.declare();
    arguments.references.extend(key.map(|key| (key, name.clone())));
    let any = json!({"type": ["string", "number", "boolean", "null", "array", "object"]});
    let native = arguments.branches(if open { &any } else { schema }).and_then(|branches| {
        branches.iter().map(|branch| one(arguments, branch)).collect::<Result<Vec<_>, _>>()
    });
    let choices = match native {
        Ok(choices) if !choices.is_empty() => choices,
        _ => vec![arguments.json(schema)?],
    };
    arguments.lark.define(&name, &either(choices));
    Ok(name)
}

fn one(arguments: &mut Arguments, schema: &Value) -> Result<String, Unenforceable> {
    if let Some(values) = schema::choices(schema) {
        let fitting = values.iter().filter(|value| fits_type(schema, value));
        let written: Vec<_> = fitting.map(|value| arguments.lark.literal(&gemma4::value(value))).collect();
        return Ok(if written.is_empty() { arguments.json(schema)? } else { either(written) });
    }
    let exact = arguments.exact;
    Ok(match schema["type"].as_str() {
        Some("string")
            if !exact || uses_only(schema, &["type", "minLength", "maxLength", "pattern", "format"]) =>
        {
            let Ok(text) = text::string(schema, &[GEMMA_QUOTE], exact) else {
                return arguments.json(schema);
            };
            format!(
                "{} {}",
                arguments.lark.literal(GEMMA_QUOTE),
                arguments.lark.after(Some(&text), GEMMA_QUOTE)
            )
        }
        Some("array") if uses_only(schema, &["type", "items", "minItems", "maxItems"]) => {
            array(arguments, schema)?
        }
        Some("object") if is_plain_object(schema) => {
            // The template lists and replays members in alphabetical order, so the model writes them so.
            format!("\"{{\" {} \"}}\"", arguments.members(schema, true, &quote(","), &mut member)?)
        }
        _ => arguments.json(schema)?,
    })
}

fn member(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let key = match key {
        Some(key) => arguments.lark.literal(&format!("{}:", gemma4::key(key))),
        None => "/[A-Za-z0-9_.-]{1,64}:/".into(),
    };
    Ok(format!("{key} {}", value(arguments, schema)?))
}

fn array(arguments: &mut Arguments, schema: &Value) -> Result<String, Unenforceable> {
    let (fewest, most) = (schema["minItems"].as_u64().unwrap_or(0), schema["maxItems"].as_u64());
    let items = &schema["items"];
    if most.is_some_and(|most| most < fewest.max(1)) || !(items.is_object() || items.is_null()) {
        return arguments.json(schema);
    }
    let item = value(arguments, items)?;
    let most = most.map(|most| (most - 1).to_string()).unwrap_or_default();
    let items = format!("{item} (\",\" {item}){{{},{most}}}", fewest.saturating_sub(1));
    Ok(format!("\"[\" ({items}){} \"]\"", if fewest == 0 { "?" } else { "" }))
}
