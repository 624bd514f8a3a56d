//! The tokenizer of a `tokenizer.json`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use drover_runtime::{EngineError, Piece, PieceKind, Token, Tokenizer};
use drover_shared::Problem;
use drover_shared::folder::{Chat, GenerationConfig, TOKENIZER};
use tokenizers::DecoderWrapper;

use crate::error::Result;

/// Configs often leave these out, although no model means to write past one.
const TURN_ENDS: [&str; 8] = [
    "<|im_end|>",
    "<end_of_turn>",
    "<turn|>",
    "<end_of_utterance>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|endoftext|>",
    "<|end_of_text|>",
];

pub struct FolderTokenizer {
    inner: tokenizers::Tokenizer,
    added: HashMap<Token, Piece>,
    /// Whether pieces spell bytes as GPT-2 does, and not as SentencePiece does.
    byte_level: bool,
    size: usize,
    start: Option<Token>,
    ends: BTreeSet<Token>,
}

impl FolderTokenizer {
    /// The last of `folders` with a tokenizer wins. The model has embeddings for `vocabulary` ids.
    pub fn open(
        folders: &[&Path],
        chat: &Chat,
        generation: &GenerationConfig,
        vocabulary: usize,
    ) -> Result<Self> {
        let path = folders.iter().map(|folder| folder.join(TOKENIZER)).rfind(|path| path.is_file());
        let path = path.unwrap_or_else(|| TOKENIZER.into());
        let damaged = |error: tokenizers::Error| Problem::BadConfig(error.to_string()).at(&path);
        let mut inner = tokenizers::Tokenizer::from_file(&path).map_err(damaged)?;
        // Files saved after training keep these, and would cut or pad a prompt in silence.
        inner.with_padding(None).with_truncation(None).map_err(damaged)?;

        let added = inner.get_added_tokens_decoder().into_iter().map(|(id, token)| {
            let kind = if token.special { PieceKind::Control } else { PieceKind::Added };
            (id, Piece { bytes: token.content.into_bytes(), kind })
        });
        let added: HashMap<Token, Piece> = added.collect();
        let highest = inner.get_vocab(true).into_values().max();
        let size = highest.map_or(0, |id| id as usize + 1).min(vocabulary);

        let is_control = |id: &Token| added.get(id).is_some_and(|piece| piece.kind == PieceKind::Control);
        let mut ends = generation.end_tokens.clone();
        ends.extend(chat.special_tokens.get("eos_token").and_then(|spelling| inner.token_to_id(spelling)));
        ends.extend(TURN_ENDS.iter().filter_map(|spelling| inner.token_to_id(spelling)).filter(is_control));
        ends.retain(|&id| (id as usize) < size);

        let probe = inner.encode_fast("a", true).map_err(damaged)?;
        let is_prefixed = probe.get_special_tokens_mask().first() == Some(&1);
        let start = probe.get_ids().first().copied().filter(|&id| is_prefixed && (id as usize) < size);
        let byte_level = inner.get_decoder().is_some_and(is_byte_level);
        Ok(Self { inner, added, byte_level, size, start, ends })
    }
}

impl Tokenizer for FolderTokenizer {
    fn encode(&self, text: &str) -> std::result::Result<Vec<Token>, EngineError> {
        let encoding = self.inner.encode_fast(text, false);
        let encoding = encoding.map_err(|error| EngineError::Invalid(format!("cannot tokenize: {error}")))?;
        match encoding.get_ids().iter().find(|&&id| id as usize >= self.size) {
            Some(&id) => Err(EngineError::Invalid(format!(
                "the model has no embedding for the token {:?}; remove it from the prompt",
                self.inner.id_to_token(id).unwrap_or_default()
            ))),
            None => Ok(encoding.get_ids().to_vec()),
        }
    }

    fn size(&self) -> usize {
        self.size
    }

    fn piece(&self, token: Token) -> Piece {
        if let Some(piece) = self.added.get(&token) {
            return piece.clone();
        }
        let Some(spelling) = self.inner.id_to_token(token) else {
            return Piece { bytes: Vec::new(), kind: PieceKind::Control };
        };
        let bytes = if self.byte_level {
            spelling.chars().map(byte_of).collect()
        } else {
            let escaped = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            let byte = escaped.and_then(|digits| u8::from_str_radix(digits, 16).ok());
            Some(byte.map_or_else(|| spelling.replace('▁', " ").into_bytes(), |byte| vec![byte]))
        };
        Piece { bytes: bytes.unwrap_or_else(|| spelling.into_bytes()), kind: PieceKind::Text }
    }

    fn start_token(&self) -> Option<Token> {
        self.start
    }

    fn end_tokens(&self) -> Vec<Token> {
        self.ends.iter().copied().collect()
    }
}

fn is_byte_level(decoder: &DecoderWrapper) -> bool {
    match decoder {
        DecoderWrapper::ByteLevel(_) => true,
        DecoderWrapper::Sequence(sequence) => sequence.get_decoders().iter().any(is_byte_level),
        _ => false,
    }
}

/// Printable Latin-1 stands for itself, and the other 68 bytes follow in order from U+0100.
fn byte_of(letter: char) -> Option<u8> {
    let byte = match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}
