//! The nudge detector on model-written, model-labelled turns. `--nocapture` shows the figures.
//!
//! Tune on `development.jsonl` only. Whoever tunes on `held_out.jsonl` moves it there and writes a new one.

use std::collections::BTreeMap;

use drover_agent::announces_action;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    lang: String,
    nudge: bool,
    text: String,
}

#[derive(Debug, Default)]
struct Score {
    turns: u32,
    caught: u32,
    missed: u32,
    false_nudges: u32,
}

impl Score {
    fn precision(&self) -> f64 {
        f64::from(self.caught) / f64::from(self.caught + self.false_nudges)
    }

    fn recall(&self) -> f64 {
        f64::from(self.caught) / f64::from(self.caught + self.missed)
    }
}

fn cases(lines: &str) -> impl Iterator<Item = Case> {
    lines.lines().map(|line| serde_json::from_str(line).expect("a case"))
}

fn check(lines: &str, precision: f64, recall: f64) {
    let mut scores = BTreeMap::<String, Score>::new();
    for case in cases(lines) {
        let nudged = announces_action(&case.text);
        for group in [&case.lang, "all"] {
            let score = scores.entry(group.into()).or_default();
            score.turns += 1;
            score.caught += u32::from(nudged && case.nudge);
            score.missed += u32::from(!nudged && case.nudge);
            score.false_nudges += u32::from(nudged && !case.nudge);
        }
    }
    for (group, score) in &scores {
        println!("{group}: precision {:.3}, recall {:.3}, {score:?}", score.precision(), score.recall());
    }
    assert!(scores["all"].precision() >= precision && scores["all"].recall() >= recall);
}

#[test]
fn development_turns() {
    let lines = include_str!("nudge/development.jsonl");
    for case in cases(lines).filter(|case| announces_action(&case.text) != case.nudge) {
        println!("{}: {:?}", if case.nudge { "missed" } else { "false nudge" }, case.text);
    }
    check(lines, 0.98, 0.93);
}

#[test]
fn held_out_turns() {
    check(include_str!("nudge/held_out.jsonl"), 0.95, 0.8);
}

#[test]
fn only_the_end_of_a_long_turn_counts() {
    let report = "Zoë's 検査 passed. ".repeat(20_000);
    assert!(announces_action(&format!("{report}\nI'll run the rest now.")));
    assert!(!announces_action(&format!("I'll run them now. {report}")));
    assert!(!announces_action(&format!("```\n{}I'll run the rest now.", "comment\n".repeat(20_000))));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_turn_that_ends_on_a_question_is_never_nudged(text in "(\\PC|[\n`*(«“:。]|I'll run |我来查|- ){0,60}") {
        let turn = format!("{text}\n\nShall I go on?");
        prop_assert!(!announces_action(&turn) || text.contains("```"));
    }
}
