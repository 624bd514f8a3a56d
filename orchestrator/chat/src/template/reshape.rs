//! Rewrites a conversation into the shapes that its template can take.
//!
//! What becomes of a message never depends on later turns, so a growing conversation keeps its prefix,
//! except where the template itself rewrites the past.

use std::mem;

use super::probe::Shapes;
use crate::{Message, Role};

pub fn reshape(mut messages: Vec<Message>, shapes: &Shapes) -> Vec<Message> {
    if !shapes.empty_assistant {
        messages.retain(|message| !is_empty_turn(message));
    }
    // Joining two turns can put text beside a call.
    messages = keep_text_beside_calls(fit_roles(messages, shapes), shapes);
    if !shapes.text_and_reasoning_with_calls {
        for turn in
            messages.iter_mut().filter(|turn| !turn.tool_calls.is_empty() && !turn.reasoning.is_empty())
        {
            append(&mut turn.reasoning, &mem::take(&mut turn.content));
        }
    }
    if !shapes.parallel_calls {
        messages = one_call_a_turn(messages);
    }
    let leading = messages.iter().take_while(|message| instructs(message)).count();
    let rest = messages.split_off(leading);
    let mut rest = fit_roles(place_instructions(rest, shapes), shapes);
    // Some templates take the first message for the user's, and would lose its calls.
    let opens_on_calls = rest.first().is_some_and(|first| !first.tool_calls.is_empty());
    if opens_on_calls || !shapes.any_opening && rest.first().is_none_or(|first| first.role != Role::User) {
        rest.insert(0, Message::new(Role::User, ""));
    }
    let Some(mut opening) = messages.into_iter().reduce(merge) else { return rest };
    opening.role = instruction_role(&opening, shapes);
    let ends_on_user = rest.last().is_some_and(|last| last.role == Role::User);
    let has_system = shapes.system && (ends_on_user || !shapes.system_needs_last_user);
    match rest.first_mut() {
        Some(first) if !has_system && first.role == Role::User => {
            append(&mut opening.content, &first.content);
            first.content = opening.content;
        }
        _ if !has_system => rest.insert(0, Message::new(Role::User, opening.content)),
        _ => rest.insert(0, opening),
    }
    rest
}

pub fn is_empty_turn(message: &Message) -> bool {
    message.role == Role::Assistant && message.content.is_empty() && message.tool_calls.is_empty()
}

pub fn instructs(message: &Message) -> bool {
    matches!(message.role, Role::System | Role::Developer)
}

/// Adds a paragraph.
pub fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(more);
}

fn instruction_role(message: &Message, shapes: &Shapes) -> Role {
    if shapes.developer { message.role } else { Role::System }
}

/// A later instruction keeps its place. It keeps its role only between an answer and the user's next message:
/// a model that is to reply straight after a system block tends to go astray.
fn place_instructions(messages: Vec<Message>, shapes: &Shapes) -> Vec<Message> {
    let mut placed: Vec<Message> = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if !instructs(&message) {
            placed.push(message);
            continue;
        }
        while let Some(next) = messages.next_if(instructs) {
            message = merge(message, next);
        }
        let before_user = messages.peek().is_some_and(|next| next.role == Role::User);
        match placed.last_mut() {
            Some(last) if last.role == Role::User => append(&mut last.content, &message.content),
            Some(last) if last.role == Role::Assistant && before_user && shapes.late_system => {
                placed.push(Message::new(Role::System, message.content));
            }
            _ => {
                let next = messages.next_if(|_| before_user).unwrap_or_default();
                append(&mut message.content, &next.content);
                placed.push(Message::new(Role::User, message.content));
            }
        }
    }
    placed
}

/// Joins the neighbours that a strict template refuses.
fn fit_roles(messages: Vec<Message>, shapes: &Shapes) -> Vec<Message> {
    let mut fitted: Vec<Message> = Vec::new();
    for message in messages {
        let joins = |last: &mut Message| match (last.role, message.role) {
            (Role::User, Role::User) => !shapes.repeated_roles,
            (Role::Assistant, Role::Assistant) => !shapes.repeated_roles && last.tool_calls.is_empty(),
            (Role::Tool, Role::User) => !shapes.user_after_tool,
            _ => false,
        };
        let last = fitted.pop_if(joins);
        fitted.push(match last {
            Some(last) => merge(last, message),
            None => message,
        });
    }
    fitted
}

fn merge(mut first: Message, second: Message) -> Message {
    append(&mut first.content, &second.content);
    append(&mut first.reasoning, &second.reasoning);
    first.tool_calls.extend(second.tool_calls);
    if first.role == Role::Developer {
        first.role = second.role;
    }
    first
}

/// Where a template would lose or move that text, it becomes a message of its own, or else joins the first result.
fn keep_text_beside_calls(messages: Vec<Message>, shapes: &Shapes) -> Vec<Message> {
    let last_answer = messages.iter().rposition(|it| it.role == Role::Assistant && it.tool_calls.is_empty());
    let (mut kept, mut said) = (Vec::new(), String::new());
    for (index, mut message) in messages.into_iter().enumerate() {
        if !said.is_empty() {
            message.content =
                format!("(Before this, the assistant said: {})\n\n{}", mem::take(&mut said), message.content);
        }
        let is_lost = shapes.drops_text || shapes.drops_past_text && Some(index) < last_answer;
        if !message.content.is_empty() && !message.tool_calls.is_empty() && (is_lost || shapes.misplaces_text)
        {
            if shapes.misplaces_text || shapes.text_before_calls && shapes.repeated_roles {
                let tool_calls = mem::take(&mut message.tool_calls);
                kept.push(mem::replace(
                    &mut message,
                    Message { tool_calls, ..Message::new(Role::Assistant, "") },
                ));
            } else {
                said = mem::take(&mut message.content);
            }
        }
        kept.push(message);
    }
    kept
}

/// Turns parallel calls into a series of calls, each followed by its result.
fn one_call_a_turn(messages: Vec<Message>) -> Vec<Message> {
    let mut series = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut turn) = messages.next() {
        if turn.tool_calls.len() < 2 {
            series.push(turn);
            continue;
        }
        for call in mem::take(&mut turn.tool_calls) {
            let result = messages.next_if(|next| next.tool_call_id.as_ref() == Some(&call.id));
            series.push(Message { role: Role::Assistant, tool_calls: vec![call], ..mem::take(&mut turn) });
            series.extend(result);
        }
    }
    series
}
