//! Notices a model that goes round in circles.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use drover_chat::ToolCall;
use serde::{Deserialize, Serialize};

/// Counts calls with the same name, arguments and result.
///
/// Anything new in between starts the count again: running the same failing test after each edit is work.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Repeats {
    seen: HashSet<u64>,
    since_news: HashMap<u64, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Repetition {
    Moving,
    /// The second time: the model is told.
    Repeating,
    /// The third time: the tools are withdrawn.
    Stuck,
}

impl Repeats {
    pub(crate) fn record(&mut self, call: &ToolCall, result: impl Hash) -> Repetition {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&call.name, &call.arguments, result));
        if self.seen.insert(key) {
            self.since_news.clear();
        }
        let count = self.since_news.entry(key).or_default();
        *count += 1;
        match *count {
            1 => Repetition::Moving,
            2 => Repetition::Repeating,
            _ => Repetition::Stuck,
        }
    }
}
