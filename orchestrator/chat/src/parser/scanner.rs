//! Finds a format's openers in prose, runs its readers, and decides what their result is worth.

use std::mem;

use super::progress::Progress;
use super::prose::Prose;
use super::{Calls, Parsed, Rules};
use crate::format::{Markup, Opener, Sign};
use crate::reading::literal::Literal;
use crate::reading::{Channel, Cursor, Draft, Read, Step, Stop};

/// When a turn is cut off, a piece of a marker this long is taken for markup, and a shorter one for text.
const TELLING_PREFIX: usize = 5;

pub struct Scanner {
    rules: Rules,
    markup: &'static Markup,
    markers: Vec<&'static str>,
    in_thought: bool,
    cursor: Cursor,
    state: State,
    draft: Draft,
    channel: Channel,
    text: Prose,
    reasoning: Prose,
    /// Where the markup being read began.
    from: usize,
    /// Nothing but whitespace has come since the last markup, so an orphan closer belongs to that.
    after_markup: bool,
    /// Calls in a doubtful place, and where their text began. They count only if they end the turn.
    doubtful: Option<(usize, Vec<Parsed>)>,
    pub streams: bool,
    progress: Progress,
}

/// The doubtful calls that a section ended with, read both ways.
#[derive(Default)]
pub struct Held {
    pub as_calls: Vec<Parsed>,
    pub as_prose: Vec<Parsed>,
}

enum State {
    Prose,
    Reading(Read),
    Value(Literal, Read),
    /// Passing the rest of a call that has this problem.
    Skipping(String),
}

impl Scanner {
    pub fn of_answer(rules: Rules) -> Self {
        let markup = rules.format.markup();
        let wanted = |opener: &&Opener| match opener.sign {
            Sign::Structure | Sign::Frame => true,
            // The start of a message's header.
            Sign::Bare if !markup.think.is_block => true,
            Sign::Bare | Sign::Call => rules.calls != Calls::AreText,
        };
        let openers = markup.openers.iter().filter(wanted).map(|opener| opener.marker);
        Self {
            markup,
            markers: openers.chain(markup.closers.iter().chain(rules.format.strays()).copied()).collect(),
            in_thought: false,
            cursor: Cursor::default(),
            state: State::Prose,
            draft: Draft::new(rules.tools.clone(), true),
            channel: Channel::Text,
            text: Prose::new(Channel::Text),
            reasoning: Prose::new(Channel::Reasoning),
            from: 0,
            after_markup: false,
            doubtful: None,
            streams: false,
            progress: Progress::default(),
            rules,
        }
    }

    pub fn of_thought(rules: Rules) -> Self {
        let mut scanner = Self { in_thought: true, channel: Channel::Reasoning, ..Self::of_answer(rules) };
        if scanner.rules.calls == Calls::Enforced || !scanner.rules.heal {
            scanner.markers.clear();
        }
        scanner
    }

    /// Makes ready for another think block.
    pub fn restart(&mut self, rules: Rules) {
        self.cursor.clear();
        *self = Self { cursor: mem::take(&mut self.cursor), ..Self::of_thought(rules) };
    }

    pub fn follow_markup(&mut self) {
        self.prose().note_markup();
    }

    pub fn enter(&mut self, channel: Channel) {
        self.prose().end_message();
        self.channel = if self.in_thought { Channel::Reasoning } else { channel };
    }

    pub fn push(&mut self, text: &str, out: &mut Vec<Parsed>) {
        self.cursor.push(text);
        self.drain(out);
    }

    pub fn finish(&mut self, cut_off: bool, out: &mut Vec<Parsed>) -> Held {
        if !cut_off {
            self.cursor.end();
        }
        self.drain(out);
        let end = self.cursor.len();
        let unsettled_text = match mem::replace(&mut self.state, State::Prose) {
            State::Prose => Some(self.cursor.at).filter(|at| end - at < TELLING_PREFIX),
            _ if !self.in_thought && self.prose().is_quoting() => Some(self.from),
            _ if self.draft.marked || self.draft.tool().is_some() => None,
            _ => Some(self.from),
        };
        self.cursor.at = end;
        self.cursor.commit();
        match unsettled_text {
            Some(from) => self.write(from, out),
            None => self.follow_markup(),
        }
        let Some((from, as_calls)) = self.doubtful.take() else {
            self.text.finish(out);
            return Held::default();
        };
        let mut as_prose = Vec::new();
        self.write(from, &mut as_prose);
        if as_calls.is_empty() {
            out.append(&mut as_prose);
        }
        Held { as_calls: if self.rules.calls == Calls::Read { as_calls } else { Vec::new() }, as_prose }
    }

