//! Changes a file's mode, owner, times or length for the command, if the file is in a writable folder.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, openat};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, chown, truncate};

use super::listener::{Call, Reply};
use crate::linux::syscalls::SYS_FCHMODAT2;

/// A file as a call names it. `path` is an address; without one, `folder` is the file itself.
struct Target {
    folder: i32,
    path: Option<u64>,
    flags: i32,
}

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times { address: u64 },
    Length(u64),
}

pub fn answer(call: &Call, writable: &[PathBuf]) -> Option<Result<Reply, Errno>> {
    let [a, b, c, d, e, _] = call.args;
    let at = |flags: u64| Target { folder: a as i32, path: Some(b), flags: flags as i32 };
    let named = |flags| Target { folder: libc::AT_FDCWD, path: Some(a), flags };
    let opened = Target { folder: a as i32, path: None, flags: 0 };
    let (target, change) = match call.number {
        libc::SYS_fchmod => (opened, Change::Mode(b)),
        libc::SYS_fchmodat => (at(0), Change::Mode(c)),
        SYS_FCHMODAT2 => (at(d), Change::Mode(c)),
        libc::SYS_fchown => (opened, Change::Owner(b, c)),
        libc::SYS_fchownat => (at(e), Change::Owner(c, d)),
        libc::SYS_utimensat if b == 0 => (opened, Change::Times { address: c }),
        libc::SYS_utimensat => (at(d), Change::Times { address: c }),
        libc::SYS_truncate => (named(0), Change::Length(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named(0), Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (named(0), Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (named(libc::AT_SYMLINK_NOFOLLOW), Change::Owner(b, c)),
        _ => return None,
    };
    Some(resolve(call, &target).and_then(|file| apply(call, &file, change, writable)).map(|()| Reply::Done))
}

/// The check and the change both go through `file`, so nothing can be swapped in between.
fn apply(call: &Call, file: &OwnedFd, change: Change, writable: &[PathBuf]) -> Result<(), Errno> {
    let handle = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let real = fs::read_link(&handle).map_err(|_| Errno::EPERM)?;
    if !writable.iter().any(|folder| real.starts_with(folder)) {
        return Err(Errno::EPERM);
    }
    match change {
        Change::Mode(mode) => {
            // A set-id program left in a project would lend the service's account to whoever runs it.
            let is_folder = fstat(file)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
            let mode = Mode::from_bits_truncate(mode as u32 & if is_folder { 0o3777 } else { 0o777 });
            fchmodat(AT_FDCWD, &handle, mode, FchmodatFlags::FollowSymlink)
        }
        Change::Owner(user, group) => {
            let (user, group) = (Uid::from_raw(user as u32), Gid::from_raw(group as u32));
            match chown(&handle, Some(user), Some(group)) {
                // `tar` and `cp -p` expect root to succeed, though here it has no power to give files away.
                Err(Errno::EPERM) if Uid::effective().is_root() => Ok(()),
                result => result,
            }
        }
        Change::Times { address } => {
            let (accessed, modified) = read_times(call, address)?;
            utimensat(AT_FDCWD, &handle, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
        Change::Length(length) => truncate(&handle, length.cast_signed()),
    }
}

/// Finds the file as the caller would.
fn resolve(call: &Call, target: &Target) -> Result<OwnedFd, Errno> {
    let handle = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let caller = PathBuf::from(format!("/proc/{}", call.thread));
    let folder = || match target.folder {
        libc::AT_FDCWD => open(&caller.join("cwd"), handle, Mode::empty()),
        number => open(&caller.join(format!("fd/{number}")), handle, Mode::empty()).map_err(|_| Errno::EBADF),
    };
    let Some(address) = target.path else { return folder() };
    let path = call.read_path(address)?;
    if path == Path::new("") && target.flags & libc::AT_EMPTY_PATH != 0 {
        return folder();
    }
    let flags =
        if target.flags & libc::AT_SYMLINK_NOFOLLOW == 0 { handle } else { handle | OFlag::O_NOFOLLOW };
    match path.strip_prefix("/proc/self") {
        // The C library reaches open files this way.
        Ok(rest) => open(&caller.join(rest), flags, Mode::empty()),
        Err(_) if path.is_absolute() => open(&path, flags, Mode::empty()),
        Err(_) => openat(folder()?, &path, flags, Mode::empty()),
    }
}

fn read_times(call: &Call, address: u64) -> Result<(TimeSpec, TimeSpec), Errno> {
    if address == 0 {
        return Ok((TimeSpec::UTIME_NOW, TimeSpec::UTIME_NOW));
    }
    let bytes = call.read(address, 32)?;
    let numbers: Vec<i64> = bytes.as_chunks().0.iter().map(|&chunk| i64::from_ne_bytes(chunk)).collect();
    match numbers[..] {
        [a, b, c, d] => Ok((TimeSpec::new(a, b), TimeSpec::new(c, d))),
        _ => Err(Errno::EFAULT),
    }
}
