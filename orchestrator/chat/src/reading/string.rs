//! String literals and their escapes.

use std::str::Chars;

use super::{Cursor, Draft, Stop, Syntax};

/// Gemma's string delimiter. Nothing is escaped between two of them.
pub const GEMMA_QUOTE: &str = "<|\"|>";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escapes {
    Json,
    Python,
    None,
    /// None, and no quotes either: only the schema makes it a string.
    Bare,
}

/// Reads the string that starts here, if one does. A string is never completed: its end cannot be guessed.
pub fn read(cursor: &mut Cursor, draft: &mut Draft, syntax: Syntax) -> Result<Option<String>, Stop> {
    let raw = syntax == Syntax::Python && cursor.sees_any(&["r\"", "r'"])?.is_some();
    cursor.at += usize::from(raw);
    let Some(quote) = cursor.eat_any(&[GEMMA_QUOTE, "\"\"\"", "'''", "\"", "'"])? else { return Ok(None) };
    let start = cursor.at;
    let python = syntax == Syntax::Python || quote != "\"";
    let closed = match quote {
        GEMMA_QUOTE => cursor.until(&[quote]).map(|found| found.is_some()),
        _ => cursor.until_unescaped(quote),
    };
    let escaped = if python { Escapes::Python } else { Escapes::Json };
    let escapes = if raw || quote == GEMMA_QUOTE { Escapes::None } else { escaped };
    draft.partial = closed.is_err().then_some((start..cursor.at, escapes));
    if !closed? {
        return Err(Stop::broken("the call ends inside a string"));
    }
    let body = start..cursor.at;
    cursor.at += quote.len();
    let body = cursor.slice(body);
    if syntax == Syntax::Json && quote != "\"" {
        draft.repair("a string is not in double quotes");
    }
    if escapes == Escapes::None {
        return Ok(Some(body.into()));
    }
    if !python && body.contains(|c| c < ' ') {
        draft.repair("a string holds a raw line break or tab");
    }
    Ok(Some(unescape(body, python, draft)))
}

/// Decodes as much of an unfinished string as later text cannot change. Also gives the bytes that this took.
pub fn unescape_start(body: &str, escapes: Escapes) -> (String, usize) {
    /// A surrogate pair.
    const LONGEST_ESCAPE: usize = 12;
    if matches!(escapes, Escapes::None | Escapes::Bare) {
        // A last line break may belong to the closing tag.
        let text = body.strip_suffix('\n').unwrap_or(body);
        let text = text.strip_suffix('\r').unwrap_or(text);
        return (text.into(), text.len());
    }
    let (bytes, mut end) = (body.as_bytes(), 0);
    while let Some(rest @ [_, ..]) = bytes.get(end..) {
        end += match rest {
            [b'\\', b'n' | b't' | b'"' | b'\\', ..] => 2,
            [b'\\', ..] if rest.len() < LONGEST_ESCAPE => break,
            [b'\\', b'u', b'd' | b'D', b'8'..=b'9' | b'a'..=b'b' | b'A'..=b'B', _, _, b'\\', b'u', ..] => 8,
            _ => 1,
        };
    }
    let text = body.get(..end).unwrap_or_default();
    (unescape(text, escapes == Escapes::Python, &mut Draft::default()), text.len())
}

fn unescape(body: &str, python: bool, draft: &mut Draft) -> String {
    let mut text = String::with_capacity(body.len());
    let mut rest = body;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        text.push_str(plain);
        let mut chars = escaped.chars();
        let decoded = match chars.next() {
            Some('\n') if python => {
                rest = chars.as_str();
                continue;
            }
            Some('\'') if !python => {
                draft.repair("a string has an invalid escape");
                Some('\'')
            }
            Some('/') if !python => Some('/'),
            Some(letter) => common_escape(letter, &mut chars)
                .or_else(|| if python { python_escape(letter, &mut chars) } else { None }),
            None => None,
        };
        // An unknown escape, such as a regular expression's `\d`, keeps its backslash.
        if decoded.is_none() && !python {
            draft.repair("a string has an invalid escape");
        }
        text.push(decoded.unwrap_or('\\'));
        rest = if decoded.is_some() { chars.as_str() } else { escaped };
    }
    text + rest
}

fn common_escape(letter: char, chars: &mut Chars) -> Option<char> {
    Some(match letter {
        '"' | '\'' | '\\' => letter,
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'b' => '\x08',
        'f' => '\x0c',
        'u' => {
            let unit = hex(chars, 4)?;
            char::from_u32(unit)
                .or_else(|| surrogate_pair(unit, chars))
                .unwrap_or(char::REPLACEMENT_CHARACTER)
        }
        _ => return None,
    })
}

fn python_escape(letter: char, chars: &mut Chars) -> Option<char> {
    match letter {
        'a' => Some('\x07'),
        'v' => Some('\x0b'),
        'x' => char::from_u32(hex(chars, 2)?),
        'U' => char::from_u32(hex(chars, 8)?),
        _ => {
            let mut code = letter.to_digit(8)?;
            for _ in 0..2 {
                let Some(digit) = chars.clone().next().and_then(|next| next.to_digit(8)) else { break };
                code = code * 8 + digit;
                chars.next();
            }
            char::from_u32(code)
        }
    }
}

fn surrogate_pair(high: u32, chars: &mut Chars) -> Option<char> {
    let mut ahead = chars.as_str().strip_prefix("\\u")?.chars();
    let units = [u16::try_from(high).ok()?, u16::try_from(hex(&mut ahead, 4)?).ok()?];
    let pair = char::decode_utf16(units).next()?.ok()?;
    *chars = ahead;
    Some(pair)
}

fn hex(chars: &mut Chars, digits: usize) -> Option<u32> {
    (0..digits).try_fold(0, |code, _| Some(code << 4 | chars.next()?.to_digit(16)?))
}
