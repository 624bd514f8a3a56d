//! Grammars, compiled by llguidance and fed good and bad outputs.

use drover_chat::{ResponseFormat, ToolCall, ToolChoice, ToolFormat, ToolSpec};
use serde_json::{Value, json};

use crate::guide::Model;
use crate::installed::{FAMILIES, continuation};
use crate::support::{Ask, Outcome, assistant, call, has_messages, pairs, round, user, weather};

/// Each format, with its markers as tokens and as plain text, in a template that has not opened a think block.
pub fn models() -> impl Iterator<Item = (ToolFormat, Model)> {
    let names = [
        "qwen3",
        "qwen3_coder",
        "llama3_1",
        "mistral_medium_3_5",
        "glm4moe",
        "deepseekv3_v6",
        "kimi",
        "gptoss",
        "gemma4",
        "lfm2_2_5_vl_v2",
        "deepseek_v4",
        "minimax_m2",
        "minimax_m3",
        "kimi_k3",
        "muse_spark",
        "smollm2",
    ];
    let both = |(format, name)| {
        [true, false].map(|reserves| (format, Model::new(name, Some(format), reserves).past_reasoning()))
    };
    ToolFormat::ALL.into_iter().zip(names).flat_map(both)
}

pub fn asking(choice: ToolChoice) -> Ask {
    let mut ask = Ask { choice, ..Ask::with_tools([user("Go.")]) };
    ask.options.auto_heal_tool_calls = Some(false);
    ask
}

fn strict() -> Ask {
    let mut ask = asking(ToolChoice::Auto);
    ask.tools[0].strict = true;
    ask
}

fn in_json(schema: Value) -> Ask {
    Ask {
        format: Some(ResponseFormat::JsonSchema { name: "answer".into(), schema, strict: false }),
        ..Ask::new([user("Go.")])
    }
}

/// The calls as the model writes them.
pub fn written(format: ToolFormat, calls: &[ToolCall]) -> String {
    let mut calls = calls.to_vec();
    if format == ToolFormat::Gemma4 {
        calls.iter_mut().for_each(|call| call.arguments.sort_keys());
    }
    let text = format.write(&calls);
    match format {
        ToolFormat::Pythonic => format!("<|tool_call_start|>{text}<|tool_call_end|>"),
        ToolFormat::KimiK3 => format!("<|close|>response<|sep|>{text}"),
        _ => text,
    }
}

pub fn answer(format: ToolFormat, text: &str) -> String {
    match format {
        ToolFormat::Harmony => format!("<|channel|>final<|message|>{text}"),
        ToolFormat::Muse => format!(" to=user<|message|>{text}"),
        _ => text.into(),
    }
}

pub fn assert_calls(model: &Model, ask: &Ask, output: &str, calls: &[ToolCall]) {
    assert!(model.admits(ask, output), "{} refuses {output:?}", model.name);
    assert_eq!(model.parse(ask, output).calls, pairs(calls), "{}", model.name);
}

pub fn assert_refuses(model: &Model, ask: &Ask, output: &str) {
    assert!(!model.admits(ask, output), "{} admits {output:?}", model.name);
}

#[test]
fn a_required_call_fits_some_tools_schema() {
    let ask = asking(ToolChoice::Required);
    let search = json!({"query": "a <b> \"c\"\n é", "filters": {"k": [1, "x", {"n": null}]}, "tags": ["t"], "exact": true});
    let good = [
        weather("Oslo"),
        weather(""),
        call("get_time", json!({})),
        call("search", search),
        call("search", json!({"query": "q", "exact": false})),
    ];
    let bad = [
        call("launch", json!({})),
        call("get_weather", json!({"days": 2})),
        call("get_weather", json!({"city": "Oslo", "days": "many"})),
        call("get_weather", json!({"city": "Oslo", "more": 1})),
    ];
    for (format, model) in models() {
        good.chunks(1).for_each(|calls| assert_calls(&model, &ask, &written(format, calls), calls));
        bad.chunks(1).for_each(|calls| assert_refuses(&model, &ask, &written(format, calls)));
        ["", "No."].iter().for_each(|text| assert_refuses(&model, &ask, &answer(format, text)));
    }
}

