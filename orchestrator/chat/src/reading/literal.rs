//! Values as models write them: JSON, Python literals, Gemma's notation, and slips between the three.

use serde_json::{Map, Number, Value};

use super::string::{self, GEMMA_QUOTE};
use super::{Cursor, Draft, Stop};

/// Leaves room under the 128 levels that JSON libraries read.
pub const DEEPEST: usize = 100;

/// The notation that is expected. The others are understood too, mostly as repairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Python,
    Gemma,
}

/// Reads one value, a token at a time.
pub struct Literal {
    syntax: Syntax,
    open: Vec<Open>,
    expect: Expect,
    /// The call had its name before this began, so this is not an envelope with a name in it.
    pub is_arguments: bool,
}

enum Open {
    /// With the key that awaits its value.
    Object(Map<String, Value>, String),
    /// With its closing bracket.
    List(Vec<Value>, &'static str),
}

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    /// A key or a list's item; or the closing bracket.
    Member {
        first: bool,
    },
    Colon,
    Value,
    Separator,
}

/// Parses all of `text`, and says whether that took a repair.
pub fn parse(text: &str) -> Option<(Value, bool)> {
    let (mut cursor, mut draft) = (Cursor::over(text), Draft::default());
    Literal::new(Syntax::Json).read(&mut cursor, &mut draft).ok()?;
    cursor.space().ok()?;
    cursor.at_end().ok()?.then(|| (draft.value.take(), draft.is_repaired()))
}

impl Literal {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, open: Vec::new(), expect: Expect::Value, is_arguments: false }
    }

    /// The arguments that are complete, and the key of the one being read if that is not a list or an object.
    pub fn progress<'a>(&'a self, draft: &'a Draft) -> Option<(&'a Map<String, Value>, Option<&'a str>)> {
        let (members, key, inner) = match self.open.as_slice() {
            inner if self.syntax == Syntax::Python => (&draft.arguments, &draft.key, inner),
            [Open::Object(members, key), inner @ ..] if self.is_arguments => (members, key, inner),
            [Open::Object(_, envelope), Open::Object(members, key), inner @ ..]
                if envelope == "arguments" || envelope == "parameters" =>
            {
                (members, key, inner)
            }
            _ => return None,
        };
        Some((members, (inner.is_empty() && self.expect == Expect::Value).then_some(key)))
    }

    /// Leaves the value in the draft.
    pub fn read(&mut self, cursor: &mut Cursor, draft: &mut Draft) -> Result<(), Stop> {
        loop {
            let spaced = !cursor.space()?.is_empty();
            let finished = match self.expect {
                Expect::Member { first } => self.member(cursor, draft, first)?,
                Expect::Colon => self.colon(cursor)?,
                Expect::Value => self.value(cursor, draft)?,
                Expect::Separator => self.separator(cursor, draft, spaced)?,
            };
            cursor.commit();
            let Some(value) = finished else { continue };
            self.expect = Expect::Separator;
            match self.open.as_mut_slice() {
                [] => {
                    draft.value = value;
                    return Ok(());
                }
                [outer @ .., Open::Object(fields, key)] => {
                    // Known early, so that a call which breaks later can still be named.
                    if outer.is_empty() && key == "name" && draft.name.is_none() {
                        draft.set_name(value.as_str().unwrap_or_default());
                    }
                    fields.insert(std::mem::take(key), value);
                }
                [.., Open::List(items, _)] => items.push(value),
            }
        }
    }

    fn member(&mut self, cursor: &mut Cursor, draft: &mut Draft, first: bool) -> Result<Option<Value>, Stop> {
        if cursor.eat(self.closer())? {
            if !first && self.syntax != Syntax::Python {
                draft.repair("a comma comes before a closing bracket");
            }
            return Ok(self.pop());
        }
        let Some(Open::Object(_, key)) = self.open.last_mut() else { return self.value(cursor, draft) };
        *key = match string::read(cursor, draft, self.syntax)? {
            Some(key) => key,
            None => {
                let gemma = self.syntax == Syntax::Gemma;
                let bare = cursor.run(|c| !":=,{}[]<\"'\n".contains(c) && (gemma || !c.is_whitespace()))?;
                if bare.is_empty() {
                    return Err(unexpected(cursor, "a key"));
                }
                if !gemma {
                    draft.repair("a key is not in quotes");
                }
                cursor.slice(bare).trim_end().into()
            }
        };
        self.expect = Expect::Colon;
        Ok(None)
    }

    fn colon(&mut self, cursor: &mut Cursor) -> Result<Option<Value>, Stop> {
        if !(cursor.eat(":")? || self.syntax == Syntax::Gemma && cursor.eat("=")?) {
            return Err(unexpected(cursor, "`:` after a key"));
        }
        self.expect = Expect::Value;
        Ok(None)
    }

    fn value(&mut self, cursor: &mut Cursor, draft: &mut Draft) -> Result<Option<Value>, Stop> {
        let open = match cursor.eat_any(&["{", "[", "("])? {
            Some("{") => Open::Object(Map::new(), String::new()),
            Some("[") => Open::List(Vec::new(), "]"),
            Some(_) => {
                if self.syntax != Syntax::Python {
                    draft.repair("a list is in round brackets");
                }
                Open::List(Vec::new(), ")")
            }
            None => return self.scalar(cursor, draft).map(Some),
        };
        if self.open.len() >= DEEPEST {
            return Err(Stop::broken(format!("the arguments are nested more than {DEEPEST} deep")));
        }
        self.open.push(open);
        self.expect = Expect::Member { first: true };
        Ok(None)
    }

    fn scalar(&self, cursor: &mut Cursor, draft: &mut Draft) -> Result<Value, Stop> {
        if let Some(text) = string::read(cursor, draft, self.syntax)? {
            return Ok(text.into());
        }
        if self.syntax == Syntax::Gemma {
            return gemma_scalar(cursor, draft);
        }
        let word = cursor.run(|c| c.is_alphanumeric() || "+-._".contains(c))?;
        let start = word.start;
        let word = cursor.slice(word);
        if let Some(value) = json_word(word) {
            return Ok(value);
        }
        let Some(value) = python_word(word) else {
            cursor.at = start;
            return Err(unexpected(cursor, "a value"));
        };
        if self.syntax == Syntax::Json {
            draft.repair("a value is written as in Python, not JSON");
        }
        Ok(value)
    }

    fn separator(
        &mut self,
        cursor: &mut Cursor,
        draft: &mut Draft,
        spaced: bool,
    ) -> Result<Option<Value>, Stop> {
        if cursor.eat(self.closer())? {
            return Ok(self.pop());
        }
        if cursor.eat(",")? {
            self.expect = Expect::Member { first: false };
            return Ok(None);
        }
        let in_object = self.closer() == "}";
        match cursor.peek()? {
            Some('"') if in_object && spaced => {
                draft.repair("a comma is missing");
                self.expect = Expect::Member { first: false };
                Ok(None)
            }
            Some(']') if in_object && self.open.iter().all(|open| matches!(open, Open::Object(..))) => {
                draft.repair("a bracket is stray");
                cursor.at += 1;
                Ok(None)
            }
            None | Some('}' | ']' | ')' | '<' | '[' | '`') => {
                draft.repair("a closing bracket is missing");
                draft.unclosed = true;
                Ok(self.pop())
            }
            Some(_) => Err(unexpected(cursor, "`,` or a closing bracket (escape quotes inside strings)")),
        }
    }

    fn closer(&self) -> &'static str {
        match self.open.last() {
            Some(Open::List(_, closer)) => closer,
            _ => "}",
        }
    }

    fn pop(&mut self) -> Option<Value> {
        self.open.pop().map(|open| match open {
            Open::Object(fields, _) => fields.into(),
            Open::List(items, _) => items.into(),
        })
    }
}

