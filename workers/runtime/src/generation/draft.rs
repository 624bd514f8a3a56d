//! Drafts the next tokens from what followed the same ones earlier, in the prompt or the output.
//!
//! Every token that is generated scores the draft token that was or would have been made for it. So the odds are known
//! without spending a step on them: they fall on prose, and rise again when the model starts to copy.

use crate::engine::Token;

/// The lengths of the n-grams that are indexed. Longer ones tell apart places that a shorter one confuses.
const KEY_LENGTHS: [usize; 3] = [2, 4, 8];

/// A match is measured this far back when it is found. It then grows with each token that it gets right.
const MAX_LOOK_BACK: usize = 64;

/// The index has room for this much output. Past it, new n-grams begin to displace old ones.
const EXPECTED_OUTPUT: usize = 4096;

/// The shortest match of each class, and its odds before anything has been observed.
const CLASSES: [(usize, f32); 6] = [(2, 0.25), (3, 0.4), (4, 0.55), (6, 0.65), (10, 0.8), (20, 0.9)];

/// Text that a grammar forces is certain, but the model may split it into other tokens than the longest.
const FORCED_TEXT_ODDS: f32 = 0.8;

#[derive(Clone, Copy, Debug)]
pub struct DraftToken {
    pub token: Token,
    /// That this draft token and all those before it are right.
    pub chance: f32,
}

pub struct Drafter {
    /// By an n-gram's hash, the position after its latest occurrence. A collision only loses a draft token.
    index: Vec<u32>,
    best: Option<Match>,
    odds: [Odds; CLASSES.len()],
    pub forced_text: Odds,
}

/// The `len` tokens before `next` are also the last of the sequence.
#[derive(Clone, Copy)]
struct Match {
    next: usize,
    len: usize,
}

impl Drafter {
    pub fn new(prompt: &[Token], max_tokens: usize) -> Self {
        let keys = (prompt.len() + max_tokens.min(EXPECTED_OUTPUT)) * KEY_LENGTHS.len();
        let mut this = Self {
            index: vec![0; (keys * 2).next_power_of_two()],
            best: None,
            odds: CLASSES.map(|(_, odds)| Odds::new(odds)),
            forced_text: Odds::new(FORCED_TEXT_ODDS),
        };
        for end in 1..=prompt.len() {
            this.record(&prompt[..end]).for_each(drop);
        }
        this
    }

    /// Takes in the last of `tokens`.
    pub fn observe(&mut self, tokens: &[Token]) {
        let mut best = self.best.and_then(|Match { next, len }| {
            let is_hit = tokens.get(next) == tokens.last();
            self.odds[class(len)].observe(is_hit);
            is_hit.then_some(Match { next: next + 1, len: len + 1 })
        });
        for next in self.record(tokens) {
            let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
            let len = pairs.take(MAX_LOOK_BACK).take_while(|(a, b)| a == b).count();
            if next < tokens.len() && len >= KEY_LENGTHS[0] && best.is_none_or(|best| len > best.len) {
                best = Some(Match { next, len });
            }
        }
        self.best = best;
    }

    /// What may follow `tokens`, without end and ever less likely.
    pub fn draft<'a>(&'a self, tokens: &'a [Token]) -> impl Iterator<Item = DraftToken> + 'a {
        self.best.into_iter().flat_map(move |Match { next, len }| {
            // A match that runs into the end of the sequence is a loop, which would go round again.
            tokens[next..].iter().cycle().zip(len..).scan(1.0, |chance, (&token, len)| {
                *chance *= self.odds[class(len)].chance();
                Some(DraftToken { token, chance: *chance })
            })
        })
    }

    /// Indexes the n-grams that end `tokens`, and yields the positions that they displace.
    fn record<'a>(&'a mut self, tokens: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
        KEY_LENGTHS.into_iter().filter_map(move |len| {
            let key = &tokens[tokens.len().checked_sub(len)?..];
            let mix =
                |hash: u64, &token: &Token| (hash ^ u64::from(token)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let slot = (key.iter().fold(len as u64, mix) >> 32) as usize & (self.index.len() - 1);
            Some(std::mem::replace(&mut self.index[slot], tokens.len() as u32) as usize)
        })
    }
}

fn class(len: usize) -> usize {
    CLASSES.iter().rposition(|&(shortest, _)| len >= shortest).unwrap_or(0)
}

/// How often a kind of draft token has been right of late.
#[derive(Clone, Copy)]
pub struct Odds {
    hits: f32,
    tries: f32,
}

impl Odds {
    /// A first estimate counts as this many observations.
    const PRIOR_WEIGHT: f32 = 4.0;
    const MEMORY: f32 = 0.97;

    pub fn new(chance: f32) -> Self {
        Self { hits: chance * Self::PRIOR_WEIGHT, tries: Self::PRIOR_WEIGHT }
    }

    pub fn observe(&mut self, is_hit: bool) {
        self.hits = self.hits * Self::MEMORY + f32::from(is_hit);
        self.tries = self.tries * Self::MEMORY + 1.0;
    }

    pub fn chance(self) -> f32 {
        self.hits / self.tries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first draft tokens after `output`, and the chance of the first. A byte is a token.
    fn draft(prompt: &str, output: &str) -> (String, f32) {
        let mut tokens: Vec<Token> = prompt.bytes().map(Token::from).collect();
        let mut drafter = Drafter::new(&tokens, 1000);
        for byte in output.bytes() {
            tokens.push(byte.into());
            drafter.observe(&tokens);
        }
        let text = drafter.draft(&tokens).take(5).map(|next| next.token as u8 as char).collect();
        (text, drafter.draft(&tokens).next().map_or(0.0, |next| next.chance))
    }

    #[test]
    fn the_longest_match_supplies_the_drafts() {
        for (prompt, output, expected) in [
            ("one two three.", "xyz", ""),
            ("one two three.", "tw", "o thr"),
            ("red car: fast; old car: slow;", "red car: ", "fast;"),
            ("red car: fast; old car: slow;", "a car: ", "slow;"),
            (
                "1 and the same long tail=first, 2 and the same long tail=other",
                "1 and the same long tail=",
                "first",
            ),
            ("?", "ababab", "ababa"),
        ] {
            assert_eq!(draft(prompt, output).0, expected, "{prompt} / {output}");
        }
    }

    #[test]
    fn the_odds_follow_what_the_output_does() {
        let misleading: String = ('c'..='z').map(|letter| format!("ab{letter}")).collect();
        assert!(draft("?", &format!("{misleading}ab")).1 < 0.1);
        assert!(draft(&misleading, &misleading[..60]).1 > 0.95);
    }
}
