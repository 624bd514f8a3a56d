//! Slips that a model makes without a grammar. Each gives the right call or a retry, in every format.

use drover_chat::{ToolFormat, past_arguments};
use regex::Regex;
use serde_json::{Value, json};

use crate::support::{Outcome, call, pairs, parse};

const PLAIN: &str = r#"{"name": "search", "arguments": {"query": "Tides"}}"#;

fn is_right_or_retried(turn: &Outcome) -> bool {
    let right = pairs(&[call("search", json!({"query": "Tides"}))]);
    turn.calls == right || turn.calls.is_empty() && !turn.broken.is_empty()
}

#[test]
fn plain_json_is_a_call_when_it_is_the_whole_turn() {
    for format in ToolFormat::ALL {
        for output in ["J", "\n```json\nJ\n```\n", "```\n[J]\n```", "<tools>\nJ\n</tools>"] {
            let turn = parse(format, &output.replace('J', PLAIN));
            assert!(
                is_right_or_retried(&turn) && turn.text.trim().is_empty(),
                "{format}: {output}: {turn:?}"
            );
        }
        for output in
            ["Send this:\n```json\nJ\n```\nSee?", "```json\nJ\n```\nThat is a call.", "search is a tool."]
        {
            let text = output.replace('J', PLAIN);
            assert_eq!(parse(format, &text), Outcome { text, ..Outcome::default() }, "{format}");
        }
    }
}

#[test]
fn a_missing_or_misplaced_marker_is_no_answer() {
    let cases = [
        (ToolFormat::Mistral, r#"search[TOOL_CALLS]{"query": "Tides"}"#),
        (ToolFormat::Mistral, "[TOOL_CALLS]search"),
        (ToolFormat::Mistral, r#"search[ARGS]{"query": "Tides"}"#),
        (ToolFormat::Hermes, r#"search<tool_call>{"query": "Tides"}</tool_call>"#),
        (ToolFormat::Hermes, "<tool_call>search"),
        (ToolFormat::Glm, "search<arg_key>query</arg_key><arg_value>Tides</arg_value></tool_call>"),
        (ToolFormat::Gemma4, "call:search{query:<|\"|>Tides<|\"|>}<tool_call|>"),
        (ToolFormat::Qwen3Coder, "search\n<parameter=query>\nTides\n</parameter>\n</function>"),
    ];
    let bare = ToolFormat::ALL.map(|format| (format, r#"search{"query": "Tides"}"#));
    for (format, output) in cases.into_iter().chain(bare) {
        let turn = parse(format, output);
        let is_empty_call = turn.calls == pairs(&[call("search", json!({}))]);
        assert!(is_right_or_retried(&turn) || is_empty_call, "{format}: {output}: {turn:?}");
        assert!(!turn.text.contains(['<', '[', '{']), "{format}: {output}: {turn:?}");
    }
}

#[test]
fn a_doubled_part_gives_neither_a_damaged_value_nor_a_second_call() {
    let part = Regex::new(
        r"(\]<\]minimax\[>\[)?<\|(open|close)\|>[^<]*<\|sep\|>|(\]<\]minimax\[>\[)?<[^<>]+>\n?|\[[A-Z_]+\]",
    )
    .unwrap();
    let mut wrong = Vec::new();
    for format in ToolFormat::ALL {
        let whole = format.write(&[call("search", json!({"query": "Tides"}))]);
        for found in part.find_iter(&whole) {
            let output = format!("{}{}", &whole[..found.end()], &whole[found.start()..]);
            let turn = parse(format, &output);
            if !is_right_or_retried(&turn) {
                wrong.push(format!("{format}: {output:?}: {turn:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_stray_channel_marker_is_dropped_unless_it_is_quoted() {
    let strays = [
        (ToolFormat::Gemma4, "<channel|>"),
        (ToolFormat::Gemma4, "<|channel>"),
        (ToolFormat::Harmony, "<|message|>"),
    ];
    for (format, marker) in strays {
        for output in ["#It is cold.", "It is #cold.", "It is cold.#", "It is cold.##"] {
            assert_eq!(parse(format, &output.replace('#', marker)).text, "It is cold.", "{output} {marker}");
        }
        let quoted = format!("Write `{marker}` there.");
        assert_eq!(parse(format, &quoted).text, quoted);
    }
}

#[test]
fn damaged_arguments_in_a_history_are_kept_as_well_as_they_can_be() {
    let read = |text| Value::from(past_arguments(text));
    assert_eq!(read(r#"{"title": "Ti\ud83d"}"#), json!({"title": "Ti\u{fffd}"}));
    assert_eq!(read(r#"{"title": "Ti"#), json!({"invalid_json": r#"{"title": "Ti"#}));
    assert_eq!([read(" "), read("[1]")], [json!({}), json!({"invalid_json": "[1]"})]);
}
