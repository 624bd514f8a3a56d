//! The kernel's interface for answering another process's system calls: seccomp_unotify(2).

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

pub struct Listener(OwnedFd);

/// A system call whose caller waits for the answer.
pub struct Call<'a> {
    listener: &'a Listener,
    id: u64,
    pub thread: Pid,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

pub enum Reply {
    /// The kernel runs the call as usual.
    Proceed,
    /// The call returns zero.
    Done,
    /// The call returns this file.
    Opened(OwnedFd),
}

impl Listener {
    pub fn take_over(socket: &UnixStream) -> io::Result<Self> {
        with_message(-1, |message, slot| {
            let flags = libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT;
            // SAFETY: the message's buffers are live. `slot` then holds -1 or a descriptor that is new to us.
            unsafe {
                Errno::result(libc::recvmsg(socket.as_raw_fd(), message, flags))?;
                Ok(Self(OwnedFd::from_raw_fd(Errno::result(slot.read_unaligned())?)))
            }
        })
    }

    /// `None` once no process is left to ask.
    pub fn next(&self) -> Option<Call<'_>> {
        loop {
            let mut waiting = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            match poll(&mut waiting, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                Ok(_) if waiting[0].revents()?.contains(PollFlags::POLLIN) => {}
                _ => return None,
            }
            // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills a `seccomp_notif`.
            match unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) } {
                Ok(_) => {
                    let (thread, data) = (Pid::from_raw(notice.pid.cast_signed()), notice.data);
                    let number = data.nr.into();
                    return Some(Call { listener: self, id: notice.id, thread, number, args: data.args });
                }
                // The caller has died or been interrupted meanwhile.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(_) => return None,
            }
        }
    }

    /// # Safety
    /// `T` must be the structure that `request` takes.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: the caller vouches for the type.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
    }
}

impl Call<'_> {
    pub fn reply(self, reply: Result<Reply, Errno>) {
        let outcome = reply.and_then(|reply| match reply {
            Reply::Proceed => Ok((0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)),
            Reply::Done => Ok((0, 0)),
            Reply::Opened(file) => Ok((self.give(&file)?, 0)),
        });
        let (value, flags) = outcome.unwrap_or_default();
        let error = outcome.err().map_or(0, |errno| -(errno as i32));
        let mut response = libc::seccomp_notif_resp { id: self.id, val: value.into(), error, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`. It fails only if the caller has gone.
        let _ = unsafe { self.listener.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    fn give(&self, file: &OwnedFd) -> Result<RawFd, Errno> {
        let (srcfd, newfd_flags) = (file.as_raw_fd().cast_unsigned(), libc::O_CLOEXEC.cast_unsigned());
        let mut request = libc::seccomp_notif_addfd { id: self.id, flags: 0, srcfd, newfd: 0, newfd_flags };
        // SAFETY: this request reads a `seccomp_notif_addfd`.
        unsafe { self.listener.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    /// Up to `length` bytes of the caller's memory: fewer where its mapping ends.
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let memory = File::open(format!("/proc/{}/mem", self.thread)).map_err(|_| Errno::EPERM)?;
        // SAFETY: this request reads a `u64`. Success shows that the thread's id still means the caller.
        unsafe { self.listener.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id }) }?;
        let mut bytes = vec![0; length];
        let count = memory.read_at(&mut bytes, address).map_err(|_| Errno::EFAULT)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    pub fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        let mut bytes = self.read(address, libc::PATH_MAX as usize)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0).ok_or(Errno::ENAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }
}

/// Sends the listener from the command's process, where it is made, to the launcher.
pub fn hand_over(listener: &OwnedFd, socket: &UnixStream) -> io::Result<()> {
    with_message(listener.as_raw_fd(), |message, _| {
        // SAFETY: the message's buffers are live.
        Errno::result(unsafe { libc::sendmsg(socket.as_raw_fd(), message, 0) })?;
        Ok(())
    })
}

/// Lends out a one-byte message that carries `descriptor`, and the place of the descriptor in it.
fn with_message<T>(descriptor: RawFd, action: impl FnOnce(&mut libc::msghdr, *mut RawFd) -> T) -> T {
    const SIZE: u32 = size_of::<RawFd>() as u32;
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let mut control = [0_u64; 4];
    // SAFETY: a zeroed `msghdr` is valid, and `control` is aligned and has room for a header and a descriptor.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = &raw mut data;
        message.msg_iovlen = 1;
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = libc::CMSG_SPACE(SIZE) as _;
        let header = libc::CMSG_FIRSTHDR(&message);
        (*header).cmsg_level = libc::SOL_SOCKET;
        (*header).cmsg_type = libc::SCM_RIGHTS;
        (*header).cmsg_len = libc::CMSG_LEN(SIZE) as _;
        let slot = libc::CMSG_DATA(header).cast::<RawFd>();
        slot.write_unaligned(descriptor);
        action(&mut message, slot)
    }
}
