//! Removes a folder that untrusted code has filled.
//!
//! `remove_dir_all` stops at a folder without permissions, and needs a stack frame and a descriptor for each
//! level. This empties the top folder's subfolders into it until nothing is left, and follows no symlink.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::beneath::NO_LINKS;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(NO_LINKS);
/// A cancelled call's processes may still be writing for a moment.
const RETRIES: u32 = 20;

pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = open(path, FOLDER, Mode::empty())?;
    let mut failures = 0;
    loop {
        let names = list(&top)?;
        if names.is_empty() {
            return std::fs::remove_dir(path);
        }
        match names.iter().map(|name| remove_entry(&top, name)).fold(Ok(()), Result::and) {
            Ok(()) => {}
            Err(errno) if failures == RETRIES => return Err(errno.into()),
            Err(_) => {
                failures += 1;
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

fn remove_entry(top: &OwnedFd, name: &CStr) -> Result<(), Errno> {
    if unlink_or_unlock(top, name) {
        return Ok(());
    }
    let folder = openat(top, name, FOLDER, Mode::empty())?;
    for child in list(&folder)? {
        if !unlink_or_unlock(&folder, &child) {
            renameat(&folder, child.as_c_str(), top, uuid::Uuid::new_v4().to_string().as_str())?;
        }
    }
    unlinkat(top, name, UnlinkatFlags::RemoveDir)
}

/// Returns whether the entry is gone. What remains is a folder, now open to its owner.
fn unlink_or_unlock(folder: &OwnedFd, name: &CStr) -> bool {
    let gone = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir).is_ok();
    if !gone {
        let _ = fchmodat(folder, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
    }
    gone
}

fn list(folder: impl AsFd) -> Result<Vec<CString>, Errno> {
    let mut folder = Dir::openat(folder, ".", FOLDER, Mode::empty())?;
    let names = folder.iter().flatten().map(|entry| entry.file_name().to_owned());
    Ok(names.filter(|name| ![c".", c".."].contains(&name.as_c_str())).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use nix::sys::stat::mkdirat;

    use super::*;

    #[test]
    fn it_removes_deep_and_locked_folders_but_not_what_links_point_to() {
        let scratch = tempfile::tempdir().unwrap();
        let (top, kept) = (scratch.path().join("top"), scratch.path().join("kept/file"));
        fs::create_dir_all(top.join("locked/inner")).unwrap();
        fs::create_dir_all(&kept).unwrap();
        symlink(kept.parent().unwrap(), top.join("locked/link")).unwrap();
        fs::set_permissions(top.join("locked"), fs::Permissions::from_mode(0o000)).unwrap();
        let mut level = open(&top, FOLDER, Mode::empty()).unwrap();
        for _ in 0..3000 {
            mkdirat(&level, "deeper", Mode::S_IRWXU).unwrap();
            level = openat(&level, "deeper", FOLDER, Mode::empty()).unwrap();
        }

        remove_tree(&top).unwrap();
        assert!(!top.exists() && kept.exists());
    }
}
