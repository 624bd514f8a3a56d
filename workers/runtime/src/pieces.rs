//! Tokenizes a long text piece by piece. Tokenizers take up to 250 bytes of memory for each byte that they are given.
//!
//! A piece is encoded behind the end of the one before it, whose tokens are then dropped. So SentencePiece adds no
//! space at its start, and the ids are those of the whole text.

use crate::engine::{EngineError, Token};

const PIECE_BYTES: usize = 32 << 10;
/// Text further than this from a boundary is taken to have no say in it.
const MARGIN_BYTES: usize = 256;
/// How far to look for a word's end, and how many of those and of other places to try.
const SEARCH_BYTES: usize = 4 << 10;
const TRIES: usize = 16;

type Encoded = Result<Vec<Token>, EngineError>;

pub fn encode_in_pieces(text: &str, encode: impl Fn(&str) -> Encoded) -> Encoded {
    let (mut ids, mut start) = (Vec::new(), 0);
    while text.len() - start > PIECE_BYTES + 2 * SEARCH_BYTES {
        let end = boundary(text, text.floor_char_boundary(start + PIECE_BYTES), &encode)?;
        ids.extend(piece(text, start, end, &encode)?);
        start = end;
    }
    ids.extend(if start == 0 { encode(text)? } else { piece(text, start, text.len(), &encode)? });
    Ok(ids)
}

/// A place from `from` on that no token spans.
fn boundary(text: &str, from: usize, encode: &impl Fn(&str) -> Encoded) -> Result<usize, EngineError> {
    let ahead = &text[from..text.floor_char_boundary(from + SEARCH_BYTES)];
    let word_ends = ahead.match_indices(char::is_whitespace).map(|(at, _)| at);
    let word_ends = word_ends.filter(|&at| ahead[..at].ends_with(char::is_alphanumeric));
    for at in word_ends.take(TRIES).chain(ahead.char_indices().map(|(at, _)| at).take(TRIES)) {
        let end = text.floor_char_boundary(from + at + MARGIN_BYTES);
        if following(text, from + at, end, encode)?.is_some() {
            return Ok(from + at);
        }
    }
    Ok(from)
}

fn piece(text: &str, start: usize, end: usize, encode: &impl Fn(&str) -> Encoded) -> Encoded {
    following(text, start, end, encode)?.map_or_else(|| encode(&text[start..end]), Ok)
}

/// The ids of `start..end` where it stands. `None` if it changes those of the text before it.
fn following(
    text: &str,
    start: usize,
    end: usize,
    encode: &impl Fn(&str) -> Encoded,
) -> Result<Option<Vec<Token>>, EngineError> {
    let margin = text.floor_char_boundary(start.saturating_sub(MARGIN_BYTES));
    let before = if start == 0 { Vec::new() } else { encode(&text[margin..start])? };
    Ok(encode(&text[margin..end])?.strip_prefix(before.as_slice()).map(Vec::from))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Like SentencePiece: a space is put first, and a token is a space with its word, or else one character.
    fn words(text: &str) -> Encoded {
        let mut ids = vec![Token::from(b' ')];
        for next in text.chars() {
            match ids.last_mut() {
                Some(last) if next.is_ascii_alphabetic() && *last % 2 == 0 => {
                    *last = last.wrapping_mul(31).wrapping_add(2 * Token::from(next));
                }
                _ => ids.push(if next == ' ' { 32 } else { 2 * Token::from(next) + 1 }),
            }
        }
        Ok(ids)
    }

    #[test]
    fn pieces_are_short_and_give_the_ids_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in ["abc  \n", "世界。", "abcdefghij, 世"] {
            let letters: Vec<char> = alphabet.chars().collect();
            let text: String = (0..200_000).map(|_| letters[random.usize(..letters.len())]).collect();
            let longest = Cell::new(0);
            let ids = encode_in_pieces(&text, |piece| {
                longest.set(longest.get().max(piece.len()));
                words(piece)
            });
            assert!(ids.unwrap() == words(&text).unwrap(), "{alphabet:?}");
            assert!(longest.get() < 2 * PIECE_BYTES);
        }
    }
}
