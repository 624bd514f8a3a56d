//! Kimi K3. A turn is a `think`, a `response` and a `tools` element, whose tags are `<|open|>name<|sep|>` and
//! `<|close|>name<|sep|>`.

use super::tagged::{Element, Spelling, Tags, Typing};
use super::{Markup, Opener, Sign, Think, enter_text};

pub const RESPONSE: Element = Element { open: "<|open|>response<|sep|>", close: "<|close|>response<|sep|>" };
const MESSAGE_END: &str = "<|close|>message<|sep|>";

pub static MARKUP: Markup = Markup {
    name: "kimi_k3",
    openers: &[K3::SECTION, K3::CALL, frame(RESPONSE.open), frame(RESPONSE.close)],
    closers: &[K3::TAGS.call.close, K3::TAGS.section.close, MESSAGE_END],
    think: Think {
        open: "<|open|>think<|sep|>",
        close: "<|close|>think<|sep|>",
        leave: "<|close|>think<|sep|><|open|>response<|sep|>",
        is_block: true,
    },
    stops: &[MESSAGE_END],
    write: |calls| K3::TAGS.write(calls),
};

pub struct K3;

impl Spelling for K3 {
    const TAGS: Tags = Tags {
        section: Element { open: "<|open|>tools<|sep|>", close: "<|close|>tools<|sep|>" },
        call: Element { open: "<|open|>call tool=\"", close: "<|close|>call<|sep|>" },
        argument: Element { open: "<|open|>argument key=\"", close: "<|close|>argument<|sep|>" },
        end: "<|sep|>",
        gap: "",
        numbers_calls: true,
        typing: Typing::Name,
    };
}

const fn frame(marker: &'static str) -> Opener {
    Opener { marker, sign: Sign::Frame, read: enter_text }
}
