//! `<invoke name="f"><parameter name="k">v</parameter></invoke>` inside a section: MiniMax M2.

use super::tagged::{Element, Spelling, Tags, Typing};
use super::{Markup, Think};

pub static MARKUP: Markup = Markup {
    name: "minimax_m2",
    openers: &[M2::SECTION, M2::CALL],
    closers: &[M2::TAGS.call.close, M2::TAGS.section.close],
    think: Think::TAGS,
    stops: &[],
    write: |calls| M2::TAGS.write(calls),
};

pub struct M2;

impl Spelling for M2 {
    const TAGS: Tags = Tags {
        section: Element { open: "<minimax:tool_call>", close: "</minimax:tool_call>" },
        call: Element { open: "<invoke name=\"", close: "</invoke>" },
        argument: Element { open: "<parameter name=\"", close: "</parameter>" },
        end: ">",
        gap: "\n",
        numbers_calls: false,
        typing: Typing::Schema,
    };
}
