//! The forms of each language that the detector reads.
//!
//! A form that commits the speaker ("I'll ...") takes any verb with a thing to act on, unless it is mere talk.
//! A weaker one ("let's ...", a present tense) needs a verb of the kind that tools perform: one that looks
//! (`probe`) or, with more evidence, one that makes (`work`).

mod de;
mod en;
mod es;
mod fr;
mod ja;
mod zh;

use super::grammar::Language;

pub(super) const LANGUAGES: [&Language; 6] =
    [&en::ENGLISH, &zh::CHINESE, &es::SPANISH, &de::GERMAN, &fr::FRENCH, &ja::JAPANESE];
