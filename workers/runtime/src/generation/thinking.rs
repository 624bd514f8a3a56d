//! Enforces a thinking budget, by forcing the closing text. Only the first think block counts, so an answer that
//! later quotes the opening marker is left alone.

use std::collections::VecDeque;

use drover_proto::worker::ThinkingBudget;

use super::marker::Marker;
use crate::engine::Token;

/// A character has at most this many bytes after its first.
const MAX_OVERRUN: usize = 3;

pub struct Thinking {
    /// Each marker is dropped once it has been seen.
    open: Option<Marker>,
    close: Option<Marker>,
    used: usize,
    limit: usize,
    force: VecDeque<Token>,
    forcing: bool,
}

impl Thinking {
    pub fn new(limit: &ThinkingBudget, force: Vec<Token>) -> Self {
        Self {
            open: Marker::new(limit.open.clone()),
            close: Marker::new(limit.close.clone()),
            used: 0,
            limit: limit.tokens as usize,
            force: force.into(),
            forcing: false,
        }
    }

    /// The token that must come next, if any.
    pub fn forced(&self) -> Option<Token> {
        self.force.front().copied().filter(|_| self.forcing)
    }

    pub fn accept(&mut self, piece: &[u8]) {
        if self.forcing {
            self.force.pop_front();
        }
        self.used += usize::from(self.open.is_none());
        for &byte in piece {
            let awaited = if self.open.is_some() { &mut self.open } else { &mut self.close };
            awaited.take_if(|marker| marker.push(byte));
        }
    }

    /// Starts forcing once the budget is spent, but not inside a character. Skips tokens that a grammar forbids.
    pub fn enforce(&mut self, mid_character: bool, mut allows: impl FnMut(Token) -> bool) {
        let limit = self.limit + if mid_character { MAX_OVERRUN } else { 0 };
        self.forcing |= self.open.is_none() && self.close.is_some() && self.used >= limit;
        while self.forced().is_some_and(|token| !allows(token)) {
            self.force.pop_front();
        }
    }
}
