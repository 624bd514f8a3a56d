//! A private stand-in for `/dev/shm`, which Python's multiprocessing needs.
//!
//! The real folder holds other programs' memory and would outlive the call, so it is never granted.
//! Here a name leads to an anonymous file that goes with the launcher.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;

use super::listener::{Call, Reply};

const MAX_FILES: usize = 512;

#[derive(Default)]
pub struct SharedMemory(HashMap<OsString, OwnedFd>);

/// The file's name, if it is in `/dev/shm`.
pub fn name_in(path: &Path) -> Option<OsString> {
    path.file_name().filter(|_| path.parent() == Some(Path::new("/dev/shm"))).map(OsString::from)
}

impl SharedMemory {
    /// Any other path is left to the kernel, and so to Landlock.
    pub fn answer(&mut self, call: &Call) -> Option<Result<Reply, Errno>> {
        #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
        let [a, b, _, d, ..] = call.args;
        let name = |address| name_in(&call.read_path(address).ok()?);
        let reply = match call.number {
            libc::SYS_linkat => name(b).zip(name(d)).map(|(old, new)| self.link(&old, new)),
            libc::SYS_unlinkat => name(b).map(|name| self.unlink(&name)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => name(a).zip(name(b)).map(|(old, new)| self.link(&old, new)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => name(a).map(|name| self.unlink(&name)),
            _ => return None,
        };
        Some(reply.unwrap_or(Ok(Reply::Proceed)))
    }

    pub fn open(&mut self, name: OsString, flags: u64) -> Result<Reply, Errno> {
        let flags = OFlag::from_bits_truncate(flags as i32);
        if flags.contains(OFlag::O_CREAT) && (flags.contains(OFlag::O_EXCL) || !self.0.contains_key(&name)) {
            self.insert(name.clone(), memfd_create(c"shm", MFdFlags::MFD_CLOEXEC)?)?;
        }
        Ok(Reply::Opened(self.reopen(&name, flags & OFlag::O_TRUNC)?))
    }

    fn link(&mut self, old: &OsString, new: OsString) -> Result<Reply, Errno> {
        self.insert(new, self.reopen(old, OFlag::empty())?).map(|()| Reply::Done)
    }

    fn unlink(&mut self, name: &OsString) -> Result<Reply, Errno> {
        self.0.remove(name).map(|_| Reply::Done).ok_or(Errno::ENOENT)
    }

    fn insert(&mut self, name: OsString, file: OwnedFd) -> Result<(), Errno> {
        if self.0.contains_key(&name) {
            return Err(Errno::EEXIST);
        }
        if self.0.len() >= MAX_FILES {
            return Err(Errno::ENOSPC);
        }
        self.0.insert(name, file);
        Ok(())
    }

    /// Unlike a duplicate, this has an offset of its own.
    fn reopen(&self, name: &OsString, flags: OFlag) -> Result<OwnedFd, Errno> {
        let handle = format!("/proc/self/fd/{}", self.0.get(name).ok_or(Errno::ENOENT)?.as_raw_fd());
        open(handle.as_str(), flags | OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())
    }
}