#[test]
fn the_grammar_admits_calls_as_each_template_writes_them() {
    let calls = [call("search", json!({"query": "tides", "filters": {"depth": 2}})), weather("Oslo")];
    for (name, _) in FAMILIES {
        let model = Model::new(name, None, true);
        let ask = asking(ToolChoice::Required);
        let prompt = ask.of(&model.template).unwrap().text;
        for calls in calls.chunks(1) {
            let whole = Ask::with_tools([vec![user("Go.")], round("", calls)].concat())
                .of(&model.template)
                .unwrap()
                .text;
            let turn = continuation(&prompt, &whole) + "<";
            let ends = turn.match_indices(['<', '[', ']']).map(|(end, _)| &turn[..end]);
            let admitted = ends
                .filter(|turn| model.parse(&ask, turn).calls == pairs(calls))
                .any(|turn| model.admits(&ask, turn));
            assert!(admitted, "{name}: {turn:?}");
        }
    }
}

#[test]
fn several_calls_are_admitted_only_where_they_are_wanted() {
    let two = [weather("Oslo"), weather("Riga")];
    let named = asking(ToolChoice::Named("get_weather".into()));
    let mut serial = asking(ToolChoice::Required);
    serial.options.parallel_tool_calls = Some(false);
    for (format, model) in models() {
        if !matches!(format, ToolFormat::Llama3 | ToolFormat::Harmony) {
            assert_calls(&model, &asking(ToolChoice::Required), &written(format, &two), &two);
        }
        for ask in [&named, &serial] {
            assert_calls(&model, ask, &written(format, &two[..1]), &two[..1]);
            assert_refuses(&model, ask, &written(format, &two));
        }
        assert_refuses(&model, &named, &written(format, &[call("get_time", json!({}))]));
    }
}

#[test]
fn a_strict_tool_leaves_the_model_free_to_answer_but_not_to_miscall() {
    let (ask, good, bad) = (strict(), [weather("Oslo")], [call("get_weather", json!({"days": 2}))]);
    for (format, model) in models() {
        let text = "If a < b [sic], then {x} <tool is `é`.\n";
        assert!(model.admits(&ask, &answer(format, text)), "{}", model.name);
        assert_eq!(model.parse(&ask, &answer(format, text)).text, text);
        for before in ["", "I will `look.\n"] {
            if before.is_empty() || format != ToolFormat::Llama3 && !has_messages(format) {
                assert_calls(&model, &ask, &format!("{before}{}", written(format, &good)), &good);
            }
            // Either it cannot be written, or it is not read as a call.
            for output in [written(format, &bad), format.write(&bad)].map(|calls| format!("{before}{calls}"))
            {
                assert!(
                    !model.admits(&ask, &output) || model.parse(&ask, &output).calls.is_empty(),
                    "{output}"
                );
            }
        }
    }
}

