//! The tool rounds of a conversation: their ids and order, and what stands in where a template falls short.

use std::collections::HashMap;
use std::mem;

use serde_json::json;

use super::context;
use super::reshape::{append, instructs};
use super::shield::Shield;
use crate::format::kimi;
use crate::{Message, Role, ToolCall, ToolFormat, ToolSpec, python};

/// Gives each call an id that the format accepts, and puts results in the order of their calls, since most
/// templates pair them by position. A result that answers no call becomes the user's text.
pub fn pair(messages: Vec<Message>, format: ToolFormat, shield: &mut Shield) -> Vec<Message> {
    let mut paired = Vec::new();
    let mut count = 0;
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if message.role == Role::Tool {
            paired.push(result_as_text(&message.content));
            continue;
        }
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, call) in message.tool_calls.iter_mut().enumerate().rev() {
            let id = match format {
                // Exactly nine letters or digits.
                ToolFormat::Mistral if !is_mistral_id(&call.id) => {
                    format!("call{:05}", (count + place) % 100_000)
                }
                ToolFormat::Kimi => kimi::id(&call.name, count + place),
                _ => shield.text(&call.id),
            };
            places.entry(mem::replace(&mut call.id, id)).or_default().push(place);
        }
        count += message.tool_calls.len();
        let mut results = vec![None; message.tool_calls.len()];
        let mut unmatched = Vec::new();
        while let Some(result) = messages.next_if(|next| next.role == Role::Tool) {
            let place = result.tool_call_id.as_ref().and_then(|id| places.get_mut(id)?.pop());
            match place.and_then(|place| results.get_mut(place)) {
                Some(slot) => *slot = Some(result.content),
                None => unmatched.push(result.content),
            }
        }
        let mut unmatched = unmatched.into_iter();
        let answered = message.tool_calls.iter().zip(results).filter_map(|(call, result)| {
            Some(Message::tool_result(&call.id, result.or_else(|| unmatched.next())?, false))
        });
        let answered: Vec<_> = answered.collect();
        paired.push(message);
        paired.extend(answered);
        paired.extend(unmatched.map(|content| result_as_text(&content)));
    }
    paired
}

/// Writes calls and results into the messages' text, for a template that would leave them out.
pub fn inline(messages: Vec<Message>, format: ToolFormat) -> Vec<Message> {
    let mut inlined: Vec<Message> = Vec::new();
    let mut after_result = false;
    for mut message in messages {
        let is_result = message.role == Role::Tool;
        if is_result {
            message = result_as_text(&message.content);
        } else if !message.tool_calls.is_empty() {
            append(&mut message.content, &format.write(&mem::take(&mut message.tool_calls)));
        }
        match inlined.last_mut() {
            Some(last) if is_result && after_result => append(&mut last.content, &message.content),
            _ => inlined.push(message),
        }
        after_result = is_result;
    }
    inlined
}

/// Describes the tools in the system prompt, for a template that does not list them.
pub fn describe(messages: &mut Vec<Message>, tools: &[ToolSpec], format: ToolFormat) {
    let list: Vec<_> = tools.iter().map(|tool| python::dumps(&context::tool(tool)["function"])).collect();
    let arguments = [("argument_name".to_owned(), json!("value"))].into_iter().collect();
    let example = format.write(&[ToolCall { id: String::new(), name: "tool_name".into(), arguments }]);
    let text = format!(
        "# Tools\n\nYou can call these tools:\n{}\n\nTo call one, write this and then wait for its result:\n{example}",
        list.join("\n")
    );
    let leading = messages.iter().take_while(|message| instructs(message)).count();
    messages.insert(leading, Message::new(Role::System, text));
}

fn result_as_text(content: &str) -> Message {
    Message::new(Role::User, format!("<tool_response>\n{content}\n</tool_response>"))
}

fn is_mistral_id(id: &str) -> bool {
    id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
