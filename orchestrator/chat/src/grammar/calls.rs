//! A turn's calls in each format. Where a family has several spellings, the model may pick its own.

use super::lark::{Lark, either, quote};
use super::{TurnShape, tagged, text, tool};
use crate::format::tagged::{Spelling, Tags};
use crate::format::{
    deepseek, dsml, gemma4, harmony, kimi, kimi_k3, llama3, minimax_m2, minimax_m3, mistral, muse, pythonic,
};
use crate::{Error, ToolFormat, ToolSpec};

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

/// `among_prose` leaves the model free to start an answer as a call starts, and to skip a tag that the parser can spare.
pub fn forms(
    lark: &mut Lark,
    turn: &TurnShape,
    tools: &[(usize, &ToolSpec)],
    many: bool,
    among_prose: bool,
) -> Result<Vec<Form>, Error> {
    let tags = &tags(turn);
    let rules = tools
        .iter()
        .map(|&(index, tool)| Ok((tool.name.as_str(), tool::arguments(lark, turn, tags, index, tool)?)));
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
            let next = more(format!("\"\\n\"? {}", lark.literal("<tool_call>")), &call);
            let close = lark.literal("\n</tool_call>");
            let unwrapped = among_prose.then(|| {
                let first = tools.any(lark, |name| format!("{name}>\n"), "</function>");
                marked("<function=", format!("{first} ({close} {next})?"))
            });
            in_tags(lark, call).into_iter().chain(unwrapped).collect()
        }
        ToolFormat::JsonList => {
            let item = tools.any(lark, |name| format!("{{\"name\": {}, \"arguments\": ", quote(name)), "}");
            let close = lark.literal("]</tool_call>");
            vec![marked("<tool_call>", format!("\"[\" {item} {} {close}", more(quote(", "), &item)))]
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
            let named = |(name, arguments): &(&str, String)| {
                bare(&format!("{{\"name\": {}, \"parameters\": ", quote(name)), format!("{arguments} \"}}\""))
            };
            let untagged =
                if among_prose { tools.0.iter().map(named).collect() } else { vec![bare("{", call)] };
            untagged.into_iter().chain(turn.reserved.contains(llama3::PYTHON_TAG).then_some(tagged)).collect()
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
            let kinds =
                [" json".into(), " code".into(), format!(" {CONSTRAIN}json"), format!("{CONSTRAIN}json")];
            let kind =
                format!("{}? {}", either(kinds.map(|kind| lark.literal(&kind))), lark.literal(MESSAGE));
            let channel = lark.literal(&format!("{CHANNEL}commentary"));
            let early = tools
                .rule(lark, |_, name, arguments| format!("{} {channel} {kind} {arguments}", quote(name)));
            let late = tools.rule(lark, |_, name, arguments| format!("{} {kind} {arguments}", quote(name)));
            let late = ["commentary", "analysis"]
                .map(|it| marked(&format!("{CHANNEL}{it} to=functions."), late.clone()));
            [marked(" to=functions.", early)].into_iter().chain(late).collect()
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
            let rest = format!("\")\" {} \"]\"", more(quote(", "), &call));
            let named = |(name, arguments): &(&str, String)| {
                bare(&format!("[{name}("), format!("{arguments} {rest}"))
            };
            let unwrapped =
                if among_prose { tools.0.iter().map(named).collect() } else { vec![bare("[", list.clone())] };
            wrapped.chain(unwrapped).collect()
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
fn tags(turn: &TurnShape) -> Tags {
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
