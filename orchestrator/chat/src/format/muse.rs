//! Muse. A turn is a series of messages, such as ` to=self<|message|>...<|eom|>`. That one is reasoning, and one to a
//! tool holds `<atem:invoke name="f"><atem:parameter name="k">v</atem:parameter></atem:invoke>` inside a section.

use super::harmony::{MESSAGE, START};
use super::tagged::{Element, Spelling, Tags, Typing};
use super::{Markup, Think, bare, enter_text, structure};
use crate::reading::{Channel, Cursor, Draft, Reading, Step, Stop};

const END: &str = "<|eom|>";
const TURN_END: &str = "<|eot|>";
/// Between two messages.
pub const NEXT: &str = "<|eom|><|start|>assistant";

pub static MARKUP: Markup = Markup {
    name: "muse",
    openers: &[
        structure(START, role),
        structure(MESSAGE, enter_text),
        structure(END, enter_text),
        structure(TURN_END, enter_text),
        // The prompt has written the role, so the first header begins with its recipient.
        bare("to=", recipient),
        Atem::SECTION,
        Atem::CALL,
    ],
    closers: &[Atem::TAGS.call.close, Atem::TAGS.section.close],
    think: Think { open: " to=self<|message|>", close: END, leave: END, is_block: false },
    stops: &[TURN_END],
    write: |calls| Atem::TAGS.write_apart(calls, NEXT, header),
};

pub struct Atem;

impl Spelling for Atem {
    const TAGS: Tags = Tags {
        section: Element { open: "<atem:function_calls>", close: "</atem:function_calls>" },
        call: Element { open: "<atem:invoke name=\"", close: "</atem:invoke>" },
        argument: Element { open: "<atem:parameter name=\"", close: "</atem:parameter>" },
        end: ">",
        gap: "\n",
        numbers_calls: false,
        typing: Typing::Schema,
    };
}

pub fn header(recipient: &str) -> String {
    format!(" to={recipient}{MESSAGE}")
}

fn role(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    cursor.name()?;
    cursor.space()?;
    if cursor.eat("to=")? { recipient(cursor, draft) } else { Ok(Step::Enter(Channel::Text)) }
}

/// A call names its tool again, so only reasoning is told by its recipient.
fn recipient(cursor: &mut Cursor, draft: &mut Draft) -> Reading {
    let name = cursor.name()?;
    // So that a header which is cut off does not pass for text.
    draft.set_name(&name);
    draft.marked |= ["self", "commentary", "user"].contains(&name.as_str());
    cursor.space()?;
    if !cursor.eat(MESSAGE)? && !cursor.sees(Atem::TAGS.section.open)? {
        return Err(Stop::NotACall);
    }
    Ok(Step::Enter(if name == "self" { Channel::Reasoning } else { Channel::Text }))
}
