//! A model's output.

use std::sync::LazyLock;

use drover_chat::{Arguments, Parsed, Parser, ParserConfig, ToolFormat, ToolSpec};
use serde_json::Value;

static TOOLS: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| {
    let listed = include_str!("../../orchestrator/chat/tests/cases/tools.json");
    let listed: Vec<Value> = serde_json::from_str(listed).expect("the tests' tools");
    let tool =
        |it: &Value| ToolSpec::new(it["name"].as_str().unwrap_or_default(), "", it["parameters"].clone());
    listed.iter().map(|entry| tool(&entry["function"])).collect()
});

#[derive(Debug, Default, PartialEq)]
struct Reply {
    text: String,
    reasoning: String,
    calls: Vec<(String, Arguments)>,
    broken: Vec<String>,
}

/// The input is a format's name, a line break, a byte of settings, and the output. Any chunking gives the same
/// reply, in linear work.
pub fn output(input: &[u8]) {
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return };
    let Ok(format) = String::from_utf8_lossy(&input[..end]).parse::<ToolFormat>() else { return };
    let Some((&settings, text)) = input[end + 1..].split_first() else { return };
    let (text, has) = (String::from_utf8_lossy(text), |bit: u8| settings >> bit & 1 == 1);
    let read = |chunk_chars: usize| {
        let config =
            ParserConfig { format, tools: TOOLS.clone(), heal: !has(0), starts_in_reasoning: has(1) };
        let mut parser = Parser::new(config).streaming_arguments(has(2));
        let chars: Vec<char> = text.chars().collect();
        let chunks = chars.chunks(chunk_chars).map(String::from_iter);
        let mut parsed: Vec<_> = chunks.flat_map(|chunk| parser.push(&chunk)).collect();
        parsed.extend(parser.finish(has(3)));
        assert!(parser.work() < 200 * text.len() + 100_000, "{} bytes were examined", parser.work());
        gather(parsed)
    };
    assert_eq!(read(1 + usize::from(settings >> 4)), read(usize::MAX));
}

fn gather(parsed: Vec<Parsed>) -> Reply {
    let mut reply = Reply::default();
    for part in parsed {
        match part {
            Parsed::Text(text) => reply.text += &text,
            Parsed::Reasoning(text) => reply.reasoning += &text,
            Parsed::Arguments { .. } => {}
            Parsed::Call(call) => reply.calls.push((call.name, call.arguments)),
            Parsed::Broken { raw, .. } => reply.broken.push(raw),
        }
    }
    reply
}
