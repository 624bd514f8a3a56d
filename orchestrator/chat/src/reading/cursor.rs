//! Reading text that is still arriving.

use std::cell::Cell;
use std::ops::Range;

const LONGEST_NAME: usize = 256;

/// A position in the output so far.
///
/// Readers work in short steps. A step that runs out of text fails with [`Stop::More`] and is replayed from
/// the last commit when more arrives. Each long scan remembers how far it got, so replays stay linear.
#[derive(Default)]
pub struct Cursor {
    text: String,
    pub at: usize,
    committed: usize,
    /// The model ended its turn. Never set for a turn that was cut off, so nothing there gets completed.
    ended: bool,
    /// How far each scan since the last commit has got, in the order that the step makes them.
    scans: Vec<usize>,
    next_scan: usize,
    work: Cell<usize>,
}

/// Why a step did not finish.
#[derive(Debug)]
pub enum Stop {
    More,
    NotACall,
    Broken(String),
}

impl Stop {
    pub fn broken(problem: impl Into<String>) -> Self {
        Self::Broken(problem.into())
    }
}

impl Cursor {
    pub fn over(text: &str) -> Self {
        Self { text: text.into(), ended: true, ..Self::default() }
    }

    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn commit(&mut self) {
        self.committed = self.at;
        self.scans.clear();
        self.next_scan = 0;
    }

    pub fn rewind(&mut self) {
        self.at = self.committed;
        self.next_scan = 0;
    }

    /// Forgets the text, and keeps the count of work.
    pub fn clear(&mut self) {
        *self = Self { work: self.work.clone(), ..Self::default() };
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn slice(&self, range: Range<usize>) -> &str {
        self.count(range.len());
        self.text.get(range).unwrap_or_default()
    }

    pub fn has_at(&self, at: usize, marker: &str) -> bool {
        self.text.get(at..).is_some_and(|rest| rest.starts_with(marker))
    }

    /// The next character, or none at the end of the turn.
    pub fn peek(&self) -> Result<Option<char>, Stop> {
        match self.rest().chars().next() {
            None if !self.ended => Err(Stop::More),
            next => Ok(next),
        }
    }

    pub fn at_end(&self) -> Result<bool, Stop> {
        Ok(self.peek()?.is_none())
    }

    pub fn sees(&self, marker: &str) -> Result<bool, Stop> {
        let rest = self.rest();
        if !self.ended && rest.len() < marker.len() && marker.starts_with(rest) {
            return Err(Stop::More);
        }
        Ok(rest.starts_with(marker))
    }

    pub fn sees_any<'m>(&self, markers: &[&'m str]) -> Result<Option<&'m str>, Stop> {
        for marker in markers {
            if self.sees(marker)? {
                return Ok(Some(marker));
            }
        }
        Ok(None)
    }

    pub fn eat(&mut self, marker: &str) -> Result<bool, Stop> {
        Ok(self.eat_any(&[marker])?.is_some())
    }

    pub fn eat_any<'m>(&mut self, markers: &[&'m str]) -> Result<Option<&'m str>, Stop> {
        let found = self.sees_any(markers)?;
        self.at += found.map_or(0, str::len);
        Ok(found)
    }

    pub fn space(&mut self) -> Result<Range<usize>, Stop> {
        self.run(char::is_whitespace)
    }

    /// A tool's or an argument's name. Empty if there is none here.
    pub fn name(&mut self) -> Result<String, Stop> {
        let name = self.run(|c| c.is_alphanumeric() || "_-./$@".contains(c))?;
        Ok(if name.len() > LONGEST_NAME { String::new() } else { self.slice(name).into() })
    }

    /// Passes the characters that `wanted` accepts.
    pub fn run(&mut self, wanted: impl Fn(char) -> bool) -> Result<Range<usize>, Stop> {
        let start = self.at;
        self.resume(|cursor| {
            while let Some(next) = cursor.peek()?.filter(|&next| wanted(next)) {
                cursor.at += next.len_utf8();
            }
            Ok(start..cursor.at)
        })
    }

    /// Moves to the first of `markers`, or to the end of the turn.
    pub fn until<'m>(&mut self, markers: &[&'m str]) -> Result<Option<&'m str>, Stop> {
        self.resume(|cursor| cursor.advance_to(markers))
    }

    /// Like [`Self::until`], for a caller that takes the text passed so far even after [`Stop::More`].
    pub fn advance_to<'m>(&mut self, markers: &[&'m str]) -> Result<Option<&'m str>, Stop> {
        while let Some(next) = self.peek()? {
            if markers.iter().any(|marker| marker.starts_with(next))
                && let Some(marker) = self.sees_any(markers)?
            {
                return Ok(Some(marker));
            }
            self.at += next.len_utf8();
        }
        Ok(None)
    }

    /// Moves to the first `quote` that no backslash escapes. False if the turn ends first.
    pub fn until_unescaped(&mut self, quote: &str) -> Result<bool, Stop> {
        self.resume(|cursor| {
            while cursor.advance_to(&[quote, "\\"])? == Some("\\") {
                match cursor.rest().chars().nth(1) {
                    None if !cursor.ended => return Err(Stop::More),
                    escaped => cursor.at += 1 + escaped.map_or(0, char::len_utf8),
                }
            }
            Ok(!cursor.at_end()?)
        })
    }

    pub fn work(&self) -> usize {
        self.work.get()
    }

    /// Runs a scan from where its last replay left off.
    fn resume<T>(&mut self, scan: impl FnOnce(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        let index = self.next_scan;
        self.next_scan += 1;
        self.at = self.scans.get(index).copied().unwrap_or(self.at);
        let result = scan(self);
        match self.scans.get_mut(index) {
            Some(reached) => *reached = self.at,
            None => self.scans.push(self.at),
        }
        result
    }

    fn rest(&self) -> &str {
        self.count(1);
        self.text.get(self.at..).unwrap_or_default()
    }

    fn count(&self, bytes: usize) {
        self.work.set(self.work.get().saturating_add(bytes));
    }
}
