//! A launcher thread that answers the system calls which a filter cannot judge by itself.
//!
//! Landlock does not guard a file's mode, owner or times, nor other processes' limits, nor (at older levels)
//! signals. Refusing those calls outright would break `chmod +x`, `tar`, `git` and `subprocess`.
//!
//! A caller can rewrite its memory after the broker has read it. So a call is let through only on the
//! strength of its registers, or where Landlock still judges it. The broker performs the others itself.

mod listener;
mod metadata;
mod processes;
mod shared_memory;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;

use listener::Listener;
pub use listener::hand_over;
use shared_memory::SharedMemory;

use crate::Layer;

/// Takes the listener that the command's process has handed over, and serves it until the launcher exits.
pub fn start(socket: &UnixStream, writable: Vec<PathBuf>) -> io::Result<()> {
    let listener = Listener::take_over(socket)?;
    std::thread::Builder::new().spawn(move || {
        let mut memory = SharedMemory::default();
        while let Some(call) = listener.next() {
            let reply = processes::answer(&call)
                .or_else(|| memory.answer(&call))
                .or_else(|| metadata::answer(&call, &writable))
                .unwrap_or(Err(Errno::EPERM));
            call.reply(reply);
        }
    })?;
    Ok(())
}

pub fn layer() -> Layer {
    const NAME: &str = "system call broker";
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
