//! The spellings that a model's tokenizer reads as control tokens.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::{Error, ErrorKind};

pub struct Reserved {
    finder: AhoCorasick,
    ids: Vec<u32>,
}

impl Reserved {
    pub fn new(mut tokens: Vec<(String, u32)>) -> Result<Self, Error> {
        // Some tokenizers reserve runs of whitespace, which control nothing.
        tokens.retain(|(text, _)| !text.trim().is_empty());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|(text, _)| text))
            .map_err(|error| {
                Error::new(ErrorKind::LoadFailed, format!("too many reserved tokens: {error}"))
            })?;
        Ok(Self { finder, ids: tokens.into_iter().map(|(_, id)| id).collect() })
    }

    /// Each reserved token that `text` spells, with its id.
    pub fn find<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, u32)> + 'a {
        self.finder
            .find_iter(text)
            .filter_map(|found| Some((found.range(), *self.ids.get(found.pattern().as_usize())?)))
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.ids.iter().copied()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.find(text).next().is_some_and(|(range, _)| range.len() == text.len())
    }
}
