//! `python`, `terminal`, `read_file` and `edit_file`.

mod edit;
mod host;
mod listing;
mod read;
mod replace;
mod run;
mod write;

pub use edit::edit_file;
pub use host::{Host, local_sandbox};
pub use listing::folder_note;
pub use read::read_file;
pub use run::{MAX_ARGUMENT_BYTES, python, terminal};

pub const NAMES: [&str; 4] = ["python", "terminal", "read_file", "edit_file"];
