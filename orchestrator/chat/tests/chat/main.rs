//! The crate through its public interface.
#![allow(clippy::unwrap_used)]

mod bounds;
mod constrained;
mod grammars;
mod guide;
mod installed;
mod parsing;
mod properties;
mod slips;
mod streaming;
mod support;
mod survey;
mod templates;
