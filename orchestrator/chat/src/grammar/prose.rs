//! The text of a turn that is held to nothing but its calls.

use std::collections::BTreeSet;

use super::calls::Form;
use super::lark::{self, Lark, either};
use super::{TurnShape, text};
use crate::format::{Opener, Sign};
use crate::parser::Start;

/// An odd number of backticks, so it ends in a code span or a fenced block. A call there may be only an example.
const QUOTING: &str = "/[^`]*(`[^`]*`[^`]*)*`[^`]*/";
const RESPONSE: &str = r"(?s:.*\n)?<tool_(re|call_)(?s:.*)";

pub struct Prose {
    /// A terminal for the text since the last reserved token.
    pub text: String,
    /// Text that ends on a reserved token which the chat format does not use, such as a box's corner.
    pub earlier: String,
    /// A marker in code, after which anything may follow.
    pub quotation: Option<String>,
}

impl Prose {
    pub fn new(lark: &mut Lark, turn: &TurnShape, calls: &[Form]) -> Self {
        let markup = turn.format.markup();
        let ends_prose = |opener: &&Opener| match opener.sign {
            Sign::Call => calls.is_empty() || calls.iter().any(|form| form.opener.contains(opener.marker)),
            Sign::Structure => !markup.think.is_block,
            Sign::Frame => true,
            Sign::Bare => false,
        };
        let markers: Vec<_> = markup.openers.iter().filter(ends_prose).map(|opener| opener.marker).collect();

        let bare = calls.iter().filter(|form| form.bare).map(|form| form.opener.as_str());
        let reasoning = turn.think.filter(|_| turn.start == Start::Fresh).map(|think| think.open);
        // A model that cannot finish a marker would write something like it, so it may not begin one.
        let withdrawn = markup.openers.iter().filter(|_| turn.must_answer && markup.think.is_block);
        let starts = bare.chain(reasoning).chain(withdrawn.filter_map(|opener| opener.marker.get(..1)));
        let starts = starts.map(|start| format!(r"\s*{}(?s:.*)", regex::escape(start)));
        let refused = lark::regex(&starts.chain([RESPONSE.into()]).collect::<Vec<_>>().join("|"));
        let text = if markers.is_empty() { "/(?s:.*)/".into() } else { text::without(&markers) };
        let text = lark.terminal(format!("{text} & ~{refused}"));

        let quoted = lark.terminal(format!("{text} & {QUOTING}"));
        let quoted: Vec<_> = markers.iter().map(|marker| lark.after(Some(&quoted), marker)).collect();

        let spelled = markup.openers.iter().map(|opener| opener.marker).chain(markup.closers.iter().copied());
        let spelled = spelled.chain(turn.stop.iter().copied()).chain([turn.source, "<tool_response>"]);
        let used: BTreeSet<_> = spelled.flat_map(|text| turn.reserved.find(text)).map(|(_, id)| id).collect();
        let unused = lark::tokens(turn.reserved.ids().filter(|id| !used.contains(id)));
        // llguidance follows only one of two ranges that hold the same token.
        let pieces =
            used.iter().map(|id| format!("<[{id}]>")).chain(unused.clone()).chain(["/(?s:.+)/".into()]);
        let anything = format!("{}*", either(pieces));
        Self {
            earlier: unused.map(|token| format!("({text} {token})*")).unwrap_or_default(),
            quotation: (!quoted.is_empty() && markup.think.is_block)
                .then(|| format!("{} {anything}", either(quoted))),
            text,
        }
    }
}
