//! The tool rounds of a conversation: their ids and order.

use std::collections::HashMap;
use std::mem;

use super::shield::Shield;
use crate::format::kimi;
use crate::{Message, Role, ToolFormat};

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
                Some(slot) => *slot = Some(result),
                None => unmatched.push(result),
            }
        }
        let mut unmatched = unmatched.into_iter();
        let answered = message.tool_calls.iter().zip(results).filter_map(|(call, result)| {
            Some(Message { tool_call_id: Some(call.id.clone()), ..result.or_else(|| unmatched.next())? })
        });
        let answered: Vec<_> = answered.collect();
        paired.push(message);
        paired.extend(answered);
        paired.extend(unmatched.map(|result| result_as_text(&result.content)));
    }
    paired
}

fn is_mistral_id(id: &str) -> bool {
    id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn result_as_text(content: &str) -> Message {
    Message::new(Role::User, format!("<tool_response>\n{content}\n</tool_response>"))
}
