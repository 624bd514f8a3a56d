//! Capabilities and resource limits.

use std::{fs, io};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::Resource;
use nix::sys::signal::Signal;

use crate::launcher::lower_limit;

/// The threads and processes that a command may add.
const MAX_TASKS: u64 = 2048;

/// Gives up every capability for good. With `no_new_privs`, not even root regains one by `exec`.
pub fn drop_all() -> io::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    prctl::set_no_new_privs()?;
    let mut header = [CAPABILITY_VERSION_3, 0];
    let sets = [0_u32; 6];
    // SAFETY: the arrays have the layout of a version 3 header (for this thread) and its two empty sets.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
    Ok(())
}

/// Runs in the command's own process.
pub fn limit_resources() -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // An address-space limit breaks Node and Go. So let the kernel pick this, not a model's worker,
    // when memory runs out. Some containers forbid the write.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    // The limit counts all of the account's tasks, so it starts from how many exist.
    match tasks_on_this_machine() {
        Some(tasks) => lower_limit(Resource::RLIMIT_NPROC, tasks + MAX_TASKS),
        None => Ok(()),
    }
}

fn tasks_on_this_machine() -> Option<u64> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_once('/')?.1.split_whitespace().next()?.parse().ok()
}
