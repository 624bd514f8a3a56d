//! Calls whose arguments arrive as pieces of JSON text.

use drover_agent::{Delta, Turn};
use drover_chat::{Arguments, FinishReason, Parsed, Parser, ParserConfig, ToolCall, ToolFormat};
use serde_json::json;

#[derive(Default)]
pub(crate) struct PartialCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

impl PartialCall {
    /// When the turn was cut off, its last call counts only if its arguments are whole as they stand.
    pub(crate) fn complete_all(mut calls: Vec<Self>, reason: &FinishReason, turn: &Turn) -> Vec<Delta> {
        if *reason != FinishReason::Stop {
            calls.pop_if(|last| serde_json::from_str::<Arguments>(&last.arguments).is_err());
        }

        calls.into_iter().map(|call| call.complete(turn)).collect()
    }

    fn complete(self, turn: &Turn) -> Delta {
        let Self { id, name, arguments: raw } = self;
        let arguments = match raw.trim() {
            "" | "null" => Ok(Arguments::new()),
            text => serde_json::from_str(text).or_else(|error| repair(&name, text, turn).ok_or(error)),
        };
        match arguments {
            Ok(arguments) => Delta::Call(ToolCall { id, name, arguments }),
            Err(error) => {
                let problem = format!("its arguments are not a JSON object ({error})");
                Delta::BrokenCall { name: Some(name), raw, problem }
            }
        }
    }
}

/// Mends the arguments as those of a local model are mended, by reading them as a Hermes call.
fn repair(name: &str, text: &str, turn: &Turn) -> Option<Arguments> {
    if turn.options.auto_heal_tool_calls == Some(false) {
        return None;
    }
    let (format, tools) = (ToolFormat::Hermes, turn.tools.clone());
    let mut parser = Parser::new(ParserConfig { format, tools, heal: true, starts_in_reasoning: false });
    let mut parsed =
        parser.push(&format!(r#"<tool_call>{{"name": {}, "arguments": {text}}}</tool_call>"#, json!(name)));
    parsed.extend(parser.finish(false));
    match <[Parsed; 1]>::try_from(parsed) {
        Ok([Parsed::Call(call)]) if call.name == name => Some(call.arguments),
        _ => None,
    }
}
