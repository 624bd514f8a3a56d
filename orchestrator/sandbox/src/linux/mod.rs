//! Linux: Landlock for files, seccomp for the rest, and a supervisor for calls that need a closer look.

mod family;
mod files;
mod privileges;
mod supervisor;
mod syscalls;

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::errno::Errno;
use nix::unistd::Pid;

pub use family::Family;

use crate::plan::{Confinement, Plan};
use crate::{Layer, check, launcher};

pub const DESCRIPTORS: &str = "/proc/self/fd";
pub const LOCALE: &str = "C.UTF-8";
pub const PATH: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin"];

/// The Landlock levels from which the kernel itself guards these.
const ABI_TRUNCATE: i32 = 3;
const ABI_SIGNALS: i32 = 6;
const ABI_UNIX_SOCKETS: i32 = 9;

/// This names the running image, even after an upgrade has replaced or removed its file.
pub fn own_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

fn spawn_confined(mut command: Command, confinement: &Confinement, plan: &Plan) -> io::Result<Pid> {
    let abi = files::abi(confinement.max_landlock_abi)
        .map_err(|error| io::Error::other(format!("Landlock is not available: {error}")))?;
    // Here and not in the child, so that the supervisor can do nothing that the command's account could not.
    privileges::drop_all()?;
    let mut ruleset = Some(files::ruleset(confinement, abi)?);
    let filters = syscalls::Filters::new(abi, confinement.network).map_err(io::Error::other)?;
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: the launcher has one thread so far, so its forked child may do anything.
    unsafe {
        command.pre_exec(move || {
            privileges::limit_resources()?;
            ruleset.take().ok_or(Errno::EINVAL)?.restrict_self().map_err(io::Error::other)?;
            match filters.apply()? {
                Some(listener) => supervisor::hand_over(&listener, &theirs),
                None => Ok(()),
            }
        });
    }
    let head = launcher::spawn(command, plan)?;
    // Without its supervisor the command's guarded calls fail, which is safe.
    let _ = supervisor::start(&ours, confinement.write.clone());
    Ok(head)
}

pub fn layers() -> Vec<Layer> {
    let landlock = match files::abi(check::max_landlock_abi()) {
        Ok(abi @ ABI_UNIX_SOCKETS..) => Layer::present("Landlock", format!("ABI {abi}")),
        Ok(abi) => Layer::present("Landlock", format!("ABI {abi}; seccomp covers what it lacks")),
        Err(Errno::EOPNOTSUPP) => {
            Layer::missing("Landlock", "turned off", "add `landlock` to the kernel's `lsm=` boot parameter")
        }
        Err(error) => Layer::missing(
            "Landlock",
            format!("not available ({})", error.desc()),
            "use Linux 5.13 or later, and allow the landlock system calls in the container's profile \
             or the systemd unit (`SystemCallFilter=@sandbox`)",
        ),
    };
    let seccomp = match syscalls::supports(libc::SECCOMP_RET_ERRNO) {
        Ok(()) => Layer::present("seccomp", "filters system calls"),
        Err(error) => Layer::missing(
            "seccomp",
            format!("not available ({})", error.desc()),
            "use a kernel built with CONFIG_SECCOMP_FILTER, and allow the `seccomp` system call",
        ),
    };
    let proc = match std::fs::read_dir(DESCRIPTORS) {
        Ok(_) => Layer::present("/proc", "finds every process of a call"),
        Err(error) => Layer::missing("/proc", format!("not readable ({error})"), "mount procfs on /proc"),
    };
    vec![landlock, seccomp, proc, Layer { required: false, ..supervisor::layer() }]
}
