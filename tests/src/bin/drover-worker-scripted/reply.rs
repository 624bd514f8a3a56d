//! Decides what follows a text. An engine is never told where the prompt ends, so that is worked out too.

use drover_runtime::{PieceKind, Token};
use memchr::memmem::{find, rfind};

use crate::script::{Random, Rule, Script};
use crate::tokenizer::Greedy;

const THINK_END: &[u8] = b"</think>";

/// More than any piece's length.
const LOOKAHEAD: usize = 256;

/// A rule, and how far its reply has got.
pub struct Reply<'a> {
    rule: &'a Rule,
    /// The text since the prompt.
    pub output: &'a [u8],
    /// Where the next token comes from in the rule's reply.
    offset: usize,
}

impl<'a> Reply<'a> {
    /// The script's last rule must hold for any prompt.
    pub fn find(script: &'a Script, text: &'a [u8]) -> Option<Self> {
        let marker = script.reply_after.as_bytes();
        let Some(start) = rfind(text, marker).map(|at| at + marker.len()) else {
            // A raw prompt ends at the first place from which the rest is a reply to it.
            let replies = script.rules.iter().filter_map(|rule| {
                let start = if rule.random.is_some() { text.len() } else { resumption(rule, 0, text, 1) };
                holds(rule, script, &text[..start]).then_some((start, rule))
            });
            let (start, rule) = replies.min_by_key(|(start, _)| *start)?;
            let output = if rule.random.is_some() { text } else { &text[start..] };
            return Some(Self { rule, output, offset: output.len() });
        };
        let (prompt, output) = text.split_at(start);
        let rule = script.rules.iter().find(|rule| holds(rule, script, prompt))?;
        let (skipped, rest) = match (find(&rule.reply.0, THINK_END), find(output, THINK_END)) {
            (Some(ours), Some(theirs)) if !follows(rule, 0, output) => {
                let answer = rule.reply.0[ours + THINK_END.len()..].trim_ascii_start();
                (rule.reply.0.len() - answer.len(), &output[theirs + THINK_END.len()..])
            }
            _ => (0, output),
        };
        Some(Self { rule, output, offset: skipped + rest.len() - resumption(rule, skipped, rest, 0) })
    }

    /// `hash` covers every token of the sequence.
    pub fn logits(&self, tokenizer: &Greedy, hash: u64) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(hash ^ self.rule.random.as_ref().map_or(0, |it| it.seed));
        let mut logits: Vec<_> = tokenizer.pieces.iter().map(|_| random.f32() * 4.0).collect();
        let mut favour = |token: Token, by: f32| logits[token as usize] += by;
        let end = tokenizer.ends.first().copied();
        if let Some(Random { bytes, .. }) = self.rule.random {
            let mid_character = matches!(self.output, [.., 0xC3 | 0xE4] | [.., 0xE4, _]);
            for (token, piece) in (0..).zip(&tokenizer.pieces) {
                let fits = match piece.bytes[..] {
                    [0x80..=0xBF] => mid_character,
                    [b'a'..=b'z' | b' ' | b'.' | b'\n' | 0xC3 | 0xE4] => !mid_character,
                    [_] => false,
                    _ => {
                        !mid_character
                            && piece.kind == PieceKind::Text
                            && str::from_utf8(&piece.bytes).is_ok()
                    }
                };
                favour(token, if fits { 100.0 } else { 0.0 });
            }
            let is_done = !mid_character && bytes.is_some_and(|bytes| self.output.len() >= bytes);
            end.into_iter().filter(|_| is_done).for_each(|end| favour(end, 300.0));
            return logits;
        }
        let upcoming: Vec<_> =
            (self.offset..).map_while(|at| byte_at(self.rule, at)).take(LOOKAHEAD).collect();
        tokenizer.first_token(&upcoming).or(end).into_iter().for_each(|token| favour(token, 300.0));
        // If a grammar forbids that: the same text byte by byte, or else whatever brings JSON to an end.
        upcoming.first().into_iter().for_each(|&byte| favour(byte.into(), 200.0));
        b"\"}],:{[0"
            .iter()
            .zip(0u8..)
            .for_each(|(&byte, rank)| favour(byte.into(), 80.0 - 8.0 * f32::from(rank)));
        logits
    }
}

fn holds(rule: &Rule, script: &Script, prompt: &[u8]) -> bool {
    rule.contains.as_slice().iter().all(|text| find(prompt, text.as_bytes()).is_some())
        && prompt.ends_with(rule.ends_with.as_bytes())
        && find(last_turn(script, prompt), rule.last_turn_contains.as_bytes()).is_some()
}

fn last_turn<'a>(script: &Script, prompt: &'a [u8]) -> &'a [u8] {
    let marker = script.reply_after.as_bytes();
    let history = prompt.strip_suffix(marker).unwrap_or(prompt);
    let Some(previous) = rfind(history, marker).map(|at| &history[at + marker.len()..]) else {
        return history;
    };
    let end = script.end_tokens.iter().filter_map(|end| find(previous, end.as_bytes())).min();
    &previous[end.unwrap_or(0)..]
}

/// The first place in `text`, from `earliest` on, where the rest of it is the reply from `offset` on.
fn resumption(rule: &Rule, offset: usize, text: &[u8], earliest: usize) -> usize {
    let is_endless = !rule.then_repeat.0.is_empty();
    let earliest =
        if is_endless { earliest } else { earliest.max(text.len().saturating_sub(rule.reply.0.len())) };
    (earliest..text.len()).find(|&start| follows(rule, offset, &text[start..])).unwrap_or(text.len())
}

fn follows(rule: &Rule, offset: usize, text: &[u8]) -> bool {
    let (reply, repeat) = (&rule.reply.0[offset..], &rule.then_repeat.0);
    let (head, tail) = text.split_at(text.len().min(reply.len()));
    let (first, later) = tail.split_at(tail.len().min(repeat.len()));
    // A text repeats with some period if it equals itself shifted by that period.
    reply.starts_with(head)
        && repeat.starts_with(first)
        && tail.starts_with(later)
        && first.is_empty() == tail.is_empty()
}

fn byte_at(rule: &Rule, offset: usize) -> Option<u8> {
    let (reply, repeat) = (&rule.reply.0, &rule.then_repeat.0);
    reply.get(offset).or_else(|| repeat.get((offset - reply.len()).checked_rem(repeat.len())?)).copied()
}
