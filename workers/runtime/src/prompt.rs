//! Tokenizes a prompt, reading its literals as plain text.
//!
//! No tokenizer can be told to ignore one occurrence of a reserved token. Encoding the text in parts would change
//! the rest, since SentencePiece starts each part with a space. So a control character, the wedge, goes inside each
//! literal, the text is encoded whole, and the wedges' tokens are taken out again.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use drover_proto::worker::Prompt;

use crate::engine::{EngineError, Token, Tokenizer};
use crate::pieces::encode_in_pieces;
use crate::vocabulary::Vocabulary;

/// Finding the best place for a wedge is quadratic, so it is tried only this far into a literal.
const MAX_WEDGE_OFFSET: usize = 64;

pub struct Encoder {
    tokenizer: Arc<dyn Tokenizer>,
    vocabulary: Arc<Vocabulary>,
    byte_tokens: HashMap<u8, Token>,
    /// A character that is always a token by itself. A vocabulary without byte tokens may have none.
    wedge: Option<(char, Token)>,
}

/// Bytes of the text, perhaps none, and the tokens that take their place. No other token spans it.
type Cut = (Range<usize>, Vec<Token>);

/// How one spelling is kept from being read as its token.
enum Disguise {
    Needless,
    WedgeAt(usize),
    /// For a spelling that cannot be split: a wedge stands in for it, and becomes these byte tokens.
    Bytes(Vec<Token>),
}

impl Encoder {
    pub fn new(tokenizer: Arc<dyn Tokenizer>, vocabulary: Arc<Vocabulary>) -> Self {
        let mut byte_tokens = HashMap::new();
        let mut merges = [false; 256];
        for (token, piece) in vocabulary.pieces() {
            match piece {
                [byte] if !vocabulary.is_reserved(token) => drop(byte_tokens.insert(*byte, token)),
                _ => piece.iter().for_each(|&byte| merges[byte as usize] = true),
            }
        }
        // Control characters that no tokenizer takes for whitespace.
        let wedge = (1..=8).chain(14..=27).filter(|&byte| !merges[byte as usize]).find_map(|byte: u8| {
            let ids = tokenizer.encode(&format!("a{}b", byte as char)).ok()?;
            Some((byte as char, ids.into_iter().find(|&id| vocabulary.piece(id) == [byte])?))
        });
        Self { tokenizer, vocabulary, byte_tokens, wedge }
    }

    /// Each of `images` is the offset of the text that it comes before, and its tokens.
    pub fn encode(
        &self,
        prompt: &Prompt,
        images: Vec<(usize, Vec<Token>)>,
    ) -> Result<Vec<Token>, EngineError> {
        let mut cuts = self.literals(prompt)?;
        cuts.extend(images.into_iter().map(|(offset, tokens)| (offset..offset, tokens)));
        cuts.sort_by_key(|(range, _)| (range.start, range.end));
        let misplaced = || EngineError::Invalid("an image is not within the prompt".into());
        let (mut parts, mut done) = (Vec::new(), 0);
        for (range, insert) in cuts {
            parts.push((prompt.text.get(done..range.start).ok_or_else(misplaced)?, insert));
            done = range.end;
        }
        let mut ids = if parts.is_empty() {
            self.text(&prompt.text)?
        } else {
            self.join(&parts, &prompt.text[done..])?
        };
        if let Some(start) = self.tokenizer.start_token()
            && prompt.add_start
            && ids.first() != Some(&start)
        {
            ids.insert(0, start);
        }
        Ok(ids)
    }

    /// The tokenizer's own ids.
    pub fn text(&self, text: &str) -> Result<Vec<Token>, EngineError> {
        encode_in_pieces(text, |piece| self.tokenizer.encode(piece))
    }

    fn literals(&self, prompt: &Prompt) -> Result<Vec<Cut>, EngineError> {
        let text = prompt.text.as_str();
        let mut disguises = HashMap::new();
        let (mut cuts, mut previous_end) = (Vec::new(), 0);
        for range in &prompt.literals {
            let (start, end) = (range.start as usize, range.end as usize);
            let literal = text.get(start..end).filter(|_| start >= previous_end).ok_or_else(|| {
                EngineError::Invalid(format!(
                    "the literal {start}..{end} is out of order or not within the prompt"
                ))
            })?;
            previous_end = end;
            let disguise = match disguises.entry(literal) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.disguise(literal)?),
            };
            match disguise {
                Disguise::Needless => {}
                Disguise::WedgeAt(offset) => cuts.push((start + *offset..start + *offset, Vec::new())),
                Disguise::Bytes(tokens) => cuts.push((start..end, tokens.clone())),
            }
        }
        Ok(cuts)
    }

    /// Splits where that gives the fewest tokens, which is where plain text would have had a boundary anyway.
    fn disguise(&self, literal: &str) -> Result<Disguise, EngineError> {
        let is_plain = |ids: &[Token]| !ids.iter().any(|&id| self.vocabulary.is_reserved(id));
        if is_plain(&self.text(literal)?) {
            return Ok(Disguise::Needless);
        }
        let mut splits = Vec::new();
        for (offset, _) in literal.char_indices().skip(1).take(MAX_WEDGE_OFFSET) {
            let (head, tail) = literal.split_at(offset);
            let ids = self.join(&[(head, Vec::new())], tail)?;
            if is_plain(&ids) {
                splits.push((ids.len(), offset));
            }
        }
        if let Some((_, offset)) = splits.into_iter().min() {
            return Ok(Disguise::WedgeAt(offset));
        }
        let bytes: Option<_> = literal.bytes().map(|byte| self.byte_tokens.get(&byte).copied()).collect();
        bytes.map(Disguise::Bytes).ok_or_else(|| {
            EngineError::Invalid(format!(
                "this model's tokenizer cannot read {literal:?} as plain text; remove it"
            ))
        })
    }

    /// Encodes the parts and then `last`. No token spans two of them, and each part's own tokens follow it.
    fn join(&self, parts: &[(&str, Vec<Token>)], last: &str) -> Result<Vec<Token>, EngineError> {
        let mut ids = Vec::new();
        let Some((wedge, wedge_token)) = self.wedge else {
            for (part, insert) in parts {
                ids.extend(self.text(part)?);
                ids.extend(insert);
            }
            ids.extend(self.text(last)?);
            return Ok(ids);
        };
        let mut text = String::new();
        // What each wedge character becomes. Those that the text had already stay.
        let mut meanings = Vec::new();
        for (part, insert) in parts {
            meanings.extend(part.matches(wedge).map(|_| None));
            meanings.push(Some(insert));
            text.push_str(part);
            text.push(wedge);
        }
        text.push_str(last);
        let mut meanings = meanings.into_iter();
        for id in self.text(&text)? {
            match (id == wedge_token).then(|| meanings.next()).flatten().flatten() {
                Some(insert) => ids.extend(insert),
                None => ids.push(id),
            }
        }
        Ok(ids)
    }
}
