//! Outputs that models produce, in each format.

use drover_chat::{Parsed, Parser, ParserConfig, ToolFormat, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Outcome, call, has_messages, pairs, parse, parse_with, parser, tools, weather};

#[derive(Deserialize)]
pub struct Case {
    id: String,
    pub family: ToolFormat,
    kind: String,
    pub output: String,
    content: String,
    reasoning: String,
    calls: Vec<Value>,
}

pub fn cases() -> Vec<Case> {
    let files = [include_str!("../cases/tool_calls.jsonl"), include_str!("../cases/variations.jsonl")];
    files.into_iter().flat_map(str::lines).map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn configured(format: ToolFormat, change: impl Fn(&mut ParserConfig), output: &str) -> Outcome {
    let mut config = ParserConfig { format, tools: tools(), heal: true, starts_in_reasoning: false };
    change(&mut config);
    parse_with(|| Parser::new(config.clone()), output, false)
}

/// A format's markers around reasoning, and what starts its answer.
fn think(format: ToolFormat) -> (&'static str, &'static str) {
    match format {
        ToolFormat::Mistral => ("[THINK]", "[/THINK]"),
        ToolFormat::Gemma4 => ("<|channel>thought\n", "<channel|>"),
        ToolFormat::Harmony => {
            ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
        }
        ToolFormat::Muse => (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
        ToolFormat::KimiK3 => ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
        ToolFormat::MiniMaxM3 => ("<mm:think>", "</mm:think>"),
        _ => ("<think>", "</think>"),
    }
}

#[test]
fn labelled_outputs_parse_as_labelled() {
    let mut wrong = Vec::new();
    for case in cases() {
        let turn = parse_with(|| parser(case.family), &case.output, case.kind == "truncated");
        let calls: Vec<_> = turn
            .calls
            .iter()
            .map(|(name, arguments)| json!({"name": name, "arguments": arguments}))
            .collect();
        let expected = (&*case.content, &*case.reasoning, &case.calls, usize::from(case.kind == "broken"));
        if (turn.text.trim(), turn.reasoning.trim(), &calls, turn.broken.len()) != expected {
            wrong.push(format!("{}: {turn:?}", case.id));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn well_formed_outputs_need_no_healing() {
    for case in cases().iter().filter(|case| case.kind == "well_formed") {
        let unhealed = configured(case.family, |config| config.heal = false, &case.output);
        assert_eq!(unhealed, parse(case.family, &case.output), "{}", case.id);
    }
}

#[test]
fn without_healing_a_malformed_call_is_reported_with_its_name_and_text() {
    let output = "<tool_call>{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\",}}</tool_call>";
    let turn = configured(ToolFormat::Hermes, |config| config.heal = false, output);
    let broken = (Some("get_weather".into()), output.into(), "a comma comes before a closing bracket".into());
    assert_eq!(turn, Outcome { broken: vec![broken], ..Outcome::default() });
}

#[test]
fn a_call_without_arguments_has_an_empty_object() {
    for format in ToolFormat::ALL {
        let calls = [call("get_time", json!({}))];
        assert_eq!(parse(format, &format.write(&calls)).calls, pairs(&calls), "{format}");
    }
}

#[test]
fn a_call_that_ends_an_unclosed_think_block_is_a_call() {
    for format in ToolFormat::ALL {
        let calls = [weather("Nuuk"), weather("Oslo")];
        let turn = parse(format, &format!("{}I need both.\n{}", think(format).0, format.write(&calls)));
        assert_eq!(
            turn,
            Outcome { reasoning: "I need both.".into(), calls: pairs(&calls), ..Outcome::default() },
            "{format}"
        );
    }
}

#[test]
fn a_call_discussed_in_reasoning_stays_reasoning() {
    // A message's header is never reasoning's text.
    for format in ToolFormat::ALL.into_iter().filter(|format| !has_messages(*format)) {
        let (open, close) = think(format);
        for after in ["", " would do, but no."] {
            let reasoning = format!("I could.\n{}{after}", format.write(&[weather("Nuuk")]));
            let turn = parse(format, &format!("{open}{reasoning}{close}\n\nIt is cold."));
            assert_eq!(
                turn,
                Outcome { reasoning, text: "It is cold.".into(), ..Outcome::default() },
                "{format}"
            );
        }
    }
}

#[test]
fn the_prompt_may_have_opened_the_think_block() {
    for format in ToolFormat::ALL {
        let (open, close) = think(format);
        for repeated in ["", open] {
            let output = format!("{repeated}Hm.\n{close}\n\nYes.");
            let turn = configured(format, |config| config.starts_in_reasoning = true, &output);
            assert_eq!(
                turn,
                Outcome { reasoning: "Hm.".into(), text: "Yes.".into(), ..Outcome::default() },
                "{format}"
            );
        }
    }
}

#[test]
fn strings_keep_their_whitespace_digits_and_markers() {
    let texts = [
        "  indented\n\n",
        "\nafter a blank line",
        "123_456",
        "1e3",
        "false",
        "\"quoted\"",
        "a </tool_call> <tool_call|> <|tool_call_end|> <｜tool▁call▁end｜> <|call|> [TOOL_CALLS] </think> </parameter> . </invoke> . <|close|>argument<|sep|> )] } b",
    ];
    for (format, text) in ToolFormat::ALL.into_iter().flat_map(|format| texts.map(|text| (format, text))) {
        let calls = [call("write_file", json!({"path": "a", "content": text}))];
        assert_eq!(
            parse(format, &format.write(&calls)),
            Outcome { calls: pairs(&calls), ..Outcome::default() },
            "{format}"
        );
    }
}

#[test]
fn bare_values_are_typed_through_unions_and_references() {
    let properties = json!({
        "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "id": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
        "note": {"type": ["string", "null"]},
        "level": {"anyOf": [{"enum": ["auto"]}, {"type": "integer"}]},
        "code": {"$ref": "#/$defs/code"},
        "loop": {"$ref": "#/properties/loop"},
    });
    let tool =
        ToolSpec::new("set", "", json!({"properties": properties, "$defs": {"code": {"enum": ["1", "2"]}}}));
    let calls =
        [call("set", json!({"count": 3, "id": "42", "note": null, "level": 5, "code": "1", "loop": "007"}))];
    for format in [
        ToolFormat::Qwen3Coder,
        ToolFormat::Glm,
        ToolFormat::MiniMaxM2,
        ToolFormat::MiniMaxM3,
        ToolFormat::Muse,
    ] {
        let turn = configured(format, |config| config.tools = vec![tool.clone()], &format.write(&calls));
        assert_eq!(turn.calls, pairs(&calls), "{format}");
    }
}

#[test]
fn a_stray_bracket_after_the_arguments_is_dropped() {
    for format in ToolFormat::ALL {
        let calls = [weather("Oslo")];
        let output = format.write(&calls).replace("2}", "2}]").replace("2)", "2)]");
        assert_eq!(
            parse(format, &output),
            Outcome { calls: pairs(&calls), ..Outcome::default() },
            "{format}"
        );
    }
}

#[test]
fn a_turn_cut_anywhere_gives_the_whole_call_or_none() {
    for format in ToolFormat::ALL {
        let calls = [call("get_weather", json!({"city": "Oslo", "days": 12}))];
        let output = format.write(&calls);
        let arguments =
            output.rfind("get_weather").unwrap() + "get_weather\"".len()..output.find("12").unwrap() + 3;
        for (end, _) in output.char_indices() {
            let turn = parse_with(|| parser(format), &output[..end], true);
            assert!(
                turn.broken.is_empty() && (turn.calls.is_empty() || turn.calls == pairs(&calls)),
                "{turn:?}"
            );
            if arguments.contains(&end) {
                assert_eq!(turn, Outcome::default(), "{}", &output[..end]);
            }
        }
    }
}

#[test]
fn a_call_is_given_before_the_next_one_ends() {
    for format in ToolFormat::ALL {
        let output = format.write(&[weather("Oslo"), weather("Riga")]);
        let parsed = parser(format).push(output.split_once("Riga").unwrap().0);
        assert!(
            matches!(parsed.as_slice(), [Parsed::Call(call)] if call.arguments["city"] == "Oslo"),
            "{format}"
        );
    }
}

#[test]
fn plain_text_streams_at_once_and_unchanged() {
    for format in ToolFormat::ALL {
        let text = " {\"a\": [1]}\n\n    x < y\n[note] to=me";
        assert_eq!(parser(format).push(text), [Parsed::Text(text.into())], "{format}");
        assert_eq!(parse(format, "Yes.\n").text, "Yes.\n");
    }
}

#[test]
fn with_no_tools_call_markup_is_text() {
    for format in ToolFormat::ALL.into_iter().filter(|format| !has_messages(*format)) {
        let text = format.write(&[weather("Oslo")]);
        assert_eq!(
            configured(format, |config| config.tools.clear(), &text),
            Outcome { text, ..Outcome::default() }
        );
    }
}

#[test]
fn harmony_may_send_bare_code_to_a_tool_with_one_argument() {
    let python = ToolSpec::new("python", "", json!({"properties": {"code": {"type": "string"}}}));
    let output = "<|channel|>analysis to=python code<|message|>print(1)\n<|call|>";
    let turn = configured(ToolFormat::Harmony, |config| config.tools = vec![python.clone()], output);
    assert_eq!(turn.calls, [("python".into(), json!({"code": "print(1)\n"}))]);
}

#[test]
fn deep_nesting_is_reported_and_does_not_overflow() {
    let output =
        format!("<tool_call>{{\"name\": \"search\", \"arguments\": {}</tool_call>", "[".repeat(100_000));
    assert!(parse(ToolFormat::Hermes, &output).broken[0].2.contains("nested more than 100 deep"));
}

#[test]
fn formats_go_by_their_names() {
    for format in ToolFormat::ALL {
        assert_eq!(serde_json::from_value::<ToolFormat>(format.to_string().into()).unwrap(), format);
    }
    assert!("qwen".parse::<ToolFormat>().unwrap_err().message.contains("hermes, qwen3_coder, llama3"));
}
