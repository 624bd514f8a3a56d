//! One tool's arguments in each format, held to as much of its schema as is asked for and can be.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::arguments::{self, ANY_KEY, Arguments, Key, Unenforceable, is_plain_object, uses_only};
use super::lark::{Lark, either, quote};
use super::{Detail, TurnShape, gemma, json, tagged};
use crate::format::pythonic;
use crate::format::tagged::Tags;
use crate::{Error, ToolFormat, ToolSpec, schema};

const PYTHON_STRING: &str = r#"/'([^'\\\n]|\\[\\'"nrt])*'/"#;

/// `index` is the tool's place in the request.
pub fn arguments(
    lark: &mut Lark,
    turn: &TurnShape,
    tags: &Tags,
    index: usize,
    tool: &ToolSpec,
) -> Result<String, Error> {
    let format = turn.format;
    let mut attempt = |schema: &Value, bounded: bool| {
        schema::check_size(schema)?;
        let root = &arguments::parameters(schema);
        let mut arguments =
            Arguments { lark: &mut *lark, root, exact: tool.strict, bounded, references: HashMap::new() };
        match format {
            ToolFormat::Qwen3Coder => arguments.all("", qwen_member),
            ToolFormat::Glm => arguments.all("", glm_member),
            ToolFormat::Pythonic => arguments.all(&quote(", "), python_member),
            ToolFormat::Gemma4 => gemma::value(&mut arguments, root),
            ToolFormat::Dsml | ToolFormat::MiniMaxM2 | ToolFormat::KimiK3 | ToolFormat::Muse => {
                arguments.all("", |arguments, key, schema| tagged::argument(arguments, tags, key, schema))
            }
            ToolFormat::MiniMaxM3 => arguments.all("", tagged::element),
            _ => json_object(&mut arguments),
        }
    };
    let rule = if tool.strict {
        attempt(&tool.parameters, true)
    } else {
        let full = (turn.detail == Detail::Full).then(|| attempt(&tool.parameters, true).ok()).flatten();
        let outline = || attempt(&schema::outline(&tool.parameters), true).ok();
        let rule = full.or_else(|| (turn.detail <= Detail::Outline).then(outline).flatten());
        rule.map_or_else(|| attempt(&json!({"type": "object"}), false), Ok)
    };
    rule.map_err(|why| {
        let field = format!("tools[{index}].parameters");
        Error::invalid(
            &field,
            format!("`{field}` of strict tool {:?}: the {format} format cannot enforce {why}", tool.name),
        )
        .hint("simplify the schema, or turn `strict` off")
    })
}

/// llguidance fixes the order of an object's members, so it gets only their values, unless the tool is strict.
fn json_object(arguments: &mut Arguments) -> Result<String, Unenforceable> {
    let root = arguments.root;
    if arguments.exact || !is_plain_object(root) || root["additionalProperties"] != false {
        return Ok(arguments.lark.rule(json::rule(root, arguments.exact)));
    }
    let space = json::WHITESPACE;
    let members =
        arguments.members(root, false, &format!("/,({space})?/"), &mut |arguments, key, schema| {
            let key = arguments.lark.terminal(format!("{} /: ?/", quote(&quote(key.unwrap_or_default()))));
            Ok(format!("{key} {}", arguments.json(schema)?))
        })?;
    Ok(arguments.lark.rule(format!(r"/\{{({space})?/ {members} /({space})?\}}/")))
}

fn qwen_member(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let lark = &*arguments.lark;
    let head = match key {
        Some(key) => lark.literal(&format!("<parameter={key}>\n")),
        None => format!("{} {ANY_KEY} {}", lark.literal("<parameter="), quote(">\n")),
    };
    let tags = ["\n</parameter>", "\n<parameter=", "\n</function>", "\n</tool_call>"];
    // An XML file may hold these tags within its lines. Only a strict call must be past all doubt.
    let tags = tags.map(|tag| if arguments.exact { tag.trim_start() } else { tag });
    Ok(format!("{head} {}", arguments.tagged(schema, "\n</parameter>\n", &tags)?))
}

fn glm_member(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let [open, close, value] =
        ["<arg_key>", "</arg_key>", "<arg_value>"].map(|tag| arguments.lark.literal(tag));
    let key = key.map_or(ANY_KEY.into(), quote);
    let rest = arguments.tagged(schema, "</arg_value>", &["</arg_value>", "</tool_call>"])?;
    Ok(format!("\"\\n\"? {open} {key} {close} \"\\n\"? {value} {rest}"))
}

/// JSON, which the parser reads here too, or Python's own spelling of the simplest values.
fn python_member(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let mut choices = vec![arguments.json(schema)?];
    for branch in
        arguments.branches(schema).unwrap_or_default().iter().filter(|branch| uses_only(branch, &["type"]))
    {
        choices.extend(match branch["type"].as_str() {
            Some("boolean") => Some("/True|False/".into()),
            Some("null") => Some(quote("None")),
            Some("string") => Some(PYTHON_STRING.into()),
            _ => None,
        });
    }
    let key =
        key.map_or_else(|| format!("{ANY_KEY} \"=\""), |key| quote(&format!("{}=", pythonic::key(key))));
    Ok(format!("{key} {}", either(choices)))
}