    pub fn work(&self) -> usize {
        self.cursor.work()
    }

    fn drain(&mut self, out: &mut Vec<Parsed>) {
        loop {
            self.draft.partial = None;
            let step = match &mut self.state {
                State::Prose => self.find_opener(out),
                State::Reading(read) => read(&mut self.cursor, &mut self.draft),
                State::Value(literal, then) => {
                    literal.read(&mut self.cursor, &mut self.draft).map(|()| Step::Then(*then))
                }
                State::Skipping(problem) => {
                    let problem = problem.clone();
                    self.skip(problem, out)
                }
            };
            self.state = match step {
                Ok(step) => self.take(step, out),
                Err(Stop::More) => {
                    self.stream_arguments(out);
                    return self.cursor.rewind();
                }
                Err(Stop::NotACall) if self.ends_on_opening() => State::Skipping("it is unfinished".into()),
                Err(Stop::Broken(problem)) if self.was_meant_as_call() => State::Skipping(problem),
                Err(Stop::Broken(_) | Stop::NotACall) => {
                    self.write(self.from, out);
                    State::Prose
                }
            };
            self.cursor.commit();
        }
    }

    fn stream_arguments(&mut self, out: &mut Vec<Parsed>) {
        let is_certain = (self.draft.marked || self.draft.evident) && self.doubtful.is_none();
        if !self.streams || !is_certain || self.in_doubtful_place() {
            return;
        }
        let draft = &self.draft;
        let read = match &self.state {
            State::Value(literal, _) => literal.progress(draft),
            State::Reading(_) if draft.partial.is_some() => {
                Some((&draft.arguments, Some(draft.key.as_str())))
            }
            _ => None,
        };
        if let Some(((members, key), name)) = read.zip(draft.name.as_ref()) {
            let text = self.progress.advance(members, key, draft, &self.cursor, self.rules.heal);
            out.extend((!text.is_empty()).then(|| Parsed::Arguments { name: name.clone(), text }));
        }
    }

    fn find_opener(&mut self, out: &mut Vec<Parsed>) -> Result<Step, Stop> {
        loop {
            let from = self.cursor.at;
            let found = self.cursor.advance_to(&self.markers);
            self.write(from, out);
            self.cursor.commit();
            let marker = found?.ok_or(Stop::More)?;
            self.from = self.cursor.at;
            self.cursor.at += marker.len();
            let is_stray = self.rules.format.strays().contains(&marker);
            match self.markup.openers.iter().find(|opener| opener.marker == marker) {
                Some(opener) if self.may_open(opener) => {
                    self.draft = Draft::new(self.rules.tools.clone(), opener.sign != Sign::Bare);
                    self.progress = Progress::default();
                    return Ok(Step::Then(opener.read));
                }
                _ if is_stray && !self.prose().is_quoting() => {}
                None if self.after_markup => {}
                _ => self.write(self.from, out),
            }
        }
    }

    fn may_open(&mut self, opener: &Opener) -> bool {
        let after_prose = self.rules.heal && self.rules.calls != Calls::Enforced;
        let think = self.markup.think;
        match opener.sign {
            Sign::Bare => self.prose().is_empty() || (after_prose && self.prose().starts_sentence()),
            Sign::Structure | Sign::Frame if self.in_thought => false,
            Sign::Frame => true,
            Sign::Structure if !think.is_block => true,
            // A late think block, unless the answer is only talking about one.
            Sign::Structure if opener.marker == think.close => self.channel == Channel::Reasoning,
            Sign::Structure => {
                let is_no_word = self.rules.format.strays().contains(&opener.marker);
                (is_no_word || self.prose().starts_sentence()) && !self.prose().is_quoting()
            }
            Sign::Call => think.is_block || self.channel == Channel::Text,
        }
    }

    fn take(&mut self, step: Step, out: &mut Vec<Parsed>) -> State {
        let next = match step {
            Step::Then(read) => return State::Reading(read),
            Step::Value(syntax, then) => {
                let mut literal = Literal::new(syntax);
                literal.is_arguments = self.draft.marked && self.draft.name.is_some();
                return State::Value(literal, then);
            }
            Step::Enter(channel) => {
                self.release(out);
                self.enter(channel);
                None
            }
            Step::Skip if self.in_doubtful_place() => {
                self.doubtful.get_or_insert((self.from, Vec::new()));
                None
            }
            Step::Skip => None,
            Step::Call(next) if self.accept_call(out) => next,
            Step::Call(_) => {
                self.write(self.from, out);
                return State::Prose;
            }
        };
        if self.doubtful.is_none() {
            self.follow_markup();
        }
        self.after_markup = true;
        self.from = self.cursor.at;
        next.map_or(State::Prose, State::Reading)
    }

