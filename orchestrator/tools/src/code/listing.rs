//! A folder's entries, for the model.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::{Dir, Type};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use serde_json::Value;

use crate::arguments::blocking;
use crate::beneath;
use crate::folders::Workspace;

/// Entries beyond these are not even counted.
const MOST_READ: usize = 100_000;
const NOTE_BYTES: usize = 1000;

/// Empty for a folder with nothing in it.
pub async fn folder_note(workspace: &Workspace) -> String {
    let Some(work) = workspace.existing_work() else { return String::new() };
    let mut names = blocking(move || Ok(names(&work).unwrap_or_default())).await.unwrap_or_default();
    names.retain(|name| !name.starts_with('.'));
    if names.is_empty() {
        return String::new();
    }
    let access = if workspace.is_read_only() { " (read-only; write to $TMPDIR)" } else { "" };
    format!("Files in the work folder{access}: {}", in_brief(&names))
}

/// As many names as fit in a line or two.
pub fn in_brief(names: &[String]) -> String {
    let mut bytes = 0;
    let fits = |name: &&String| {
        bytes += name.len() + 2;
        bytes <= NOTE_BYTES
    };
    let (shown, rest) = names.split_at(names.iter().take_while(fits).count());
    shown.join(", ") + &if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) }
}

/// Sorted, with a slash after a folder's. A name that could pass for more than a name is in quotes.
pub fn names(real: &Path) -> io::Result<Vec<String>> {
    let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | beneath::NO_LINKS;
    let mut folder = Dir::openat(beneath::open_folder(real, None)?, ".", flags, Mode::empty())?;
    let mut names = Vec::new();
    for entry in folder.iter().take(MOST_READ) {
        let entry = entry?;
        let name = std::ffi::OsStr::from_bytes(entry.file_name().to_bytes()).to_string_lossy();
        if name != "." && name != ".." {
            let name = format!("{name}{}", if entry.file_type() == Some(Type::Directory) { "/" } else { "" });
            let is_plain = name.chars().all(|c| c.is_alphanumeric() || "._-+@/".contains(c));
            names.push(if is_plain { name } else { Value::from(name).to_string() });
        }
    }
    names.sort();
    Ok(names)
}
