//! What a format's reader is made of: a cursor over text that is still arriving, and the call that it fills.

mod cursor;
mod draft;
pub(crate) mod literal;
pub(crate) mod string;
pub(crate) mod typing;

pub(crate) use cursor::{Cursor, Stop};
pub(crate) use draft::{Draft, Ending, Read, Reading, Step};
pub(crate) use literal::{DEEPEST, Syntax};
pub(crate) use string::GEMMA_QUOTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    Text,
    Reasoning,
}
