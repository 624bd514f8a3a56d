//! The crate through its public interface.
#![allow(clippy::unwrap_used)]

mod bounds;
mod grammars;
mod guide;
mod installed;
mod parsing;
mod properties;
mod support;
mod survey;
mod templates;
