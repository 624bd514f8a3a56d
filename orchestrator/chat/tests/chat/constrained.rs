//! The grammar that every request with tools gets: free prose, and valid calls.

use drover_chat::{Detail, ToolChoice, ToolFormat, ToolSpec};
use serde_json::{Value, json};

use crate::grammars::{answer, asking, assert_calls, assert_refuses, models, written};
use crate::guide::Model;
use crate::support::{Ask, call, has_messages, round, user, weather};

fn with_schema(schema: Value, strict: bool) -> Ask {
    Ask { tools: vec![ToolSpec { strict, ..ToolSpec::new("set", "", schema) }], ..asking(ToolChoice::Auto) }
}

#[test]
fn an_opened_call_has_a_declared_name_and_fits_its_schema() {
    let ask = asking(ToolChoice::Auto);
    let bad = [
        call("launch", json!({})),
        call("get_weather", json!({"properties": {"city": "Paris"}})),
        call("get_weather", json!({"days": 2})),
        call("get_weather", json!({"city": "Oslo", "days": "many"})),
    ];
    for (format, model) in models() {
        let before =
            if has_messages(format) || format == ToolFormat::Llama3 { "" } else { "Checking `x`.\n" };
        let good = [weather("Oslo")];
        assert_calls(&model, &ask, &format!("{before}{}", written(format, &good)), &good);
        // Without a marker, only a declared name opens a call.
        for calls in bad.chunks(1).skip(usize::from(format == ToolFormat::Llama3)) {
            assert_refuses(&model, &ask, &format!("{before}{}", written(format, calls)));
        }
    }
}

#[test]
fn arguments_come_in_any_order() {
    let few = [call("get_weather", json!({"days": 2, "city": "Oslo"}))];
    let many: Value = "abcdefgh".chars().map(|key| (key, json!({"type": "integer"}))).collect();
    let many = with_schema(json!({"properties": many, "required": ["c", "f"]}), false);
    for (format, model) in models() {
        assert_calls(&model, &asking(ToolChoice::Auto), &written(format, &few), &few);
        let mixed = [call("set", json!({"h": 1, "f": 2, "a": 3, "c": 4, "b": 5}))];
        assert_calls(&model, &many, &written(format, &mixed), &mixed);
        assert_refuses(&model, &many, &written(format, &[call("set", json!({"h": 1, "f": 2}))]));
    }
}

#[test]
fn prose_stays_free() {
    let ask = asking(ToolChoice::Auto);
    for (format, model) in models() {
        let example = format!("Like so:\n```\n{}\n```\nSee?", format.write(&[call("launch", json!({}))]));
        let texts = ["{\"name\": \"Ada\"}", "[1, 2] </function> <b>", "", &example];
        for text in texts.into_iter().take(if has_messages(format) { 3 } else { 4 }) {
            assert!(model.admits(&ask, &answer(format, text)), "{}: {text}", model.name);
            assert_eq!(model.parse(&ask, &answer(format, text)).text, text, "{}", model.name);
        }
    }
    // A token that the template never writes, such as a model's own marker for boxes.
    assert!(Model::new("qwen3", None, true).admits(&ask, "A </s> B"));
}

#[test]
fn a_model_can_neither_call_a_withdrawn_tool_nor_answer_for_one() {
    let history = [vec![user("Go.")], round("", &[weather("Oslo")])].concat();
    let shown = Ask { messages: history, must_answer: true, ..asking(ToolChoice::None) };
    let hidden = Ask { tools: Vec::new(), ..shown.clone() };
    let response = "<tool_response>\nSunny\n</tool_response>";
    for (format, model) in models() {
        let calls = written(format, &[weather("Riga")]);
        for ask in [&shown, &hidden] {
            assert_refuses(&model, ask, &calls);
            assert!(model.admits(ask, &answer(format, "It is cold.")), "{}", model.name);
        }
        for output in [answer(format, &format!("Well.\n{response}")), format!("{calls}\n{response}")] {
            assert_refuses(&model, &asking(ToolChoice::Auto), &output);
        }
    }
}

#[test]
fn the_option_or_less_detail_frees_the_calls() {
    let model = Model::new("qwen3", None, true);
    let ask = with_schema(json!({"properties": {"n": {"type": "integer", "maximum": 3}}}), false);
    let admits = |detail, value: Value| {
        model.admits(
            &Ask { detail, ..ask.clone() },
            &ToolFormat::Hermes.write(&[call("set", json!({"n": value}))]),
        )
    };
    let levels = [Detail::Full, Detail::Outline, Detail::Names];
    assert_eq!(
        levels.map(|it| [admits(it, 9.into()), admits(it, "x".into())]),
        [[false, false], [true, false], [true, true]]
    );
    let mut free = ask.clone();
    free.options.constrain_tool_calls = Some(false);
    for ask in [free, Ask { detail: Detail::Nothing, ..ask.clone() }, Ask::new([user("Go.")])] {
        assert_eq!(ask.of(&model.template).unwrap().grammar, None);
    }
}

#[test]
fn a_count_may_be_written_as_a_float() {
    let tags = json!({"type": "array", "items": {"type": "string", "maxLength": 1.0}, "maxItems": 2.0});
    let ask = with_schema(json!({"properties": {"tags": tags}}), true);
    for (format, model) in models() {
        let good = [call("set", json!({"tags": ["a", "b"]}))];
        assert_calls(&model, &ask, &written(format, &good), &good);
        for bad in [json!(["a", "b", "c"]), json!(["ab"])] {
            assert_refuses(&model, &ask, &written(format, &[call("set", json!({"tags": bad}))]));
        }
    }
}

#[test]
fn a_qwen_value_may_hold_its_own_tags_within_a_line() {
    let content = "<parameters>\n  <parameter key=\"a\">1</parameter>\n</parameters>";
    let calls = [call("write_file", json!({"path": "a.xml", "content": content}))];
    let model = Model::new("qwen3_coder", None, true);
    assert_calls(&model, &asking(ToolChoice::Auto), &ToolFormat::Qwen3Coder.write(&calls), &calls);
}
