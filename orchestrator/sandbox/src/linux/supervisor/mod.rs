//! A launcher thread that answers the system calls which a filter cannot judge by itself.
//!
//! Landlock does not guard a file's mode, owner or times, nor other processes' limits, nor (at older levels)
//! signals. Refusing those calls outright would break `chmod +x`, `tar`, `git` and `subprocess`.
//!
//! A caller can rewrite its memory after the supervisor has read it. So a call is let through only on the
//! strength of its registers, or where Landlock still judges it. The supervisor performs the others itself.

mod listener;
mod metadata;
mod own_status;
mod processes;
mod shared_memory;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;

pub use listener::hand_over;
use listener::{Call, Listener, Reply};
use shared_memory::{SharedMemory, name_in};

use crate::Layer;

/// Takes the listener that the command's process has handed over, and serves it until the launcher exits.
pub fn start(socket: &UnixStream, writable: Vec<PathBuf>) -> io::Result<()> {
    let listener = Listener::take_over(socket)?;
    std::thread::Builder::new().spawn(move || {
        let mut memory = SharedMemory::default();
        while let Some(call) = listener.next() {
            let reply = processes::answer(&call)
                .or_else(|| open(&call, &mut memory))
                .or_else(|| memory.answer(&call))
                .or_else(|| metadata::answer(&call, &writable))
                .unwrap_or(Err(Errno::EPERM));
            call.reply(reply);
        }
    })?;
    Ok(())
}

/// Any path but the few that are served here is left to the kernel, and so to Landlock.
fn open(call: &Call, memory: &mut SharedMemory) -> Option<Result<Reply, Errno>> {
    let (address, flags) = match call.number {
        libc::SYS_openat => (call.args[1], call.args[2]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => (call.args[0], call.args[1]),
        _ => return None,
    };
    let path = call.read_path(address).unwrap_or_default();
    let served = own_status::answer(call, &path).or_else(|| Some(memory.open(name_in(&path)?, flags)));
    Some(served.unwrap_or(Ok(Reply::Proceed)))
}

pub fn layer() -> Layer {
    const NAME: &str = "seccomp supervisor";
    const LOSS: &str = "not available, so code cannot use chmod, set file times or use multiprocessing";
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if super::syscalls::supports(libc::SECCOMP_RET_USER_NOTIF).is_err() {
        Layer::missing(NAME, LOSS, "use a kernel with seccomp user notification")
    } else if matches!(yama.trim(), "2" | "3") {
        Layer::missing(NAME, LOSS, "set the sysctl kernel.yama.ptrace_scope to 1")
    } else {
        Layer::present(NAME, "guards file modes and other processes, and gives each call its own /dev/shm")
    }
}
