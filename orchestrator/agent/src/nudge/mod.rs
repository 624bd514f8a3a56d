//! When to prompt again a model that announced an action and did not take it.

use serde::{Deserialize, Serialize};

mod detect;
mod grammar;
mod languages;
mod outline;

pub use detect::announces_action;

const MAX_IN_A_ROW: u32 = 3;
const MAX_IN_A_RESPONSE: u32 = 6;

/// The nudges of one response.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Nudges {
    enabled: bool,
    in_a_row: u32,
    total: u32,
    last_stall: String,
}

impl Nudges {
    pub(crate) fn new(enabled: bool) -> Self {
        Self { enabled, ..Self::default() }
    }

    /// The number of the nudge that a turn ending on `words` earns, if it earns one.
    pub(crate) fn judge(&mut self, words: &str) -> Option<u32> {
        if !self.enabled || self.in_a_row == MAX_IN_A_ROW || self.total == MAX_IN_A_RESPONSE {
            return None;
        }
        let stall: String =
            words.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
        if stall == self.last_stall || !announces_action(words) {
            return None;
        }
        self.last_stall = stall;
        self.in_a_row += 1;
        self.total += 1;
        Some(self.total)
    }

    pub(crate) fn acted(&mut self) {
        self.in_a_row = 0;
    }

    pub(crate) fn stop(&mut self) {
        self.enabled = false;
    }
}
