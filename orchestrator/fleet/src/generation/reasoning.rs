//! Counts reasoning tokens one by one, since a fast worker sends reasoning and answer in one message.

use drover_chat::{Parsed, Parser};

#[derive(Default)]
pub(super) struct ReasoningCount {
    pub tokens: u32,
    /// Tokens whose text is held back, such as a marker's or half a character's. They count with what follows.
    pending: u32,
}

impl ReasoningCount {
    /// `ends` says where each token's part of `text` ends.
    pub fn parse(&mut self, parser: &mut Parser, text: &str, ends: &[u32]) -> Vec<Parsed> {
        let (mut parsed, mut start) = (Vec::new(), 0);
        for &end in ends {
            let Some(piece) = text.get(start..end as usize) else { break };
            start += piece.len();
            self.pending += 1;
            parser.push(piece).into_iter().for_each(|part| self.add(&mut parsed, part));
        }
        parser.push(&text[start..]).into_iter().for_each(|part| self.add(&mut parsed, part));
        parsed
    }

    /// Joins neighbours again, so that a slow client still gets few events.
    fn add(&mut self, parsed: &mut Vec<Parsed>, part: Parsed) {
        let pending = std::mem::take(&mut self.pending);
        if matches!(part, Parsed::Reasoning(_)) {
            self.tokens += pending;
        }
        match (parsed.last_mut(), part) {
            (Some(Parsed::Text(text)), Parsed::Text(more))
            | (Some(Parsed::Reasoning(text)), Parsed::Reasoning(more))
            | (Some(Parsed::Arguments { text, .. }), Parsed::Arguments { text: more, .. }) => *text += &more,
            (_, part) => parsed.push(part),
        }
    }
}
