//! The seccomp filters: what Landlock does not cover, or not at this level.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::c_long;
use nix::errno::Errno;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::{ABI_SIGNALS, ABI_TRUNCATE, ABI_UNIX_SOCKETS};

// These are newer than libc's tables, and the same on every architecture.
pub const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

pub struct Filters {
    fixed: Vec<BpfProgram>,
    supervised: BpfProgram,
    /// Takes the place of `supervised` where no supervisor can listen.
    unsupervised: BpfProgram,
}

impl Filters {
    pub fn new(abi: i32, network: bool) -> Result<Self, BackendError> {
        let refuse = |errno: i32| libc::SECCOMP_RET_ERRNO | errno.cast_unsigned();
        Ok(Self {
            fixed: vec![
                no_x32(),
                forbidden(abi, network).compile(refuse(libc::EPERM))?,
                absent(abi).compile(refuse(libc::ENOSYS))?,
                attributes().compile(refuse(libc::EOPNOTSUPP))?,
            ],
            supervised: with_served_files(guarded(abi)).compile(libc::SECCOMP_RET_USER_NOTIF)?,
            unsupervised: guarded(abi).compile(refuse(libc::EPERM))?,
        })
    }

    /// Filters this process, and returns the supervisor's end if there can be one.
    pub fn apply(&self) -> io::Result<Option<OwnedFd>> {
        for program in &self.fixed {
            install(program, 0)?;
        }
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // The second flag, from Linux 5.19, keeps a signal from interrupting a call that the supervisor has begun.
        let listener = install(&self.supervised, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| install(&self.supervised, listen));
        match listener {
            // SAFETY: the kernel has just made this descriptor for us.
            Ok(descriptor) => Ok(Some(unsafe { OwnedFd::from_raw_fd(descriptor) })),
            // A process can have one listener, and a container runtime may be it.
            Err(_) => Ok(install(&self.unsupervised, 0).map(|_| None)?),
        }
    }
}

fn forbidden(abi: i32, network: bool) -> Calls {
    use libc::*;
    const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
    const FS_IOC_ENABLE_VERITY: u32 = 0x4080_6685;
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    const F_SETOWN_EX: i32 = 15;
    let mut calls = Calls::default();
    // Other processes' memory, keys and queues.
    calls.all(&[SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd]);
    calls.all(&[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_syslog, SYS_mq_open, SYS_mq_unlink]);
    calls.all(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]);
    calls.all(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl]);
    // Large parts of the kernel that scripts do not need.
    calls.all(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init, SYS_setns, SYS_unshare]);
    calls.when(SYS_clone, &[has(0, CLONE_NEWUSER, CLONE_NEWUSER)]);
    // That would make a child of the launcher that sends it a signal of the caller's choice.
    calls.when(SYS_clone, &[has(0, CLONE_PARENT, CLONE_PARENT)]);
    for request in [TIOCSTI as u32, FS_IOC_SETFLAGS as u32, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY] {
        calls.when(SYS_ioctl, &[is(1, request.cast_signed())]);
    }
    #[cfg(target_arch = "x86_64")]
    calls.all(&[SYS_utime, SYS_utimes, SYS_futimesat]);

    let mut families = Vec::new();
    if network {
        families.extend([is_not(0, AF_INET), is_not(0, AF_INET6)]);
    }
    if abi >= ABI_UNIX_SOCKETS {
        families.push(is_not(0, AF_UNIX));
    } else {
        // A datagram pair can still send to any named socket. asyncio needs a stream pair.
        calls.when(SYS_socketpair, &[has(1, 0xf, SOCK_DGRAM)]);
        calls.when(SYS_socketpair, &[has(1, 0xf, SOCK_RAW)]);
    }
    calls.when(SYS_socket, &families);
    calls.when(SYS_socketpair, &[is_not(0, AF_UNIX)]);

    if abi < ABI_SIGNALS {
        // A file's owner is sent SIGIO.
        calls.when(SYS_fcntl, &[is(1, F_SETOWN)]);
        calls.when(SYS_fcntl, &[is(1, F_SETOWN_EX)]);
        calls.when(SYS_ioctl, &[is(1, FIOSETOWN.cast_signed())]);
        calls.when(SYS_ioctl, &[is(1, SIOCSPGRP.cast_signed())]);
    }
    if abi < ABI_TRUNCATE {
        // O_TRUNC empties a file even when it is not opened for writing.
        for mode in [O_RDONLY, O_WRONLY | O_RDWR] {
            calls.when_opening(O_TRUNC | 3, O_TRUNC | mode);
        }
    }
    calls
}

/// Calls whose arguments a filter cannot see. Told that they do not exist, libraries use older ones.
fn absent(abi: i32) -> Calls {
    use libc::*;
    let mut calls = Calls::default();
    calls.all(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3]);
    if abi < ABI_SIGNALS {
        calls.all(&[SYS_pidfd_send_signal]);
    }
    if abi < ABI_TRUNCATE {
        calls.all(&[SYS_openat2]);
    }
    calls
}

