//! Tells an announced action from a finished turn.
//!
//! Only the ending counts: an intent with anything of substance after it has been carried out in words. The
//! rules here hold for every language, and each [`Grammar`] supplies the forms.

use std::sync::LazyLock;

use super::grammar::Grammar;
use super::languages::LANGUAGES;
use super::outline::{Part, outline};

/// How many sentences of "this may take a minute" can follow the intent.
const MAX_ASIDES: usize = 3;
/// How far back a request to the user still makes the intent wait for the user.
const REQUEST_REACH: usize = 2;

/// Whether a turn ends by saying what the model itself is about to do.
pub fn announces_action(turn: &str) -> bool {
    static GRAMMARS: LazyLock<Vec<Grammar>> = LazyLock::new(|| LANGUAGES.iter().map(Grammar::new).collect());
    let parts = outline(turn);
    GRAMMARS.iter().any(|grammar| ends_on_intent(grammar, &parts))
}

fn ends_on_intent(grammar: &Grammar, mut parts: &[Part]) -> bool {
    for _ in 0..=MAX_ASIDES {
        let Some((last, before)) = parts.split_last() else { return false };
        let found = match last {
            Part::Sentence(text) if is_question(text) => false,
            Part::Sentence(text) if grammar.intends(text) => true,
            Part::Sentence(text) if grammar.is_aside(text) => {
                parts = before;
                continue;
            }
            Part::Sentence(_) | Part::Material => false,
            Part::List(items) => is_own_plan(grammar, lead_in(before), items),
            // Code is the answer, unless it is shown in place of being run.
            Part::Code => grammar.intends(lead_in(before)) && grammar.would_run(lead_in(before)),
        };
        return found && !is_quoted(grammar, before) && !waits_for_user(grammar, before);
    }
    false
}

fn is_own_plan(grammar: &Grammar, lead_in: &str, items: &[String]) -> bool {
    let (Some(first), Some(last)) = (items.first(), items.last()) else { return false };
    if items.iter().any(|item| is_question(item) || grammar.asks_user(item)) || grammar.defers(lead_in) {
        return false;
    }
    grammar.opens_plan(lead_in, first) || (grammar.shows_subject && grammar.intends(last))
}

fn is_quoted(grammar: &Grammar, before: &[Part]) -> bool {
    let mut passage = before.iter().rev().map_while(|part| match part {
        Part::Sentence(text) => Some(text),
        _ => None,
    });
    grammar.opens_quotation(lead_in(before)) || passage.any(|text| grammar.opens_recital(text))
}

fn waits_for_user(grammar: &Grammar, before: &[Part]) -> bool {
    before.iter().rev().take(REQUEST_REACH).enumerate().any(|(distance, part)| match part {
        Part::Sentence(text) => grammar.asks_user(text) || (distance == 0 && is_question(text)),
        Part::List(items) => items.iter().any(|item| is_question(item)),
        Part::Code | Part::Material => false,
    })
}

fn lead_in(before: &[Part]) -> &str {
    match before.last() {
        Some(Part::Sentence(text)) => text,
        _ => "",
    }
}

fn is_question(sentence: &str) -> bool {
    sentence.contains(['?', '¿'])
}
