//! Ids 0 to 255 are the bytes. The script's pieces and reserved tokens follow, and the longest match wins.

use drover_runtime::{EngineError, Piece, PieceKind, Token, Tokenizer, is_image};

use crate::script::Script;

pub struct Greedy {
    pub pieces: Vec<Piece>,
    /// The tokens that start with each byte, longest first.
    by_first_byte: Vec<Vec<Token>>,
    pub ends: Vec<Token>,
    start: Option<Token>,
}

impl Greedy {
    pub fn new(script: &Script) -> Self {
        let text = (0..=255).map(|byte| vec![byte]).chain(script.pieces.iter().map(|piece| piece.0.clone()));
        let mut pieces: Vec<_> = text.map(|bytes| Piece { bytes, kind: PieceKind::Text }).collect();
        let mut reserve = |text: &String| {
            let is_added =
                text.starts_with('<') && text.ends_with('>') && text.len() > 4 && !text.contains('|');
            let kind = if is_added { PieceKind::Added } else { PieceKind::Control };
            let piece = Piece { bytes: text.clone().into_bytes(), kind };
            pieces.iter().position(|known| *known == piece).unwrap_or_else(|| {
                pieces.push(piece);
                pieces.len() - 1
            }) as Token
        };
        let ends = script.end_tokens.iter().map(&mut reserve).collect();
        let start = script.start_token.as_ref().map(&mut reserve);
        for text in &script.reserved {
            reserve(text);
        }
        let mut by_first_byte = vec![Vec::new(); 256];
        for (token, piece) in pieces.iter().enumerate().rev() {
            if let Some(&first) = piece.bytes.first() {
                by_first_byte[first as usize].push(token as Token);
            }
        }
        for tokens in &mut by_first_byte {
            tokens.sort_by_key(|&token| std::cmp::Reverse(pieces[token as usize].bytes.len()));
        }
        Self { pieces, by_first_byte, ends, start }
    }

    /// The longest token that `bytes` starts with.
    pub fn first_token(&self, bytes: &[u8]) -> Option<Token> {
        let candidates = &self.by_first_byte[*bytes.first()? as usize];
        candidates.iter().copied().find(|&token| bytes.starts_with(self.bytes(token)))
    }

    pub fn bytes(&self, token: Token) -> &[u8] {
        if is_image(token) { b"#" } else { &self.pieces[token as usize].bytes }
    }
}

impl Tokenizer for Greedy {
    fn encode(&self, text: &str) -> Result<Vec<Token>, EngineError> {
        let (mut rest, mut tokens) = (text.as_bytes(), Vec::new());
        while let Some(token) = self.first_token(rest) {
            tokens.push(token);
            rest = &rest[self.bytes(token).len()..];
        }
        Ok(tokens)
    }

    fn size(&self) -> usize {
        self.pieces.len()
    }

    fn piece(&self, token: Token) -> Piece {
        self.pieces[token as usize].clone()
    }

    fn start_token(&self) -> Option<Token> {
        self.start
    }

    fn end_tokens(&self) -> Vec<Token> {
        self.ends.clone()
    }
}
