//! gpt-oss. A turn is a series of messages, such as `<|channel|>commentary to=functions.f<|message|>{...}`.
//! A recipient in the header makes a message a call, whatever its channel.

use super::{Markup, Think, bare, enter_text, join, json_arguments, structure};
use crate::ToolCall;
use crate::reading::{Channel, Cursor, Draft, Ending, Reading, Step, Stop};

pub const START: &str = "<|start|>";
pub const CHANNEL: &str = "<|channel|>";
pub const CONSTRAIN: &str = "<|constrain|>";
pub const MESSAGE: &str = "<|message|>";
const END: &str = "<|end|>";
const ENDS: &[&str] = &["<|call|>", END, "<|return|>"];

pub static MARKUP: Markup = Markup {
    name: "harmony",
    openers: &[
        structure(START, role),
        structure(CHANNEL, channel),
        structure(END, enter_text),
        structure("<|return|>", enter_text),
        structure("<|call|>", enter_text),
        // The prompt has written the role, so the first header may begin with its recipient.
        bare("to=", recipient),
    ],
    closers: &[],
    think: Think { open: "<|channel|>analysis<|message|>", close: END, leave: END, is_block: false },
    stops: &["<|call|>", "<|return|>"],
    write,
};

fn role(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.name()?;
    header::<false>(cursor, draft)
}

fn channel(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    let reasons = cursor.name()? == "analysis";
    if reasons { header::<true>(cursor, draft) } else { header::<false>(cursor, draft) }
}

fn recipient(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let name = cursor.name()?;
    cursor.space()?;
    cursor.sees_any(&[CHANNEL, CONSTRAIN, MESSAGE, "json", "code"])?.ok_or(Stop::NotACall)?;
    draft.set_name(&name);
    draft.marked = true;
    Ok(Step::Then(header::<false>))
}

/// Reads one more field of the header. Fields come in any order.
fn header<const REASONS: bool>(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.space()?;
    match cursor.eat_any(&[MESSAGE, CHANNEL, CONSTRAIN, "to=", "json", "code"])? {
        Some(CHANNEL) => return Ok(Step::Then(channel)),
        Some("to=") => match cursor.name()?.as_str() {
            "assistant" | "user" | "all" => {}
            name => draft.set_name(name),
        },
        Some(CONSTRAIN) if !cursor.sees("to=")? => drop(cursor.name()?),
        Some(MESSAGE) if draft.name.is_some() => return Ok(Step::Then(body)),
        None if draft.name.is_some() && cursor.sees("{")? => {
            draft.repair("<|message|> is missing");
            return Ok(Step::Then(body));
        }
        None if draft.name.is_some() => {
            if cursor.name()?.is_empty() {
                return Err(Stop::broken("expected <|message|> and the arguments"));
            }
        }
        Some(MESSAGE) | None => {
            return Ok(Step::Enter(if REASONS { Channel::Reasoning } else { Channel::Text }));
        }
        Some(_) => {}
    }
    Ok(Step::Then(header::<REASONS>))
}

fn body(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let start = cursor.at;
    cursor.space()?;
    let only_parameter = draft.parameters().next().filter(|_| draft.parameters().count() == 1).cloned();
    let json = cursor.at_end()? || cursor.sees_any(&["{", "\"{", "```json", "<|"])?.is_some();
    let Some(key) = only_parameter.filter(|_| !json) else { return draft.json_arguments(cursor, close) };
    // The model learned to send its Python tool bare code.
    cursor.until(ENDS)?;
    draft.repair("the arguments must be a JSON object");
    draft.store_text(key, cursor.slice(start..cursor.at));
    Ok(Step::Call(None))
}

fn close(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    if draft.value.is_null() && !cursor.at_end()? && cursor.sees_any(ENDS)?.is_none() {
        return Err(Stop::broken("the arguments must be a JSON object"));
    }
    draft.close(cursor, &Ending { closers: ENDS, closer_optional: true, next: &[START, CHANNEL] })?;
    draft.take_arguments()?;
    Ok(Step::Call(None))
}

fn write(calls: &[ToolCall]) -> String {
    join(calls, "<|call|><|start|>assistant", |call| {
        format!(
            "{CHANNEL}commentary to=functions.{} {CONSTRAIN}json{MESSAGE}{}",
            call.name,
            json_arguments(call)
        )
    })
}
