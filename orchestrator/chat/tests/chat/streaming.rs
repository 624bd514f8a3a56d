//! Arguments that are given while they are read.

use drover_chat::{Parsed, ToolFormat};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::grammars::written;
use crate::properties::{chunks, jumble, seeded, text};
use crate::support::{call, parser, read, weather};

/// The pieces before each call must be its arguments. Returns how many there were, and what the last left unfinished.
fn check<'t>(format: ToolFormat, pieces: impl Iterator<Item = &'t str>, cut_off: bool) -> (usize, String) {
    let mut parser = parser(format).streaming_arguments(true);
    let mut parsed: Vec<_> = pieces.flat_map(|piece| parser.push(piece)).collect();
    parsed.extend(parser.finish(cut_off));
    let (mut count, mut open) = (0, String::new());
    for part in parsed {
        assert!(
            matches!(part, Parsed::Call(_)) || serde_json::from_str::<Value>(&open).is_err(),
            "{format}: {open}"
        );
        match part {
            Parsed::Arguments { text, .. } => (count, open) = (count + 1, open + &text),
            Parsed::Call(call) if !open.is_empty() => {
                let given = serde_json::from_str::<Value>(&std::mem::take(&mut open));
                assert_eq!(given.unwrap(), Value::from(call.arguments), "{format}");
            }
            _ => open.clear(),
        }
    }
    (count, open)
}

#[test]
fn a_long_string_arrives_in_pieces_and_in_linear_work() {
    let content = "line \"é\" \\ 🌧\u{1}\n".repeat(2000);
    let calls = [call("write_file", json!({"path": "a", "content": content})), weather("Oslo")];
    // Its values are typed only once the whole call has been read.
    for format in ToolFormat::ALL.into_iter().filter(|&format| format != ToolFormat::MiniMaxM3) {
        let output = written(format, &calls);
        assert!(check(format, chunks(&output, &[5]), false).0 > 1000, "{format}");
        let mut parser = parser(format).streaming_arguments(true);
        read(&mut parser, chunks(&output, &[16]), false);
        assert!(parser.work() < 40 * output.len(), "{format}");
    }
}

#[test]
fn a_call_that_is_cut_off_is_never_whole_json() {
    for format in ToolFormat::ALL {
        let output =
            written(format, &[call("search", json!({"query": "the tides of the North Sea", "tags": ["a"]}))]);
        for (end, _) in output.char_indices() {
            let (_, open) = check(format, chunks(&output[..end], &[1]), true);
            assert!(serde_json::from_str::<Value>(&open).is_err(), "{format}: {open}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn the_pieces_make_the_arguments(
        format in select(ToolFormat::ALL.to_vec()),
        texts in prop::collection::vec(text(), 0..5),
        sizes in prop::collection::vec(1..12_usize, 1..5),
    ) {
        let calls = [call("search", json!({"tags": texts, "query": texts.concat(), "exact": true})), weather("Oslo")];
        let output = written(format, &calls).replace('🌧', if format == ToolFormat::Hermes { r"\ud83c\udf27" } else { "🌧" });
        prop_assert_eq!(check(format, chunks(&output, &sizes), false).1, "");
    }

    #[test]
    fn streaming_changes_nothing_else((format, output) in jumble(), sizes in prop::collection::vec(1..12_usize, 1..5)) {
        let streamed = read(&mut parser(format).streaming_arguments(true), chunks(&output, &sizes), false);
        prop_assert_eq!(streamed, read(&mut parser(format), [&*output], false));
    }
}
