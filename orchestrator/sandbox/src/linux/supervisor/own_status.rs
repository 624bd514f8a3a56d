//! A process's own figures in `/proc`, which Node reads for `process.memoryUsage()`.
//!
//! Landlock cannot name "the caller's own folder", and all of `/proc` would show other programs' command lines.

use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::listener::{Call, Reply};

const FILES: [&str; 3] = ["stat", "statm", "status"];

/// `None` unless the call opens one of those files.
pub fn answer(call: &Call, path: &Path) -> Option<Result<Reply, Errno>> {
    let name = path.strip_prefix("/proc/self").ok()?.to_str().filter(|name| FILES.contains(name))?;
    let own = format!("/proc/{}/{name}", call.thread);
    Some(open(own.as_str(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).map(Reply::Opened))
}
