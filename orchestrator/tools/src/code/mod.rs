//! `python`, `terminal` and `edit_file`.

mod edit;
mod host;
mod replace;
mod run;

pub use edit::edit_file;
pub use host::{Host, local_sandbox};
pub use run::{MAX_ARGUMENT_BYTES, python, terminal};

pub const NAMES: [&str; 3] = ["python", "terminal", "edit_file"];
