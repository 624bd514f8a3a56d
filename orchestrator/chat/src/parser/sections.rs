//! Splits a turn into its think block and its answer.

use super::Start;
use crate::format::Think;
use crate::reading::{Cursor, Stop};

/// A think block counts only at the start of the turn. Later, its tags are being talked about.
pub struct Sections {
    cursor: Cursor,
    state: State,
    openers: Vec<&'static str>,
    closers: Vec<&'static str>,
    after_backtick: bool,
}

pub enum Piece {
    Thought(String),
    ThoughtEnd,
    Answer(String),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A think block may open here. If the prompt opened one, the model may repeat the tag.
    Threshold {
        open: bool,
    },
    Thought,
    Answer,
}

impl Sections {
    pub fn new(own: Think, start: Start) -> Self {
        // Fine-tunes bring `<think>` to every family.
        let pairs = [own, Think::TAGS];
        let state = match start {
            Start::InAnswer => State::Answer,
            start => State::Threshold { open: start == Start::InReasoning },
        };
        Self {
            cursor: Cursor::default(),
            state,
            openers: pairs.iter().filter(|pair| pair.is_block).map(|pair| pair.open).collect(),
            closers: pairs.iter().filter(|pair| pair.is_block).map(|pair| pair.close).collect(),
            after_backtick: false,
        }
    }

    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        if self.state == State::Answer {
            return vec![Piece::Answer(text.into())];
        }
        self.cursor.push(text);
        self.drain()
    }

    pub fn finish(&mut self, cut_off: bool) -> Vec<Piece> {
        if !cut_off {
            self.cursor.end();
        }
        let mut pieces = self.drain();
        let rest = self.take_rest();
        match self.state {
            State::Thought | State::Threshold { open: true } => pieces.push(Piece::Thought(rest)),
            State::Answer | State::Threshold { open: false } => pieces.push(Piece::Answer(rest)),
        }
        pieces
    }

    pub fn work(&self) -> usize {
        self.cursor.work()
    }

    fn drain(&mut self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        loop {
            let next = match self.state {
                State::Threshold { open } => self.threshold(open, &mut pieces),
                State::Thought => self.thought(&mut pieces),
                State::Answer => {
                    pieces.push(Piece::Answer(self.take_rest()));
                    return pieces;
                }
            };
            let Ok(next) = next else {
                self.cursor.rewind();
                return pieces;
            };
            self.state = next;
            self.cursor.commit();
        }
    }

    fn threshold(&mut self, open: bool, pieces: &mut Vec<Piece>) -> Result<State, Stop> {
        self.cursor.space()?;
        if self.cursor.eat_any(&self.openers)?.is_some() || open {
            return Ok(State::Thought);
        }
        if self.cursor.eat_any(&self.closers)?.is_some() {
            pieces.push(Piece::ThoughtEnd);
            return Ok(State::Threshold { open: false });
        }
        self.cursor.rewind();
        Ok(State::Answer)
    }

    fn thought(&mut self, pieces: &mut Vec<Piece>) -> Result<State, Stop> {
        let from = self.cursor.at;
        let found = self.cursor.advance_to(&self.closers);
        let text = self.cursor.slice(from..self.cursor.at);
        if !text.is_empty() {
            self.after_backtick = text.ends_with('`');
            pieces.push(Piece::Thought(text.into()));
        }
        self.cursor.commit();
        let closer = found?.ok_or(Stop::More)?;
        self.cursor.at += closer.len();
        if self.after_backtick && self.cursor.sees("`")? && !self.cursor.sees("``")? {
            pieces.push(Piece::Thought(closer.into()));
            return Ok(State::Thought);
        }
        pieces.push(Piece::ThoughtEnd);
        Ok(State::Threshold { open: false })
    }

    fn take_rest(&mut self) -> String {
        let rest = self.cursor.slice(self.cursor.at..self.cursor.len()).into();
        self.cursor.clear();
        rest
    }
}
