//! Passes over a row of logits. None sorts the vocabulary.

use std::cmp::Ordering;

use drover_proto::worker::{Logprob, TokenLogprobs};

use crate::engine::Token;
use crate::vocabulary::Vocabulary;

/// Stands for the log of zero, which JSON cannot carry.
const IMPOSSIBLE: f32 = -9999.0;

/// Independent lanes let the compiler use vector instructions.
const LANES: usize = 16;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub token: Token,
    /// A logit, or later a weight. Higher is likelier.
    pub score: f32,
}

/// Likeliest first. Ties go to the lower id, so that the order is total.
pub fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    b.score.total_cmp(&a.score).then(a.token.cmp(&b.token))
}

/// The highest logit, or `None` if any is NaN or infinitely high.
pub fn highest(logits: &[f32]) -> Option<f32> {
    let (chunks, rest) = logits.as_chunks::<LANES>();
    let mut last = [f32::NEG_INFINITY; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut most, mut sound) = ([f32::NEG_INFINITY; LANES], [true; LANES]);
    for chunk in chunks.iter().chain([&last]) {
        for lane in 0..LANES {
            most[lane] = if chunk[lane] > most[lane] { chunk[lane] } else { most[lane] };
            sound[lane] &= chunk[lane] < f32::INFINITY;
        }
    }
    (sound == [true; LANES]).then(|| most.into_iter().fold(f32::NEG_INFINITY, f32::max))
}

/// Fills `kept` with the `most` likeliest tokens whose logit is at least `floor`, in no order.
pub fn gather(logits: &[f32], mut floor: f32, most: usize, kept: &mut Vec<Candidate>) {
    kept.clear();
    if most == 0 {
        return;
    }
    let trim = |kept: &mut Vec<Candidate>| {
        let least = kept.select_nth_unstable_by(most - 1, by_rank).1.score;
        kept.truncate(most);
        least
    };
    for (token, &score) in logits.iter().enumerate() {
        if score >= floor {
            kept.push(Candidate { token: token as Token, score });
            if kept.len() / 2 > most {
                floor = trim(kept);
            }
        }
    }
    if kept.len() > most {
        trim(kept);
    }
}

/// The model's own log probabilities, before penalties, temperature and grammar.
pub fn logprobs(logits: &[f32], chosen: Token, top: usize, vocabulary: &Vocabulary) -> TokenLogprobs {
    let most = highest(logits).unwrap_or(0.0);
    let log_total = logits.iter().map(|logit| f64::from((logit - most).exp())).sum::<f64>().ln() as f32;
    let describe = |token: Token| Logprob {
        bytes: vocabulary.piece(token).to_vec(),
        logprob: logits
            .get(token as usize)
            .map_or(IMPOSSIBLE, |logit| (logit - most - log_total).max(IMPOSSIBLE)),
    };
    let mut likeliest = Vec::new();
    gather(logits, f32::NEG_INFINITY, top, &mut likeliest);
    likeliest.sort_unstable_by(by_rank);
    TokenLogprobs {
        chosen: Some(describe(chosen)),
        top: likeliest.iter().map(|it| describe(it.token)).collect(),
    }
}