    /// False if the finished draft is only text that looks like a call.
    fn accept_call(&mut self, out: &mut Vec<Parsed>) -> bool {
        let declared = self.draft.tool().is_some();
        let doubtful_place = self.in_doubtful_place();
        let unknown_and_bare = !declared && !self.draft.marked;
        if !declared && doubtful_place || unknown_and_bare && self.rules.calls != Calls::Read {
            return false;
        }
        let call = match self.draft.finish(self.rules.heal) {
            Ok(call) if unknown_and_bare && call.arguments.is_empty() => return false,
            Ok(call) => {
                let progress = Some(mem::take(&mut self.progress)).filter(|progress| progress.begun);
                let rest = progress.map(|progress| progress.finish(&call.arguments));
                out.extend(rest.map(|text| Parsed::Arguments { name: call.name.clone(), text }));
                Parsed::Call(call)
            }
            Err(_) if doubtful_place || unknown_and_bare => return false,
            Err((name, problem)) => self.broken(Some(name), problem),
        };
        if doubtful_place || unknown_and_bare || self.doubtful.is_some() {
            self.doubtful.get_or_insert((self.from, Vec::new())).1.push(call);
        } else {
            self.report(call, out);
        }
        true
    }

    /// Whether a call here might be only an example.
    fn in_doubtful_place(&mut self) -> bool {
        let bare_after_prose = !self.draft.marked && !self.prose().is_empty();
        self.rules.calls != Calls::Enforced
            && (self.in_thought || bare_after_prose || self.prose().is_quoting())
    }

    fn was_meant_as_call(&mut self) -> bool {
        let ran_out = matches!((&self.state, self.cursor.at_end()), (State::Value(..), Ok(true)));
        let evident = if self.draft.marked {
            self.draft.name.is_some()
                || self.draft.evident
                || self.after_markup
                || self.prose().starts_sentence()
        } else {
            self.draft.tool().is_some() && (self.draft.evident || ran_out)
        };
        evident && !self.in_doubtful_place()
    }

    /// Whether the turn ends just after a marker and a tool's name.
    fn ends_on_opening(&mut self) -> bool {
        let is_named = self.draft.marked && self.draft.tool().is_some();
        is_named && matches!(self.cursor.at_end(), Ok(true)) && !self.in_doubtful_place()
    }

    fn skip(&mut self, problem: String, out: &mut Vec<Parsed>) -> Result<Step, Stop> {
        let openers = self.markup.openers.iter().filter(|opener| opener.sign != Sign::Bare);
        let ends: Vec<_> =
            openers.map(|opener| opener.marker).chain(self.markup.closers.iter().copied()).collect();
        self.cursor.until(&ends)?;
        self.cursor.eat_any(self.markup.closers)?;
        self.release(out);
        let broken = self.broken(self.draft.name.clone(), problem);
        self.report(broken, out);
        Ok(Step::Skip)
    }

    fn broken(&self, name: Option<String>, problem: String) -> Parsed {
        Parsed::Broken { name, raw: self.cursor.slice(self.from..self.cursor.at).into(), problem }
    }

    fn report(&self, call: Parsed, out: &mut Vec<Parsed>) {
        if matches!(self.rules.calls, Calls::Read | Calls::Enforced) {
            out.push(call);
        }
    }

    /// Gives up on the doubtful calls before the current markup.
    fn release(&mut self, out: &mut Vec<Parsed>) {
        if let Some((from, _)) = self.doubtful.take() {
            let text = self.cursor.slice(from..self.from).to_owned();
            self.prose().write(&text, out);
        }
    }

    /// Passes on the text from `from` to the cursor as prose. Words after doubtful calls make prose of those.
    fn write(&mut self, mut from: usize, out: &mut Vec<Parsed>) {
        if !self.cursor.slice(from..self.cursor.at).trim_start().is_empty() {
            self.after_markup = false;
            from = self.doubtful.take().map_or(from, |(held_from, _)| held_from);
        }
        if self.doubtful.is_none() {
            let prose = if self.channel == Channel::Text { &mut self.text } else { &mut self.reasoning };
            prose.write(self.cursor.slice(from..self.cursor.at), out);
        }
    }

    fn prose(&mut self) -> &mut Prose {
        if self.channel == Channel::Text { &mut self.text } else { &mut self.reasoning }
    }
}
