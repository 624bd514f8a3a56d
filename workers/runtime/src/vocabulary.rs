//! A tokenizer's pieces in one table, and which of them are reserved.

use crate::engine::{PieceKind, Token, Tokenizer};

/// Gemma's tokenizer adds these as tokens, but they are ordinary text to its templates.
const HTML_TAGS: &str = "a b bbox blockquote body br caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img \
                         li ol p s span strong sub sup table tbody td tfoot th thead tr u ul";

pub struct Vocabulary {
    bytes: Vec<u8>,
    /// Where each piece starts in `bytes`, and then where the last one ends.
    starts: Vec<u32>,
    reserved: Vec<bool>,
    ends: Vec<Token>,
}

impl Vocabulary {
    pub fn new(tokenizer: &dyn Tokenizer) -> Self {
        let size = tokenizer.size();
        let mut ends = tokenizer.end_tokens();
        ends.retain(|&token| (token as usize) < size);
        let mut this = Self { bytes: Vec::new(), starts: vec![0], reserved: Vec::with_capacity(size), ends };
        for token in 0..size as Token {
            let piece = tokenizer.piece(token);
            this.reserved.push(match piece.kind {
                PieceKind::Text => false,
                PieceKind::Control => true,
                PieceKind::Added => this.is_end(token) || str::from_utf8(&piece.bytes).is_ok_and(is_markup),
            });
            this.bytes.extend(piece.bytes);
            this.starts.push(this.bytes.len() as u32);
        }
        this
    }

    pub fn size(&self) -> usize {
        self.reserved.len()
    }

    /// Empty for an id outside the vocabulary.
    pub fn piece(&self, token: Token) -> &[u8] {
        match self.starts.get(token as usize..token as usize + 2) {
            Some(&[start, end]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = (Token, &[u8])> {
        (0..self.size() as Token).map(|token| (token, self.piece(token)))
    }

    pub fn is_reserved(&self, token: Token) -> bool {
        self.reserved.get(token as usize) == Some(&true)
    }

    pub fn is_end(&self, token: Token) -> bool {
        self.ends.contains(&token)
    }

    pub fn ends(&self) -> &[Token] {
        &self.ends
    }
}

/// Whether an added token is something that a template or parser gives meaning to.
fn is_markup(text: &str) -> bool {
    let brackets = [('<', '>'), ('[', ']'), ('◁', '▷'), ('｜', '｜')];
    let inside = brackets.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    inside.is_some_and(|inside| {
        let name = inside.trim_start_matches('/');
        !name.trim().is_empty() && !HTML_TAGS.split(' ').any(|tag| tag == name)
    })
}

#[cfg(test)]
mod tests {
    use super::is_markup;

    #[test]
    fn markup_is_told_from_added_words_and_whitespace() {
        for text in
            ["<think>", "</tool_call>", "[TOOL_CALLS]", "<|\"|>", "<｜tool▁sep｜>", "◁think▷", "<|channel>"]
        {
            assert!(is_markup(text), "{text}");
        }
        for text in ["\n\n", "    ", "Drover", "<table>", "</div>", "[]", "<>", "</>", "<", "｜"] {
            assert!(!is_markup(text), "{text}");
        }
    }
}
