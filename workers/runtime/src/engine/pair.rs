//! A reranker's input: a query and a document in one sequence.

use super::{EmbedderInput, Token};

/// The tokens around the two.
#[derive(Clone, Debug, Default)]
pub struct PairFrame {
    pub opening: Vec<Token>,
    pub middle: Vec<Token>,
    pub closing: Vec<Token>,
    /// Whitespace before and after each text, which is tokenized with it because a token may span both.
    pub query_margins: [String; 2],
    pub document_margins: [String; 2],
}

impl PairFrame {
    pub(crate) fn tokens(&self) -> usize {
        self.opening.len() + self.middle.len() + self.closing.len()
    }

    /// Cuts the longer text first, as `transformers` does. The frame must fit the context.
    pub(crate) fn join(&self, query: &[Token], document: &[Token], context: usize) -> EmbedderInput {
        let room = context - self.tokens();
        let truncated = query.len() + document.len() > room;
        let query = &query[..query.len().min(room.saturating_sub(document.len()).max(room / 2))];
        let document = &document[..document.len().min(room - query.len())];
        EmbedderInput {
            tokens: [&self.opening, query, &self.middle, document, &self.closing].concat(),
            second_segment: self.opening.len() + query.len() + self.middle.len(),
            truncated,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longer_text_is_cut_first() {
        let frame = PairFrame { opening: vec![0], middle: vec![0], closing: vec![0], ..PairFrame::default() };
        for (given, kept) in [([4, 6], [4, 6]), ([2, 90], [2, 8]), ([90, 3], [7, 3]), ([90, 90], [5, 5])] {
            let input = frame.join(&vec![1; given[0]], &vec![2; given[1]], 13);
            assert_eq!([1, 2].map(|text| input.tokens.iter().filter(|&&it| it == text).count()), kept);
            assert_eq!((input.second_segment, input.truncated), (kept[0] + 2, given != kept));
        }
    }
}
