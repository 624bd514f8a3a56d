//! The tokenizer inside a GGUF file.

use std::collections::HashSet;

use drover_runtime::{EngineError, Piece, PieceKind, Token, Tokenizer};
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token_type::LlamaTokenAttr;
use llama_cpp_2::vocab::LlamaVocab;

/// llama.cpp takes quadratic time in the number of special tokens, so a long text is encoded in parts of about this size.
const PART_BYTES: usize = 8 << 10;

const MAX_TAG_BYTES: usize = 64;

pub struct GgufTokenizer {
    vocabulary: LlamaVocab<'static>,
    /// Special tokens of the form `<...>`. llama.cpp splits a text before each, so doing that first changes no id.
    tags: HashSet<Vec<u8>>,
}

impl GgufTokenizer {
    pub fn new(vocabulary: LlamaVocab<'static>) -> Self {
        let mut tags = HashSet::new();
        for token in vocabulary.tokens() {
            let attributes = vocabulary.attr(token);
            if !attributes.intersects(LlamaTokenAttr::Control | LlamaTokenAttr::UserDefined) {
                continue;
            }
            let text = vocabulary.text(token).unwrap_or_default().to_bytes();
            // A split could land inside this one.
            if text.iter().skip(1).any(|&byte| byte == b'<') {
                tags.clear();
                break;
            }
            if text.starts_with(b"<") && !attributes.contains(LlamaTokenAttr::LStrip) {
                tags.insert(text.to_vec());
            }
        }
        Self { vocabulary, tags }
    }

    fn starts_with_tag(&self, text: &[u8]) -> bool {
        let end = || text.iter().take(MAX_TAG_BYTES).position(|&byte| byte == b'>');
        text.starts_with(b"<") && end().is_some_and(|end| self.tags.contains(&text[..=end]))
    }
}

impl Tokenizer for GgufTokenizer {
    fn encode(&self, text: &str) -> Result<Vec<Token>, EngineError> {
        // With too little room llama.cpp tokenizes the text twice. The extra is for a leading space.
        let mut tokens = Vec::with_capacity(text.len() + 8);
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let end =
                (PART_BYTES..rest.len()).find(|&at| self.starts_with_tag(&rest[at..])).unwrap_or(rest.len());
            self.vocabulary.tokenize_into(&rest[..end], &mut tokens, false, true);
            rest = &rest[end..];
        }
        Ok(tokens.iter().map(|token| token.0 as Token).collect())
    }

    fn size(&self) -> usize {
        self.vocabulary.n_tokens() as usize
    }

    fn piece(&self, token: Token) -> Piece {
        let token = LlamaToken(token as i32);
        let attributes = self.vocabulary.attr(token);
        let kind = if attributes.intersects(LlamaTokenAttr::Control | LlamaTokenAttr::Unknown) {
            PieceKind::Control
        } else if attributes.contains(LlamaTokenAttr::UserDefined) {
            PieceKind::Added
        } else {
            PieceKind::Text
        };
        Piece { bytes: self.vocabulary.token_to_piece(token, true, None), kind }
    }

    fn start_token(&self) -> Option<Token> {
        Token::try_from(self.vocabulary.bos().0).ok().filter(|_| self.vocabulary.should_add_bos())
    }

    fn end_tokens(&self) -> Vec<Token> {
        self.vocabulary
            .tokens()
            .filter(|&token| self.vocabulary.is_eog(token))
            .map(|token| token.0 as Token)
            .collect()
    }

    fn suppressed_tokens(&self) -> Vec<Token> {
        self.vocabulary.suppress_tokens().iter().map(|token| token.0 as Token).collect()
    }
}
