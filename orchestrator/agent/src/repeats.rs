//! Notices a model that goes round in circles.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};

use drover_chat::ToolCall;

/// Counts calls with the same name, arguments and result.
///
/// Anything new in between starts the count again: running the same failing test after each edit is work.
#[derive(Default)]
pub(crate) struct Repeats {
    hasher: RandomState,
    seen: HashSet<u64>,
    since_news: HashMap<u64, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Moving,
    /// The second time: the model is told.
    Repeating,
    /// The third time: the tools are withdrawn.
    Stuck,
}

impl Repeats {
    pub(crate) fn record(&mut self, call: &ToolCall, result: impl Hash) -> Progress {
        let key = self.hasher.hash_one((&call.name, &call.arguments, result));
        if self.seen.insert(key) {
            self.since_news.clear();
        }
        let count = self.since_news.entry(key).or_default();
        *count += 1;
        match *count {
            1 => Progress::Moving,
            2 => Progress::Repeating,
            _ => Progress::Stuck,
        }
    }
}
