//! What holds for any output: chunking is irrelevant, nothing panics, and work is linear.

use drover_chat::{Parser, ParserConfig, ToolFormat};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::parsing::cases;
use crate::support::{Outcome, call, has_messages, pairs, parser, read, tools, weather};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Cuts `text` into pieces of these many characters, over and over.
pub fn chunks<'t>(text: &'t str, sizes: &'t [usize]) -> impl Iterator<Item = &'t str> {
    let (mut sizes, mut left) = (sizes.iter().cycle(), 1);
    text.split_inclusive(move |_| {
        left -= 1;
        let full = left == 0;
        if full {
            left = *sizes.next().unwrap();
        }
        full
    })
}

/// A format, and a jumble of pieces of its real outputs and of arbitrary text.
pub fn jumble() -> impl Strategy<Value = (ToolFormat, String)> {
    let of_format = |format| {
        let outputs: Vec<_> =
            cases().into_iter().filter(|case| case.family == format).map(|case| case.output).collect();
        let piece = (select(outputs), 0..120_usize, 0..160_usize).prop_map(|(output, skip, take)| {
            output.chars().skip(skip.saturating_sub(60)).take(take).collect::<String>()
        });
        let marks = ["<think>", "</think>", "`", "```\n", "\n", "\"", "'", "\\", "{", "]", ",", ". "];
        let piece =
            prop_oneof![6 => piece, 3 => select(marks.to_vec()).prop_map(String::from), 1 => "\\PC{0,4}"];
        prop::collection::vec(piece, 1..6).prop_map(move |pieces| (format, pieces.concat()))
    };
    prop::strategy::Union::new(ToolFormat::ALL.map(of_format))
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        prop::num::f64::NORMAL.prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        let fields = prop::collection::vec((text(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![fields, prop::collection::vec(inner, 0..4).prop_map(Value::from)]
    })
}

pub fn text() -> impl Strategy<Value = String> {
    "[a-c0-9 \n\t\"'\\\\/<>{}\\[\\](),:=`é晴🌧\u{1}]{0,12}"
}

proptest! {
    #![proptest_config(seeded(6000))]

    #[test]
    fn any_output_parses_alike_in_any_chunking(
        (format, output) in jumble(),
        sizes in prop::collection::vec(1..12_usize, 1..5),
        (heal, starts_in_reasoning, cut_off) in (prop::bool::weighted(0.8), prop::bool::weighted(0.2), any::<bool>()),
    ) {
        let parser = || Parser::new(ParserConfig { format, tools: tools(), heal, starts_in_reasoning });
        prop_assert_eq!(read(&mut parser(), chunks(&output, &sizes), cut_off), read(&mut parser(), [&*output], cut_off));
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn what_a_format_writes_it_reads_back(
        format in select(ToolFormat::ALL.to_vec()),
        (query, key, value) in (text(), text(), value()),
        sizes in prop::collection::vec(1..12_usize, 1..5),
    ) {
        // It writes no types, so only what the schema describes comes back as it was.
        let filters = if format == ToolFormat::MiniMaxM3 { json!({"a": {"b": [1, "x"]}}) } else { json!({key: value}) };
        let calls = [call("search", json!({"query": query, "filters": filters})), weather("Oslo")];
        let mut parser = Parser::new(ParserConfig { format, tools: tools(), heal: false, starts_in_reasoning: false });
        let turn = read(&mut parser, chunks(&format.write(&calls), &sizes), false);
        prop_assert_eq!(turn, Outcome { calls: pairs(&calls), ..Outcome::default() });
    }
}

/// Streams `output` a few characters at a time, and bounds the bytes that the parser examined.
fn read_in_linear_work(format: ToolFormat, output: &str) -> Outcome {
    let mut parser = parser(format);
    let turn = read(&mut parser, chunks(output, &[16]), false);
    assert!(
        parser.work() < 40 * output.len(),
        "{format}: {} for {:.80}",
        parser.work() / output.len(),
        output
    );
    turn
}

#[test]
fn work_is_linear_in_an_argument_of_a_megabyte() {
    // Full of what looks like the end of a call.
    let line = "}]) \"\\ </parameter> </arg_value> . </tool_call> . <tool_call|> ```\n";
    let calls =
        [call("write_file", json!({"path": "a", "content": line.repeat((1 << 20) / line.len() + 1)}))];
    for format in ToolFormat::ALL {
        assert!(read_in_linear_work(format, &format.write(&calls)).calls == pairs(&calls), "{format}");
    }
}

#[test]
fn work_is_linear_in_many_values_many_calls_and_false_starts() {
    for format in ToolFormat::ALL {
        let list = [call("search", json!({"query": "q", "tags": vec!["a"; 5000]}))];
        assert!(read_in_linear_work(format, &format.write(&list)).calls == pairs(&list));
        let keys = [call("search", (0..2000).map(|key| (format!("k{key}"), key)).collect())];
        assert!(read_in_linear_work(format, &format.write(&keys)).calls == pairs(&keys));
        let many = format.write(&vec![weather("Oslo"); 300]);
        assert_eq!(
            read_in_linear_work(format, &format!("<think>{many}")).calls.len(),
            if has_messages(format) { 0 } else { 300 }
        );
        let one = format.write(&[weather("Oslo")]);
        for (end, _) in one.char_indices().step_by(5) {
            let (head, tail) = one.split_at(end);
            read_in_linear_work(format, &format!("{head}\n").repeat(8000 / (end + 1)));
            read_in_linear_work(format, &format!("{head}{}{tail}", " ".repeat(4000)));
            read_in_linear_work(format, &format!("{head}{}{}{tail}", "a".repeat(4000), "\n".repeat(4000)));
        }
    }
}