/// A number, a keyword, or a string that lacks one or both of its delimiters.
fn gemma_scalar(cursor: &mut Cursor, draft: &mut Draft) -> Result<Value, Stop> {
    let start = cursor.at;
    let first = cursor.run(|c| !",}]<".contains(c))?;
    if first.len() < 64 && !cursor.sees(GEMMA_QUOTE)? {
        let word = cursor.slice(first.clone()).trim_end();
        if let Some(value) = json_word(word).or_else(|| python_word(word)) {
            return Ok(value);
        }
    }
    if first.is_empty() {
        return Err(unexpected(cursor, "a value"));
    }
    draft.repair("a string's delimiter is missing");
    // The next delimiter closes this string, unless it stands where a string would open.
    if cursor.until(&[GEMMA_QUOTE, ":", "}", "]"])? == Some(":")
        && !cursor.slice(start..cursor.at).contains(',')
    {
        cursor.until(&[GEMMA_QUOTE, ",", "}", "]"])?;
    }
    let text = cursor.slice(start..cursor.at).to_owned();
    if !text.trim_end().ends_with([',', '[']) && cursor.eat(GEMMA_QUOTE)? {
        return Ok(text.into());
    }
    let text = text.split([',', '<']).next().unwrap_or_default();
    cursor.at = start + text.len();
    Ok(text.trim_end().into())
}

fn json_word(word: &str) -> Option<Value> {
    serde_json::from_str(word).ok()
}

fn python_word(word: &str) -> Option<Value> {
    match word {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        // Such as `.5` and `5.`. Digits with a leading zero or an underscore are likelier an identifier.
        _ if word.starts_with('.') || word.starts_with("-.") || word.ends_with('.') => {
            Number::from_f64(word.parse().ok()?).map(Value::Number)
        }
        _ => None,
    }
}

fn unexpected(cursor: &Cursor, expected: &str) -> Stop {
    match cursor.peek() {
        Ok(Some(found)) => Stop::broken(format!("expected {expected}, found {found:?}")),
        Ok(None) => Stop::broken(format!("expected {expected}, but the call ends")),
        Err(more) => more,
    }
}
