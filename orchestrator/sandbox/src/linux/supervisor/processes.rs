//! Signals, limits and priorities may be aimed at the command's own processes only.

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpgid};

use super::listener::{Call, Reply};
use crate::linux::family;

const IOPRIO_WHO_PROCESS: i32 = 1;

pub fn answer(call: &Call) -> Option<Result<Reply, Errno>> {
    let [first, second, ..] = call.args.map(|argument| argument as i32);
    let allowed = match call.number {
        libc::SYS_kill if first < 0 => group(call, first.wrapping_neg()),
        libc::SYS_kill
        | libc::SYS_tkill
        | libc::SYS_tgkill
        | libc::SYS_rt_sigqueueinfo
        | libc::SYS_rt_tgsigqueueinfo
        | libc::SYS_prlimit64
        | libc::SYS_sched_setaffinity
        | libc::SYS_sched_setscheduler
        | libc::SYS_sched_setparam
        | libc::SYS_sched_setattr => task(first),
        libc::SYS_setpriority if first == libc::PRIO_PROCESS as i32 => task(second),
        libc::SYS_ioprio_set if first == IOPRIO_WHO_PROCESS => task(second),
        _ => return None,
    };
    Some(allowed.map(|()| Reply::Proceed))
}

/// Zero means the caller, or its group.
fn task(id: i32) -> Result<(), Errno> {
    match id {
        ..0 => Err(Errno::EINVAL),
        0 => Ok(()),
        _ if family::contains(Pid::from_raw(id)) => Ok(()),
        _ => Err(refusal(id)),
    }
}

fn group(call: &Call, id: i32) -> Result<(), Errno> {
    if id <= 1 {
        return Err(Errno::EPERM);
    }
    let group = Pid::from_raw(id);
    // A group outlives its leader, whose children are then the launcher's.
    let mut members = family::children().into_iter().chain([call.thread]);
    if family::contains(group) || members.any(|member| getpgid(Some(member)) == Ok(group)) {
        return Ok(());
    }
    Err(refusal(-id))
}

/// Programs probe with signal zero to learn that a child has gone, so tell that case apart.
fn refusal(target: i32) -> Errno {
    kill(Pid::from_raw(target), None).err().unwrap_or(Errno::EPERM)
}
