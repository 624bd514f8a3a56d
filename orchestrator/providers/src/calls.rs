//! Calls whose arguments arrive as pieces of JSON text.

use drover_agent::{Delta, Turn};
use drover_chat::{Arguments, FinishReason, Parsed, Parser, ParserConfig, ToolCall, ToolFormat};
use serde_json::json;

#[derive(Default)]
pub(crate) struct PartialCall {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
    /// How much of `arguments` has been streamed.
    pub(crate) sent: usize,
    /// It has been given, before the turn's end.
    pub(crate) is_given: bool,
}

impl PartialCall {
    /// What is new in the first call that has yet to be given. One that is whole is given once another follows.
    pub(crate) fn stream<'a>(calls: impl IntoIterator<Item = &'a mut Self>, turn: &Turn) -> Vec<Delta> {
        let streams = turn.options.stream_tool_arguments == Some(true);
        let mut calls = calls.into_iter().filter(|call| streams && !call.is_given).peekable();
        let mut deltas = Vec::new();
        while let Some(call) = calls.next() {
            let new = call.arguments.get(call.sent..).unwrap_or_default();
            if !new.is_empty() && !call.name.is_empty() && call.arguments.trim_start().starts_with('{') {
                deltas.push(Delta::Arguments {
                    id: call.id.clone(),
                    name: call.name.clone(),
                    text: new.into(),
                });
                call.sent = call.arguments.len();
            }
            let Some(Ok(arguments)) = calls.peek().map(|_| serde_json::from_str(&call.arguments)) else {
                break;
            };
            deltas.push(Delta::Call(ToolCall { id: call.id.clone(), name: call.name.clone(), arguments }));
            call.is_given = true;
        }
        deltas
    }

    /// When the turn was cut off, its last call counts only if its arguments are whole as they stand.
    pub(crate) fn complete_all(mut calls: Vec<Self>, reason: &FinishReason, turn: &Turn) -> Vec<Delta> {
        if *reason != FinishReason::Stop {
            calls.pop_if(|last| serde_json::from_str::<Arguments>(&last.arguments).is_err());
        }

        calls.into_iter().filter(|call| !call.is_given).map(|call| call.complete(turn)).collect()
    }

    fn complete(self, turn: &Turn) -> Delta {
        let Self { id, name, arguments: raw, .. } = self;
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
