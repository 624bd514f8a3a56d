//! Tools for a template that has none. docs/evaluation.md says how the wording was chosen.

use std::mem;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use super::context;
use super::probe::Shapes;
use super::reshape::{append, instructs};
use super::shield::Shield;
use crate::{Arguments, Message, NUDGE, Role, ToolCall, ToolFormat, ToolSpec, python};

/// Of the request that is repeated after each result.
const QUOTED_BYTES: usize = 500;

static EXAMPLES: LazyLock<Examples> = LazyLock::new(|| {
    serde_json::from_str(include_str!("examples.json")).expect("the file is part of the program")
});

#[derive(Deserialize)]
struct Examples {
    /// Each is shown where its calls could really be made.
    code_tools: Vec<Example>,
    /// Shown where none of those is.
    other_tools: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    request: String,
    /// A tool, its arguments and its result. A `!` before that marks a failure.
    steps: Vec<(String, Arguments, String)>,
    answer: String,
}

impl Example {
    fn suits(&self, tools: &[ToolSpec]) -> bool {
        self.steps.iter().all(|(name, arguments, _)| {
            let takes = |tool: &ToolSpec| {
                arguments.keys().all(|key| tool.parameters["properties"][key] != Value::Null)
            };
            tools.iter().any(|tool| tool.name == *name && takes(tool))
        })
    }

    fn messages(&self) -> impl Iterator<Item = Message> {
        let steps = self.steps.iter().flat_map(|(name, arguments, result)| {
            let tool_calls = vec![call(name, arguments.clone())];
            [
                Message { tool_calls, ..Message::new(Role::Assistant, "") },
                Message::tool_result("", result.trim_start_matches('!'), result.starts_with('!')),
            ]
        });
        let (request, answer) =
            (Message::new(Role::User, &self.request), Message::new(Role::Assistant, &self.answer));
        [request].into_iter().chain(steps).chain([answer])
    }
}

fn call(name: &str, arguments: Arguments) -> ToolCall {
    ToolCall { id: String::new(), name: name.into(), arguments }
}

/// Describes the tools in the system prompt. A model whose template knows no calls is also shown some at work.
pub fn describe(messages: &mut Vec<Message>, tools: &[ToolSpec], format: ToolFormat, shapes: &Shapes) {
    let list: Vec<_> = tools.iter().map(|tool| python::dumps(&context::tool(tool)["function"])).collect();
    let arguments = [("argument_name".to_owned(), json!("value"))].into_iter().collect();
    let mut text = format!(
        "You complete tasks by calling functions. You have access to the following tools:\n<tools>[{}]</tools>\n\n\
         To call a function, reply in exactly this format, with nothing else:\n{}\n\n\
         Never guess what a function can find out. Once you have the result, answer in plain words.",
        list.join(", "),
        format.write(&[call("tool_name", arguments)]),
    );
    let examples = if shapes.calls { Vec::new() } else { examples(tools) };
    if let Some(last) = examples.last() {
        text += &format!(" The chat opens with made-up examples, which end at \"{}\"", last.answer);
    }
    let leading = messages.iter().take_while(|message| instructs(message)).count();
    let examples = examples.into_iter().flat_map(Example::messages);
    messages.splice(leading..leading, [Message::new(Role::System, text)].into_iter().chain(examples));
}

fn examples(tools: &[ToolSpec]) -> Vec<&'static Example> {
    let suited: Vec<_> = EXAMPLES.code_tools.iter().filter(|example| example.suits(tools)).collect();
    if suited.is_empty() { EXAMPLES.other_tools.iter().collect() } else { suited }
}

/// Writes calls and results into the messages' text.
///
/// Results arrive as the user's words, so they end on the request. Otherwise a model answers the result instead.
pub fn inline(
    messages: Vec<Message>,
    format: ToolFormat,
    must_answer: bool,
    shield: &Shield,
) -> Vec<Message> {
    let (mut inlined, mut request) = (Vec::new(), String::new());
    let mut messages = without_repeated_failures(messages).into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if message.role == Role::Tool {
            let (mut text, mut failed) = (String::new(), false);
            let mut next = Some(message);
            while let Some(result) = next {
                let heading = if result.is_error { "That failed" } else { "Result" };
                append(&mut text, &format!("{heading}:\n{}", result.content.trim_end()));
                failed |= result.is_error;
                next = messages.next_if(|it| it.role == Role::Tool);
            }
            let may_retry = !must_answer || messages.peek().is_some();
            let ask = if failed && may_retry {
                "Try another way to do my request"
            } else {
                "Now reply to my request"
            };
            message = Message::new(Role::User, format!("{text}\n\n{ask}{request}"));
        } else if message.role == Role::User && message.content != NUDGE {
            let last = message.content.trim_end().rsplit("\n\n").next().unwrap_or_default();
            // What follows a question mostly says how to start, which a model would then do again.
            let last = last.rfind("? ").map_or(last, |at| &last[..=at]);
            // An image would be shown twice.
            let is_quotable = (1..=QUOTED_BYTES).contains(&last.len()) && !shield.has_placeholder(last);
            request = if is_quotable { format!(": {last}") } else { ".".into() };
        } else if !message.tool_calls.is_empty() {
            append(&mut message.content, &format.write(&mem::take(&mut message.tool_calls)));
        }
        inlined.push(message);
    }
    inlined
}

/// A model that has repeated a failed call copies it for as long as it can see it, so only the error is left.
fn without_repeated_failures(messages: Vec<Message>) -> Vec<Message> {
    let mut kept: Vec<Message> = Vec::new();
    for message in messages {
        if let [.., first, failure, second] = kept.as_slice()
            && message.is_error
            && failure.is_error
            && let ([first], [second]) = (first.tool_calls.as_slice(), second.tool_calls.as_slice())
            && (&first.name, &first.arguments) == (&second.name, &second.arguments)
        {
            let failure = failure.clone();
            kept.truncate(kept.len() - 3);
            kept.push(failure);
        } else {
            kept.push(message);
        }
    }
    kept
}