/// Extended attributes include access lists. Copying tools carry on when told that there are none.
fn attributes() -> Calls {
    use libc::*;
    let mut calls = Calls::default();
    calls.all(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT, SYS_FILE_SETATTR]);
    calls.all(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_REMOVEXATTRAT]);
    calls
}

/// Calls that are fine on the command's own files and processes only.
fn guarded(abi: i32) -> Calls {
    use libc::*;
    let mut calls = Calls::default();
    calls.all(&[SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat]);
    #[cfg(target_arch = "x86_64")]
    calls.all(&[SYS_chmod, SYS_chown, SYS_lchown]);
    for call in
        [SYS_prlimit64, SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr]
    {
        calls.when(call, &[is_not(0, 0)]);
    }
    calls.all(&[SYS_setpriority, SYS_ioprio_set]);
    if abi < ABI_SIGNALS {
        calls.all(&[SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo]);
    }
    if abi < ABI_TRUNCATE {
        calls.all(&[SYS_truncate]);
    }
    calls
}

/// Adds the calls behind `sem_open` and `shm_open`, and the way that Node opens `/proc/self/stat`.
fn with_served_files(mut calls: Calls) -> Calls {
    use libc::*;
    // A filter cannot see the path, and each match costs a round trip. Folder walks and `grep` use other flags.
    calls.when_opening(3 | O_DIRECTORY | O_PATH | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK, O_RDONLY);
    calls.when_opening(3, O_RDWR);
    calls.all(&[SYS_linkat]);
    calls.when(SYS_unlinkat, &[is(0, AT_FDCWD), is(2, 0)]);
    #[cfg(target_arch = "x86_64")]
    calls.all(&[SYS_link, SYS_unlink]);
    calls
}

/// x32 calls pass for x86-64 but have other numbers, so they would slip past every list.
fn no_x32() -> BpfProgram {
    use libc::*;
    let step = |code: u32, k, jt, jf| seccompiler::sock_filter { code: code as u16, k, jt, jf };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 0x4000_0000, 0, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS.cast_unsigned(), 0, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0, 0),
    ]
}

/// A test of the low 32 bits of an argument, which are all that the kernel reads of an `int`.
#[derive(Clone)]
struct Test(u8, SeccompCmpOp, i32);

fn is(argument: u8, value: i32) -> Test {
    Test(argument, SeccompCmpOp::Eq, value)
}

fn is_not(argument: u8, value: i32) -> Test {
    Test(argument, SeccompCmpOp::Ne, value)
}

fn has(argument: u8, mask: i32, value: i32) -> Test {
    Test(argument, SeccompCmpOp::MaskedEq(mask.cast_unsigned().into()), value)
}

/// For each call, the cases that match: each a list of tests that must all hold.
#[derive(Default)]
struct Calls(BTreeMap<c_long, Vec<Vec<Test>>>);

impl Calls {
    fn all(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    fn when(&mut self, call: c_long, tests: &[Test]) {
        match tests {
            [] => self.all(&[call]),
            _ => self.0.entry(call).or_default().push(tests.to_vec()),
        }
    }

    fn when_opening(&mut self, mask: i32, flags: i32) {
        self.when(libc::SYS_openat, &[has(2, mask, flags)]);
        #[cfg(target_arch = "x86_64")]
        self.when(libc::SYS_open, &[has(1, mask, flags)]);
    }

    fn compile(self, verdict: u32) -> Result<BpfProgram, BackendError> {
        let condition = |Test(argument, operation, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value.cast_unsigned().into())
        };
        let rule =
            |tests: Vec<Test>| SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?);
        let mut rules = BTreeMap::new();
        for (call, cases) in self.0 {
            rules.insert(call, cases.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        // seccompiler cannot say "notify", so compile with a stand-in and put the verdict in its place.
        let architecture = std::env::consts::ARCH.try_into()?;
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trap, architecture)?;
        let mut program = BpfProgram::try_from(filter)?;
        for sock_filter { code, k, .. } in &mut program {
            if u32::from(*code) == libc::BPF_RET | libc::BPF_K && *k == libc::SECCOMP_RET_TRAP {
                *k = verdict;
            }
        }
        Ok(program)
    }
}

fn install(program: &BpfProgram, flags: libc::c_ulong) -> Result<i32, Errno> {
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: the two `sock_filter` types share the kernel's layout, and the kernel only reads the program.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) };
    Errno::result(result).map(|descriptor| descriptor as i32)
}

/// Whether filters here can give this verdict.
pub fn supports(verdict: u32) -> Result<(), Errno> {
    // SAFETY: the call only reads `verdict`.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &verdict) };
    Errno::result(result).map(drop)
}
