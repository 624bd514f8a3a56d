//! What a format writes around the answer, as rules. Most write nothing.

use super::TurnShape;
use super::lark::Lark;
use crate::ToolFormat;
use crate::format::{harmony, kimi_k3, muse};
use crate::parser::Start;

#[derive(Default)]
pub struct Frame {
    pub after_reasoning: String,
    pub before_answer: String,
    /// Text, which the model may leave out.
    pub after_answer: Option<&'static str>,
}

impl Frame {
    pub fn of(lark: &Lark, turn: &TurnShape) -> Self {
        let message = |header: String| Self {
            after_reasoning: lark.literal(&format!("{}assistant", harmony::START)),
            before_answer: if turn.start == Start::InAnswer { String::new() } else { header },
            after_answer: None,
        };
        match turn.format {
            ToolFormat::Harmony => {
                let channel = lark.literal(&format!("{}final", harmony::CHANNEL));
                let json = lark.literal(&format!(" {}json", harmony::CONSTRAIN));
                message(format!("{channel} ({json})? {}", lark.literal(harmony::MESSAGE)))
            }
            ToolFormat::Muse => message(lark.literal(&muse::header("user"))),
            ToolFormat::KimiK3 => Self {
                after_reasoning: lark.literal(kimi_k3::RESPONSE.open),
                before_answer: String::new(),
                after_answer: Some(kimi_k3::RESPONSE.close),
            },
            _ => Self::default(),
        }
    }
}
