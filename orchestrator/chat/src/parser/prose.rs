//! The text around calls: which whitespace belongs to it, and whether it is quoting code.

use std::mem;

use super::Parsed;
use crate::reading::Channel;

/// One channel's text. Whitespace is held back until it proves to lie between words and not around markup.
#[derive(Clone)]
pub struct Prose {
    channel: Channel,
    space: String,
    /// The last character that was not whitespace.
    last: Option<char>,
    new_line: bool,
    after_markup: bool,
    /// The length of the run of backticks that opened the current code span or fence. Zero outside one.
    fence: usize,
    /// The length of the run of backticks that the text ends with.
    ticks: usize,
}

impl Prose {
    pub fn new(channel: Channel) -> Self {
        let after_markup = channel == Channel::Reasoning;
        Self { channel, space: String::new(), last: None, new_line: true, after_markup, fence: 0, ticks: 0 }
    }

    pub fn write(&mut self, text: &str, out: &mut Vec<Parsed>) {
        let mut settled = String::new();
        for next in text.chars() {
            self.track_code(next);
            if next.is_whitespace() {
                self.new_line |= next == '\n';
                self.space.push(next);
                continue;
            }
            if self.last.is_some() || !self.after_markup {
                settled.push_str(&self.space);
            }
            settled.push(next);
            self.space.clear();
            (self.last, self.new_line, self.after_markup) = (Some(next), false, false);
        }
        self.emit(settled, out);
    }

    pub fn finish(&mut self, out: &mut Vec<Parsed>) {
        let space = mem::take(&mut self.space);
        if self.channel == Channel::Text && !self.after_markup {
            self.emit(space, out);
        }
    }

    pub fn note_markup(&mut self) {
        self.after_markup = true;
    }

    /// Keeps the next message apart from this one.
    pub fn end_message(&mut self) {
        self.space = "\n\n".into();
        (self.new_line, self.after_markup, self.fence, self.ticks) = (true, true, 0, 0);
    }

    pub fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    pub fn starts_sentence(&self) -> bool {
        match self.last {
            Some('.' | '!' | '。') => true,
            // An item of a list that is laid out over several lines.
            Some('[' | '{' | '(' | ',') => false,
            _ => self.new_line,
        }
    }

    pub fn is_quoting(&self) -> bool {
        self.fence_after_ticks() > 0
    }

    fn track_code(&mut self, next: char) {
        if next == '`' {
            self.ticks += 1;
            return;
        }
        self.fence = self.fence_after_ticks();
        self.ticks = 0;
        if next == '\n' && self.fence < 3 {
            self.fence = 0;
        }
    }

    fn fence_after_ticks(&self) -> usize {
        match self.fence {
            0 => self.ticks,
            fence if self.ticks >= fence => 0,
            fence => fence,
        }
    }

    fn emit(&self, text: String, out: &mut Vec<Parsed>) {
        match (self.channel, out.last_mut()) {
            _ if text.is_empty() => {}
            (Channel::Text, Some(Parsed::Text(last)))
            | (Channel::Reasoning, Some(Parsed::Reasoning(last))) => {
                last.push_str(&text);
            }
            (Channel::Text, _) => out.push(Parsed::Text(text)),
            (Channel::Reasoning, _) => out.push(Parsed::Reasoning(text)),
        }
    }
}
