//! Replaces a file's content, keeping its mode and owner.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::beneath;

/// By the mode alone, because code has none of root's powers either.
pub fn may_write(file: &Metadata) -> bool {
    let in_group = || nix::unistd::getegid().as_raw() == file.gid() || supplementary_group(file.gid());
    let bit = match () {
        () if nix::unistd::geteuid().as_raw() == file.uid() => 0o200,
        () if in_group() => 0o020,
        () => 0o002,
    };
    file.mode() & bit != 0
}

#[cfg(target_os = "linux")]
fn supplementary_group(group: u32) -> bool {
    nix::unistd::getgroups().is_ok_and(|groups| groups.contains(&group.into()))
}

#[cfg(not(target_os = "linux"))]
fn supplementary_group(_: u32) -> bool {
    false
}

/// Writes beside the file and renames, so a crash or a full disk leaves the old content whole.
pub fn write(folder: &OwnedFd, name: &Path, content: &[u8], before: Option<&Metadata>) -> io::Result<()> {
    let draft = format!(".drover-{}", uuid::Uuid::new_v4().simple());
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | beneath::NO_LINKS;
    let mode = Mode::from_bits_truncate(if before.is_some() { 0o600 } else { 0o666 });
    let mut file = File::from(openat(folder, draft.as_str(), flags, mode)?);
    let mut finish = || {
        file.write_all(content)?;
        if let Some(before) = before {
            // Only root can keep another's ownership.
            let _ = fchown(&file, Some(before.uid()), Some(before.gid()))
                .or_else(|_| fchown(&file, None, Some(before.gid())));
            file.set_permissions(Permissions::from_mode(before.mode() & 0o777))?;
        }
        file.sync_all()?;
        let version = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let now = beneath::open_in(folder, name).and_then(|file| file.metadata()).ok();
        if now.as_ref().map(version) != before.map(version) {
            return Err(io::Error::other("something else changed it meanwhile; read it again"));
        }
        Ok(renameat(folder, draft.as_str(), folder, name)?)
    };
    finish().inspect_err(|_| {
        let _ = unlinkat(folder, draft.as_str(), UnlinkatFlags::NoRemoveDir);
    })
}