#[test]
fn reasoning_is_free_before_the_constrained_part() {
    let spans = [
        ("qwen3", "<think>\n", "\n</think>\n\n"),
        ("qwen3_6", "", "\n</think>\n\n"),
        ("glm4moe", "\n<think>", "</think>\n"),
        ("mistral_medium_3_5", "[THINK]", "[/THINK]"),
        ("gemma4", "<|channel>thought\n", "\n<channel|>"),
        ("gptoss", "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        ("muse_spark", " to=self<|message|>", "<|eom|><|start|>assistant"),
        ("minimax_m3", "<mm:think>", "</mm:think>"),
        ("kimi_k3", "", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ];
    let (reasoning, calls) = ("Is {\"a\": < 1 </thin é?", [weather("Oslo")]);
    for ((name, open, close), reserves) in spans.into_iter().flat_map(|span| [(span, true), (span, false)]) {
        let model = Model::new(name, None, reserves);
        let format = model.template.format();
        let thought = format!("{open}{reasoning}{close}");
        for ask in [asking(ToolChoice::Required), strict()] {
            assert_calls(&model, &ask, &format!("{thought}{}", written(format, &calls)), &calls);
        }
        let ask = in_json(json!({"type": "integer"}));
        let output = format!("{thought}{}", answer(format, "42"));
        assert!(model.admits(&ask, &output), "{}", model.name);
        assert_eq!(
            model.parse(&ask, &output),
            Outcome { reasoning: reasoning.into(), text: "42".into(), ..Outcome::default() }
        );
        assert_refuses(&model, &ask, &format!("{thought}{}", answer(format, "Forty-two")));
        assert_refuses(&model, &ask, &thought);
        assert_eq!(model.admits(&ask, &answer(format, "42")), !open.is_empty(), "{}", model.name);
    }
}

#[test]
fn a_model_that_does_not_reason_starts_its_json_at_once_and_cannot_pad() {
    let model = Model::new("smollm2", None, true);
    let ask = Ask { format: Some(ResponseFormat::JsonObject), ..Ask::new([user("Go.")]) };
    for good in ["{}", "{\"a\":[1,2]}", "{\n  \"a\": {\n    \"b\": \"<tool_call>\"\n  }\n}"] {
        assert!(model.admits(&ask, good), "{good}");
        assert_eq!(model.parse(&ask, good).text, good);
    }
    for bad in ["<think>a</think>{}", " {}", "[]", "{} ok", "{\n\n}", &format!("{{\n{}}}", " ".repeat(25))] {
        assert_refuses(&model, &ask, bad);
    }
}

#[test]
fn with_tools_and_a_response_format_the_model_calls_or_answers_in_json() {
    let ask = Ask { format: Some(ResponseFormat::JsonObject), ..asking(ToolChoice::Auto) };
    for (format, model) in models() {
        assert_calls(&model, &ask, &written(format, &[weather("Oslo")]), &[weather("Oslo")]);
        for json in ["{\"nation\": 1}", "{\"name\": \"Ada\", \"parameters\": {\"a\": 1}}"] {
            assert!(model.admits(&ask, &answer(format, json)), "{}: {json}", model.name);
            assert_eq!(
                model.parse(&ask, &answer(format, json)),
                Outcome { text: json.into(), ..Outcome::default() }
            );
        }
        assert_refuses(&model, &ask, &answer(format, "Words."));
    }
}

fn intricate() -> Value {
    json!({
        "type": "object",
        "properties": {
            "id": {"type": "string", "pattern": "^[A-Z]{2}/\\d{3}$"},
            "unit": {"enum": ["km", "k", "5", 7]},
            "on": {"type": "string", "format": "date"},
            "note": {"type": ["string", "null"], "maxLength": 6},
            "count": {"type": "integer", "minimum": 3, "maximum": 12},
            "ratio": {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"type": "boolean"}]},
            "tags": {"type": "array", "items": {"type": "string", "minLength": 1}, "minItems": 1, "maxItems": 2},
            "either": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/node"}]},
            "the tree": {"$ref": "#/$defs/node"},
        },
        "required": ["id", "note", "count", "the tree"],
        "additionalProperties": false,
        "$defs": {"node": {
            "type": "object",
            "properties": {"kind": {"const": "n"}, "next": {"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}},
            "required": ["kind"],
            "additionalProperties": false,
        }},
    })
}

#[test]
fn whatever_a_strict_tools_grammar_admits_parses_to_a_valid_call() {
    let validator = jsonschema::options().should_validate_formats(true).build(&intricate()).unwrap();
    let mut ask = asking(ToolChoice::Required);
    ask.tools = vec![ToolSpec { strict: true, ..ToolSpec::new("plan", "", intricate()) }];
    ask.options.parallel_tool_calls = Some(false);
    let mut random = fastrand::Rng::with_seed(7);
    for (_, model) in models() {
        let matcher = model.compile(&ask).unwrap_or_else(|error| panic!("{}: {error}", model.name));
        let outputs: Vec<_> = (0..40).filter_map(|_| model.babble(&matcher, &mut random)).collect();
        assert!(outputs.len() >= 10, "{} finished {}", model.name, outputs.len());
        for output in outputs {
            let turn = model.parse(&ask, &output);
            let valid = matches!(turn.calls.as_slice(), [(name, arguments)] if name == "plan" && validator.is_valid(arguments));
            assert!(
                valid && (turn.text.is_empty() || output.contains(" to=commentary")),
                "{}: {output:?}\n{turn:?}",
                model.name
            );
        }
    }
}

#[test]
fn whatever_a_schemas_grammar_admits_is_valid() {
    let validator = jsonschema::options().should_validate_formats(true).build(&intricate()).unwrap();
    let (model, ask) = (Model::new("smollm2", None, true), in_json(intricate()));
    let (matcher, mut random) = (model.compile(&ask).unwrap(), fastrand::Rng::with_seed(7));
    for _ in 0..100 {
        let output = model.babble(&matcher, &mut random).unwrap();
        assert!(
            validator.is_valid(&serde_json::from_str(&model.parse(&ask, &output).text).unwrap()),
            "{output}"
        );
    }
}

#[test]
fn bare_strings_follow_their_format() {
    let model = Model::new("glm4moe", None, true);
    let mut random = fastrand::Rng::with_seed(7);
    for format in
        ["date", "time", "date-time", "duration", "uuid", "hostname", "email", "ipv4", "ipv6", "uri"]
    {
        let schema = json!({"properties": {"x": {"type": "string", "format": format, "maxLength": 40}}, "required": ["x"]});
        let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        let mut ask = asking(ToolChoice::Named("set".into()));
        ask.tools = vec![ToolSpec { strict: true, ..ToolSpec::new("set", "", schema) }];
        let matcher = model.compile(&ask).unwrap();
        for _ in 0..20 {
            let output = model.babble(&matcher, &mut random).unwrap();
            assert!(validator.is_valid(&model.parse(&ask, &output).calls[0].1), "{output:?}");
        }
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_if_strict_and_let_go_if_not() {
    let awkward = [
        json!({"type": "string", "pattern": "^(?!x)"}),
        json!({"type": "string", "format": "colour"}),
        json!({"type": "array", "uniqueItems": true}),
        json!({"$ref": "other.json"}),
        json!({"type": "object", "propertyNames": {"maxLength": 3}}),
    ];
    for (_, model) in models() {
        for (schema, strict) in awkward.iter().flat_map(|schema| [(schema, true), (schema, false)]) {
            let parameters = json!({"properties": {"x": schema}, "required": ["x"]});
            let tools = vec![ToolSpec { strict, ..ToolSpec::new("set", "", parameters) }];
            let compiled = model.compile(&Ask { tools, ..asking(ToolChoice::Required) });
            assert_eq!(compiled.is_err(), strict, "{}: {schema}: {:?}", model.name, compiled.err());
        }
    }
}

#[test]
fn malformed_and_oversized_schemas_give_a_grammar_or_an_error() {
    let wide =
        |count| (0..count).map(|index| (format!("k{index}"), json!({"type": "integer"}))).collect::<Value>();
    let schemas = [
        json!({"properties": {"x": [{"$ref": "#"}], "y": 3, "z": {"anyOf": []}}, "required": "x"}),
        json!({"properties": {"x": {"$ref": "#/properties/x"}, "y": {"anyOf": vec![json!({"$ref": "#/properties/y"}); 40]}}}),
        json!({"properties": {"x": {"enum": []}, "y": {"type": "array", "minItems": 3, "maxItems": 1}}}),
        json!({"properties": wide(200)}),
        json!({"properties": wide(5000)}),
    ];
    for (_, model) in models().step_by(2) {
        let prepared = |schema: &Value, strict| {
            let tools = vec![ToolSpec { strict, ..ToolSpec::new("set", "", schema.clone()) }];
            Ask { tools, ..asking(ToolChoice::Required) }.of(&model.template)
        };
        for schema in &schemas {
            assert!(prepared(schema, false).is_ok(), "{}: {schema:.200}", model.name);
            assert!(
                prepared(schema, true)
                    .err()
                    .is_none_or(|error| error.field.unwrap() == "tools[0].parameters")
            );
        }
        let tools = vec![ToolSpec::new("set", "", schemas[3].clone())];
        assert!(model.compile(&Ask { tools, ..asking(ToolChoice::Required) }).is_ok(), "{}", model.name);
    }
}

#[test]
fn an_agents_many_tools_compile() {
    let tools = (0..128).map(|index| ToolSpec::new(format!("mcp__files__tool-{index}"), "", intricate()));
    let ask = Ask { tools: tools.collect(), ..asking(ToolChoice::Required) };
    for (_, model) in models().step_by(2) {
        let matcher = model.compile(&ask).unwrap_or_else(|error| panic!("{}: {error:.300}", model.name));
        let mut random = fastrand::Rng::with_seed(7);
        let output = (0..20).find_map(|_| model.babble(&matcher, &mut random)).unwrap();
        assert!(!model.parse(&ask, &output).calls.is_empty());
    }
}

#[test]
fn requests_that_contradict_themselves_name_the_field() {
    let model = Model::new("qwen3", None, true);
    let begun = vec![user("Go."), assistant("{")];
    let cases = [
        (asking(ToolChoice::Named("launch".into())), "tool_choice"),
        (Ask { tools: Vec::new(), ..asking(ToolChoice::Required) }, "tool_choice"),
        (Ask { messages: begun.clone(), ..asking(ToolChoice::Required) }, "tool_choice"),
        (Ask { messages: begun, ..in_json(json!({})) }, "response_format"),
        (in_json(json!("object")), "response_format"),
    ];
    for (ask, field) in cases {
        assert_eq!(ask.of(&model.template).unwrap_err().field.as_deref(), Some(field));
    }
}
