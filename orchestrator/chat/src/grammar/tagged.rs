//! Calls in the formats whose arguments are elements.

use serde_json::{Value, json};

use super::arguments::{ANY_KEY, Arguments, Key, MOST_REFERENCES, Unenforceable, is_plain_object, uses_only};
use super::lark::{Lark, either};
use crate::format::minimax_m3::{ITEM, PREFIX};
use crate::format::tagged::{Tags, Typing, escape};

/// A call, less the section around it.
pub fn call(lark: &Lark, tags: &Tags, name: &str, arguments: &str) -> String {
    let head = format!("{}{}\"", tags.call.open, escape(name));
    let head = if tags.numbers_calls {
        format!(
            "{} /[0-9]{{1,5}}/ {}",
            lark.literal(&format!("{head} index=\"")),
            lark.literal(&format!("\"{}", tags.end))
        )
    } else {
        lark.literal(&format!("{head}{}", tags.end))
    };
    format!("{head} {} {arguments} {}", gap(tags), lark.literal(tags.call.close))
}

/// DeepSeek writes an empty line in a call that has no arguments.
pub fn gap(tags: &Tags) -> &'static str {
    if tags.gap.is_empty() { "" } else { r#""\n" "\n"?"# }
}

pub fn argument(
    arguments: &mut Arguments,
    tags: &Tags,
    key: Key,
    schema: &Value,
) -> Result<String, Unenforceable> {
    let (open, closers) = (tags.argument.open, [tags.argument.close, tags.call.close]);
    let is_stated = tags.typing != Typing::Schema;
    let branches =
        arguments.branches(&if is_stated && uses_only(schema, &[]) { any() } else { schema.clone() })?;
    let may_look_like_json = is_stated || !branches.iter().any(is_container);
    let mut choices = Vec::new();
    for branch in &branches {
        for (kind, value) in arguments.bare(branch, tags.argument.close, &closers, may_look_like_json)? {
            let rest = format!("\"{}{}", tags.typing.attribute(kind), tags.end);
            let lark = &*arguments.lark;
            let head = match key {
                Some(key) => lark.literal(&format!("{open}{}{rest}", escape(key))),
                None => format!("{} {ANY_KEY} {}", lark.literal(open), lark.literal(&rest)),
            };
            choices.push(format!("{head} {value}"));
        }
    }
    Ok(format!("{} {}", Arguments::some(choices)?, arguments.lark.literal(tags.gap)))
}

/// An element of MiniMax M3. The prefix of each tag is counted to what comes before it, so that a value's rule does
/// not depend on its name.
pub fn element(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let content = content(arguments, schema)?;
    let lark = &*arguments.lark;
    let (open, close) = match key {
        Some(key) if key.contains('>') || key.starts_with('/') => return Err(format!("the name {key:?}")),
        Some(key) => (lark.literal(&format!("<{key}>")), lark.literal(&format!("</{key}>"))),
        // A regular language cannot repeat the name, so the parser checks that.
        None => {
            (r"/<[A-Za-z_][A-Za-z0-9_.-]{0,63}>/".into(), r"/<\x2f[A-Za-z_][A-Za-z0-9_.-]{0,63}>/".into())
        }
    };
    Ok(format!("{open} {content} {close} {}", lark.literal(PREFIX)))
}

fn content(arguments: &mut Arguments, schema: &Value) -> Result<String, Unenforceable> {
    // Only references and "any value" can contain themselves, so only they need a name in advance.
    let is_open = uses_only(schema, &[]);
    let key = if is_open {
        Some(String::new())
    } else {
        Some(schema.to_string()).filter(|it| it.contains("\"$ref\""))
    };
    if let Some(name) = key.as_ref().and_then(|key| arguments.references.get(key)) {
        return Ok(name.clone());
    }
    let nests = arguments.references.len() <= MOST_REFERENCES;
    let name = arguments.lark.declare();
    arguments.references.extend(key.map(|key| (key, name.clone())));
    let choices = (|| {
        let branches = arguments.branches(&if is_open {
            json!({"type": ["string", "array", "object"]})
        } else {
            schema.clone()
        })?;
        let may_look_like_json = is_open || !branches.iter().any(is_container);
        let mut choices = Vec::new();
        for branch in &branches {
            match if nests { children(arguments, branch)? } else { None } {
                Some(children) => choices.push(format!("{} {children}", arguments.lark.literal(PREFIX))),
                // The parser also reads JSON there, so llguidance takes whatever is intricate.
                None => {
                    let values = arguments.bare(branch, PREFIX, &[PREFIX], may_look_like_json)?;
                    choices.extend(values.into_iter().map(|(_, value)| value));
                }
            }
        }
        Arguments::some(choices)
    })();
    // Rules that were written on the way may refer to it, even if it fails.
    arguments.lark.define(&name, choices.as_deref().unwrap_or("\"\""));
    choices.map(|_| name)
}

/// None unless it is an array or an object that elements can be held to.
fn children(arguments: &mut Arguments, schema: &Value) -> Result<Option<String>, Unenforceable> {
    let (fewest, most) = (schema["minItems"].as_u64().unwrap_or(0), schema["maxItems"].as_u64());
    let is_plain_array = uses_only(schema, &["type", "items", "minItems", "maxItems"])
        && most.is_none_or(|most| most >= fewest.max(1))
        && (schema["items"].is_object() || schema["items"].is_null());
    Ok(match schema["type"].as_str() {
        Some("array") if is_plain_array => {
            let item = element(arguments, Some(ITEM), &schema["items"])?;
            let most = most.map(|most| most.to_string()).unwrap_or_default();
            Some(format!("{}{{{fewest},{most}}}", either([item])))
        }
        Some("object") if is_plain_object(schema) => {
            Some(arguments.members(schema, false, "", &mut element)?)
        }
        _ => None,
    })
}

fn any() -> Value {
    json!({"type": ["string", "number", "boolean", "null", "array", "object"]})
}

pub fn is_container(schema: &Value) -> bool {
    schema["type"] == "array" || schema["type"] == "object"
}
