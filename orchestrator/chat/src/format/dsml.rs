//! `<｜DSML｜invoke name="f"><｜DSML｜parameter name="k" string="true">v</｜DSML｜parameter></｜DSML｜invoke>` inside a
//! section: DeepSeek V3.2 and later. Each version spells the tags a little differently.

use super::tagged::{Element, Spelling, Tags, Typing};
use super::{Markup, Think};

pub static MARKUP: Markup = Markup {
    name: "dsml",
    openers: &[V4::SECTION, V4::CALL, V3_2::SECTION, V4_1::SECTION, V4_1::CALL],
    closers: &[
        V4::TAGS.call.close,
        V4_1::TAGS.call.close,
        V4::TAGS.section.close,
        V3_2::TAGS.section.close,
        V4_1::TAGS.section.close,
    ],
    think: Think { leave: "</think>", ..Think::TAGS },
    stops: &[],
    write: |calls| V4::TAGS.write(calls),
};

/// The spelling that a template teaches. Some build their tags from pieces, so only the last piece is looked for.
pub fn tags(source: &str) -> Tags {
    if source.contains(" calls>") {
        V4_1::TAGS
    } else if source.contains("function_calls>") {
        V3_2::TAGS
    } else {
        V4::TAGS
    }
}

struct V4;
struct V3_2;
struct V4_1;

impl Spelling for V4 {
    const TAGS: Tags = Tags {
        section: Element { open: "<｜DSML｜tool_calls>", close: "</｜DSML｜tool_calls>" },
        call: Element { open: "<｜DSML｜invoke name=\"", close: "</｜DSML｜invoke>" },
        argument: Element { open: "<｜DSML｜parameter name=\"", close: "</｜DSML｜parameter>" },
        end: ">",
        gap: "\n",
        numbers_calls: false,
        typing: Typing::Flag,
    };
}

impl Spelling for V3_2 {
    const TAGS: Tags = Tags {
        section: Element { open: "<｜DSML｜function_calls>", close: "</｜DSML｜function_calls>" },
        ..V4::TAGS
    };
}

impl Spelling for V4_1 {
    const TAGS: Tags = Tags {
        section: Element { open: "<｜DSML｜ calls>", close: "</｜DSML｜ calls>" },
        call: Element { open: "<｜DSML｜ invoke name=\"", close: "</｜DSML｜ invoke>" },
        argument: Element { open: "<｜DSML｜ parameter name=\"", close: "</｜DSML｜ parameter>" },
        ..V4::TAGS
    };
}
