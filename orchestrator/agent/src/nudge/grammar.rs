//! The questions that the detector asks of a sentence, and the forms with which a language answers them.

use regex::Regex;

/// Each list holds alternative patterns over a sentence of the [outline](super::outline).
pub(super) struct Language {
    /// Classes of words, written `{name}` in patterns. Spaces separate the words, and `_` is a space in one.
    pub(super) words: &'static [(&'static str, &'static str)],
    /// The speaker is about to act.
    pub(super) intent: &'static [&'static str],
    /// Looks like an intent but is done by speaking, or is no act at all. Taken out before `intent` is tried.
    pub(super) talk: &'static [&'static str],
    /// The act depends on a condition, is a standing promise, or has its result beside it.
    pub(super) not_now: &'static [&'static str],
    /// Asks the user for something.
    pub(super) request: &'static [&'static str],
    /// May follow an intent without carrying it out.
    pub(super) aside: &'static [&'static str],
    /// Introduces a list of the speaker's own steps. The first item follows on a second line.
    pub(super) plan: &'static [&'static str],
    /// Introduces words that are someone else's, or an example.
    pub(super) quotation: &'static [&'static str],
    /// Opens a whole passage of that kind: a draft for the user, or a walk through some code.
    pub(super) recital: &'static [&'static str],
    /// The speaker will run the code that follows.
    pub(super) run: &'static [&'static str],
    /// Whether a verb shows who acts, so that a list's item can be told from an instruction.
    pub(super) shows_subject: bool,
}

pub(super) struct Grammar {
    intent: Regex,
    talk: Regex,
    not_now: Regex,
    request: Regex,
    aside: Regex,
    plan: Regex,
    quotation: Regex,
    recital: Regex,
    run: Regex,
    pub(super) shows_subject: bool,
}

impl Grammar {
    pub(super) fn new(language: &&Language) -> Self {
        let compile = |patterns: &[&str]| {
            let mut pattern = format!("(?m){}", patterns.join("|"));
            // In reverse, so that a class may use those above it.
            for (name, words) in language.words.iter().rev() {
                let words = words.split_whitespace().collect::<Vec<_>>().join("|").replace('_', " ");
                pattern = pattern.replace(&format!("{{{name}}}"), &format!("(?:{words})"));
            }
            // Unicode's `\w` would compile to megabytes.
            Regex::new(&pattern.replace(r"\w", "[0-9a-zß-öø-ÿœ§_]")).expect("a fixed pattern")
        };
        Self {
            intent: compile(language.intent),
            talk: compile(language.talk),
            not_now: compile(language.not_now),
            request: compile(language.request),
            aside: compile(language.aside),
            plan: compile(language.plan),
            quotation: compile(language.quotation),
            recital: compile(language.recital),
            run: compile(language.run),
            shows_subject: language.shows_subject,
        }
    }

    pub(super) fn intends(&self, sentence: &str) -> bool {
        !self.defers(sentence) && self.intent.is_match(&self.talk.replace_all(sentence, "¤"))
    }

    pub(super) fn defers(&self, sentence: &str) -> bool {
        // An equation is a result, in any language.
        sentence.contains(" = ")
            || sentence.contains('≈')
            || self.not_now.is_match(sentence)
            || self.asks_user(sentence)
    }

    pub(super) fn asks_user(&self, sentence: &str) -> bool {
        self.request.is_match(sentence)
    }

    pub(super) fn is_aside(&self, sentence: &str) -> bool {
        self.aside.is_match(sentence) && !self.asks_user(sentence)
    }

    pub(super) fn opens_plan(&self, sentence: &str, first_item: &str) -> bool {
        self.plan
            .find(&format!("{sentence}\n{first_item}"))
            .is_some_and(|found| found.start() < sentence.len())
    }

    pub(super) fn opens_quotation(&self, sentence: &str) -> bool {
        self.quotation.is_match(sentence)
    }

    pub(super) fn opens_recital(&self, sentence: &str) -> bool {
        self.recital.is_match(sentence)
    }

    pub(super) fn would_run(&self, sentence: &str) -> bool {
        self.run.is_match(sentence)
    }
}
