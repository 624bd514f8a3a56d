//! Model files that the tests write, whole and damaged, through the public API.
#![allow(clippy::unwrap_used)]

mod config;

mod folder;
mod gguf;
mod weights;
mod write;

use std::path::Path;

/// Asserts that `path` is refused, with these words in the message and the hint.
#[track_caller]
fn refused(path: &Path, cause: &str, remedy: &str) {
    let error = drover_shared::inspect(path).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(error.hint().contains(remedy), "{}", error.hint());
}
