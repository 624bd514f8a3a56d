//! `python`, `terminal`, `read_file` and `edit_file`.

mod edit;
mod git;
mod host;
mod listing;
mod read;
mod replace;
mod run;

use std::io;
use std::path::{Path, PathBuf};

pub use edit::edit_file;
pub use host::{Host, local_sandbox};
pub use listing::folder_note;
pub use read::read_file;
pub use run::{MAX_ARGUMENT_BYTES, python, terminal};

pub const NAMES: [&str; 4] = ["python", "terminal", "read_file", "edit_file"];

/// The real path of a file tool's `path`.
fn in_work_folder(work: &Path, path: &str) -> io::Result<PathBuf> {
    let outside = || io::Error::other("it is outside the work folder; give a path relative to that folder");
    crate::beneath::resolve(work, Path::new(path))?.ok_or_else(outside)
}
