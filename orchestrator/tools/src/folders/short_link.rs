//! A short path to a folder's `home`. A Unix socket's path has at most 103 bytes, and the state folder's may take them all.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

/// In the folder itself, out of the code's reach. It names the link, which so keeps its name and can be swept.
const RECORD: &str = "short-link";

/// A link in `/tmp` to `target`, or `None` if there can be none.
pub fn make(folder: &Path, target: &Path) -> Option<PathBuf> {
    // Either may exist already. The check that follows is what counts.
    let _ =
        symlink(format!("/tmp/drover-{:016x}", uuid::Uuid::new_v4().as_u64_pair().1), folder.join(RECORD));
    let link = fs::read_link(folder.join(RECORD)).ok()?;
    let _ = symlink(target, &link);
    // After a reboot another account could have taken the name.
    let is_ours = fs::symlink_metadata(&link).ok()?.uid() == nix::unistd::geteuid().as_raw();
    (is_ours && fs::read_link(&link).ok()? == target).then_some(link)
}

pub fn remove(folder: &Path) {
    let _ = fs::read_link(folder.join(RECORD)).and_then(fs::remove_file);
}
