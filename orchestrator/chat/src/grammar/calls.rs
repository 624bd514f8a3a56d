//! A turn's calls in each format. Where a family has several spellings, the model may pick its own.

use std::collections::HashMap;

use serde_json::Value;

use super::arguments::{self, ANY_KEY, Arguments, Key, Unenforceable, uses_only};
use super::lark::{Lark, either, quote};
use super::{Turn, gemma, json, tagged, text};
use crate::format::tagged::{Spelling, Tags};
use crate::format::{
    deepseek, dsml, gemma4, harmony, kimi, kimi_k3, llama3, minimax_m2, minimax_m3, mistral, muse, pythonic,
};
use crate::{Error, ToolFormat, ToolSpec};

const PYTHON_STRING: &str = r#"/'([^'\\\n]|\\[\\'"nrt])*'/"#;

/// One way to write the calls.
pub struct Form {
    /// The text that they start with. It ends whatever prose came before.
    pub opener: String,
    /// No prose may come before, as the opener is ordinary punctuation.
    pub bare: bool,
    pub rest: String,
}

/// Each tool's name, and the rule for its arguments.
struct Tools<'t>(Vec<(&'t str, String)>);

pub fn forms(
    lark: &mut Lark,
    turn: &Turn,
    tools: &[(usize, &ToolSpec)],
    many: bool,
) -> Result<Vec<Form>, Error> {
    let tags = &tags(turn);
    let rules = tools
        .iter()
        .map(|&(index, tool)| Ok((tool.name.as_str(), rule(lark, turn.format, tags, index, tool)?)));
    let tools = Tools(rules.collect::<Result<_, Error>>()?);
    let more =
        |separator: String, call: &str| if many { format!("({separator} {call})*") } else { String::new() };
    let marked = |opener: &str, rest: String| Form { opener: opener.into(), bare: false, rest };
    let bare = |opener: &str, rest: String| Form { opener: opener.into(), bare: true, rest };
    let in_tags = |lark: &Lark, call: String| {
        let next = format!("\"\\n\"? {}", lark.literal("<tool_call>"));
        // Some models end every call with a line break, which must not commit them to another.
        vec![marked("<tool_call>", format!("{call} {} \"\\n\"?", more(next, &call)))]
    };
    Ok(match turn.format {
        ToolFormat::Hermes => {
            let call = tools.any(
                lark,
                |name| format!("\n{{\"name\": {}, \"arguments\": ", quote(name)),
                "}\n</tool_call>",
            );
            in_tags(lark, call)
        }
        ToolFormat::Qwen3Coder => {
            let call = tools.any(lark, |name| format!("\n<function={name}>\n"), "</function>\n</tool_call>");
            in_tags(lark, call)
        }
        ToolFormat::Glm => {
            let call = tools.any(lark, str::to_owned, "");
            in_tags(lark, format!("{call} \"\\n\"? {}", lark.literal("</tool_call>")))
        }
        // Its templates can replay only one call a turn.
        ToolFormat::Llama3 => {
            let call = tools.rule(lark, |_, name, arguments| {
                // Split as JSON is, so that the lexer can follow this and an answer in JSON together.
                let name = quote(&quote(name));
                format!(r#""\"name\"" ":" " " {name} "," " " "\"parameters\"" ":" " " {arguments} "}}""#)
            });
            let tagged = marked(llama3::PYTHON_TAG, format!("\"{{\" {call}"));
            [bare("{", call)]
                .into_iter()
                .chain(turn.reserved.contains(llama3::PYTHON_TAG).then_some(tagged))
                .collect()
        }
        ToolFormat::Mistral => {
            let id = format!("({} /[A-Za-z0-9]{{9}}/)?", lark.literal(mistral::CALL_ID));
            let call = tools.rule(lark, |lark, name, arguments| {
                format!("{} {id} {} {arguments}", quote(name), lark.literal(mistral::ARGS))
            });
            let item = tools.any(lark, |name| format!("{{\"name\": {}, \"arguments\": ", quote(name)), "");
            let item = lark.rule(format!(r#"{item} /(, "id": "[A-Za-z0-9]{{9}}")?\}}/"#));
            let list = format!("\" \"? \"[\" {item} {} \"]\"", more(quote(", "), &item));
            let series = format!("{call} {}", more(lark.literal(mistral::OPEN), &call));
            vec![marked(mistral::OPEN, either([series, list]))]
        }
        ToolFormat::DeepSeek => {
            use deepseek::{CALL, CALL_END, SECTION, SECTION_END, SEPARATOR};
            let plain = tools.any(lark, |name| format!("{name}{SEPARATOR}"), CALL_END);
            let fenced = tools.any(
                lark,
                |name| format!("function{SEPARATOR}{name}\n```json\n"),
                &format!("\n```{CALL_END}"),
            );
            let call = lark.rule(format!("{} ({plain} | {fenced})", lark.literal(CALL)));
            vec![marked(
                SECTION,
                format!("{call} {} {}", more("\"\\n\"?".into(), &call), lark.literal(SECTION_END)),
            )]
        }
        ToolFormat::Kimi => {
            use kimi::{ARGUMENTS, CALL, CALL_END, SECTION, SECTION_END};
            let call = tools.rule(lark, |lark, name, arguments| {
                let head = lark.literal(&format!("{CALL}functions.{name}:"));
                format!(
                    "{head} /[0-9]{{1,5}}/ {} {arguments} {}",
                    lark.literal(ARGUMENTS),
                    lark.literal(CALL_END)
                )
            });
            vec![marked(
                SECTION,
                format!("{call} {} {}", more(String::new(), &call), lark.literal(SECTION_END)),
            )]
        }
        // A call ends the turn.
        ToolFormat::Harmony => {
            use harmony::{CHANNEL, CONSTRAIN, MESSAGE};
            let kinds = [" json".into(), format!(" {CONSTRAIN}json"), format!("{CONSTRAIN}json")];
            let kind =
                format!("{}? {}", either(kinds.map(|kind| lark.literal(&kind))), lark.literal(MESSAGE));
            let channel = lark.literal(&format!("{CHANNEL}commentary"));
            let early = tools
                .rule(lark, |_, name, arguments| format!("{} {channel} {kind} {arguments}", quote(name)));
            let late = tools.rule(lark, |_, name, arguments| format!("{} {kind} {arguments}", quote(name)));
            vec![marked(" to=functions.", early), marked(&format!("{CHANNEL}commentary to=functions."), late)]
        }
        ToolFormat::Gemma4 => {
            let call = tools.any(lark, |name| format!("call:{name}"), gemma4::CLOSE);
            vec![marked(gemma4::OPEN, format!("{call} {}", more(lark.literal(gemma4::OPEN), &call)))]
        }
        ToolFormat::Pythonic => {
            let call = tools.any(lark, |name| format!("{name}("), ")");
            let list = format!("{call} {} \"]\"", more(quote(", "), &call));
            let lines = format!("{call} {}", more(quote("\n"), &call));
            let known = |(open, _): &(&str, &str)| turn.reserved.contains(open) || turn.source.contains(open);
            let wrapped = pythonic::WRAPPERS.into_iter().filter(known).map(|(open, close)| {
                marked(open, format!("(\"[\" {list} | {lines}) {}", lark.literal(close)))
            });
            wrapped.chain([bare("[", list.clone())]).collect()
        }
        ToolFormat::Muse => {
            let (gap, close) = (tagged::gap(tags), lark.literal(tags.section.close));
            let call = tools.rule(lark, |lark, name, arguments| {
                let open = lark.literal(&(muse::header(name) + tags.section.open));
                format!("{open} {gap} {} {gap} {close}", tagged::call(lark, tags, name, arguments))
            });
            let calls = format!("{call} {}", more(lark.literal(muse::NEXT), &call));
            let aside = lark.after(Some(&text::without(&["<|", "<atem:"])), muse::NEXT);
            vec![marked(&muse::header("commentary"), format!("{aside} {calls}")), marked("", calls)]
        }
        ToolFormat::Dsml | ToolFormat::MiniMaxM2 | ToolFormat::KimiK3 => {
            let call = tools.rule(lark, |lark, name, arguments| tagged::call(lark, tags, name, arguments));
            let (gap, close) = (tagged::gap(tags), lark.literal(tags.section.close));
            let before = if turn.format == ToolFormat::KimiK3 { kimi_k3::RESPONSE.close } else { "" };
            let rest = format!("{gap} {call} {} {gap} {close}", more(gap.into(), &call));
            vec![marked(&format!("{before}{}", tags.section.open), rest)]
        }
        ToolFormat::MiniMaxM3 => {
            use minimax_m3::{CALL, PREFIX, SECTION, SECTION_END};
            let call = tools.any(lark, |name| format!("{CALL}{name}\">{PREFIX}"), "</invoke>");
            let rest = format!("{call} {} \"\\n\" {}", more(quote("\n"), &call), lark.literal(SECTION_END));
            vec![marked(SECTION, format!("\"\\n\" {rest}"))]
        }
    })
}

/// The spelling, for the formats that have such tags.
fn tags(turn: &Turn) -> Tags {
    match turn.format {
        ToolFormat::MiniMaxM2 => minimax_m2::M2::TAGS,
        ToolFormat::KimiK3 => kimi_k3::K3::TAGS,
        ToolFormat::Muse => muse::Atem::TAGS,
        _ => dsml::tags(turn.source),
    }
}

impl Tools<'_> {
    /// Any one tool: its `head`, its arguments and the `tail`.
    fn any(&self, lark: &mut Lark, head: impl Fn(&str) -> String, tail: &str) -> String {
        self.rule(lark, |lark, name, arguments| {
            format!("{} {arguments} {}", lark.literal(&head(name)), lark.literal(tail))
        })
    }

    fn rule(&self, lark: &mut Lark, call: impl Fn(&Lark, &str, &str) -> String) -> String {
        let body = either(self.0.iter().map(|(name, arguments)| call(lark, name, arguments)));
        lark.rule(body)
    }
}

/// The rule for one tool's arguments. A tool that is not strict is held to as much of its schema as can be.
fn rule(
    lark: &mut Lark,
    format: ToolFormat,
    tags: &Tags,
    index: usize,
    tool: &ToolSpec,
) -> Result<String, Error> {
    let mut attempt = |root: &Value| {
        let mut arguments =
            Arguments { lark: &mut *lark, root, exact: tool.strict, references: HashMap::new() };
        match format {
            ToolFormat::Qwen3Coder => arguments.all("", qwen_member),
            ToolFormat::Glm => arguments.all("", glm_member),
            ToolFormat::Pythonic => arguments.all(&quote(", "), python_member),
            ToolFormat::Gemma4 => gemma::value(&mut arguments, root),
            ToolFormat::Dsml | ToolFormat::MiniMaxM2 | ToolFormat::KimiK3 | ToolFormat::Muse => {
                arguments.all("", |arguments, key, schema| tagged::argument(arguments, tags, key, schema))
            }
            ToolFormat::MiniMaxM3 => arguments.all("", tagged::element),
            _ => Ok(arguments.lark.rule(json::rule(root, tool.strict))),
        }
    };
    let any = |why| if tool.strict { Err(why) } else { Ok(serde_json::json!({"type": "object"})) };
    attempt(&arguments::parameters(tool)).or_else(|why| attempt(&any(why)?)).map_err(|why| {
        let field = format!("tools[{index}].parameters");
        Error::invalid(
            &field,
            format!("`{field}` of strict tool {:?}: the {format} format cannot enforce {why}", tool.name),
        )
        .hint("simplify the schema, or turn `strict` off")
    })
}

fn qwen_member(arguments: &mut Arguments, key: Key, schema: &Value) -> Result<String, Unenforceable> {
    let lark = &*arguments.lark;
    let head = match key {
        Some(key) => lark.literal(&format!("<parameter={key}>\n")),
        None => format!("{} {ANY_KEY} {}", lark.literal("<parameter="), quote(">\n")),
    };
    let tags = ["</parameter>", "<parameter=", "</function>", "</tool_call>"];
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
