//! The launcher: a process that starts one program, and ends it and all its descendants.
//!
//! It stays outside the confinement, so the program cannot signal or trace it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::Pid;

use crate::plan::{LAUNCHER_FLAG, Outcome, Plan};
use crate::{Error, Exit, os};

static PATH: OnceLock<PathBuf> = OnceLock::new();

/// Call this first in `main`, before any thread starts. In a launcher it never returns.
pub fn run_launcher_if_asked() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_none_or(|flag| flag != LAUNCHER_FLAG) {
        if let Ok(path) = os::own_executable() {
            PATH.get_or_init(|| path);
        }
        return;
    }
    let descriptor = args.next().and_then(|text| text.to_str()?.parse::<RawFd>().ok());
    // SAFETY: `F_GETFD` only asks whether the descriptor is open.
    let Some(descriptor) = descriptor.filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0)
    else {
        eprintln!("{LAUNCHER_FLAG} is for Drover's own use");
        std::process::exit(2);
    };
    // SAFETY: the descriptor is open, and nothing else in this young process owns it.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    let outcome: Outcome = supervise(&socket).map_err(|error| error.to_string());
    // Nobody listens if the orchestrator has died.
    let _ = (&socket).write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
    std::process::exit(0);
}

pub(crate) fn path() -> Result<&'static Path, Error> {
    let missing =
        || Error::Start("this program has no launcher: it must call `run_launcher_if_asked`".into());
    PATH.get().map(PathBuf::as_path).ok_or_else(missing)
}

fn supervise(socket: &UnixStream) -> io::Result<Exit> {
    let mut reader = BufReader::new(socket.try_clone()?);
    let mut line = String::new();
    reader.read_line(&mut line)?;
    let plan: Plan = serde_json::from_str(&line)?;
    keep_descriptors_from_children()?;
    if let Some(confinement) = &plan.confinement {
        lower_limit(Resource::RLIMIT_CORE, 0)?;
        lower_limit(Resource::RLIMIT_FSIZE, confinement.max_file_bytes)?;
    }

    let signals = block_signals()?;
    let family = os::Family::start(&plan)?;
    let watcher = std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut reader, &mut io::sink());
        let _ = signal::kill(Pid::this(), Signal::SIGTERM);
    });

    let mut exit = None;
    while watcher.is_ok() && exit.is_none() && signals.wait() == Ok(Signal::SIGCHLD) {
        reap(family.head(), &mut exit);
    }
    if exit.is_none() && !plan.grace.is_zero() {
        let _ = signal::killpg(family.head(), Signal::SIGTERM);
        let deadline = Instant::now() + plan.grace;
        while reap(family.head(), &mut exit) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    // Each death can hand us new orphans, so go on until there are none.
    while family.kill() | reap(family.head(), &mut exit) {
        std::thread::sleep(Duration::from_millis(1));
    }
    watcher?;
    Ok(exit.unwrap_or(Exit::Signal(libc::SIGKILL)))
}

/// Collects the dead, noting how `head` ended. Returns whether any child is left.
fn reap(head: Pid, exit: &mut Option<Exit>) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: `status` is a valid place to write. nix's wrapper would lose real-time signals.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
            0 => return true,
            ..0 => return false,
            pid if pid != head.as_raw() || exit.is_some() => {}
            _ if libc::WIFEXITED(status) => *exit = Some(Exit::Code(libc::WEXITSTATUS(status))),
            _ => *exit = Some(Exit::Signal(libc::WTERMSIG(status))),
        }
    }
}

fn block_signals() -> io::Result<SigSet> {
    extern "C" fn nothing(_: libc::c_int) {}
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    for signal in &signals {
        // SAFETY: the handler does nothing. Without one, a signal that is ignored may never be waited for.
        unsafe { signal::signal(signal, SigHandler::Handler(nothing)) }?;
    }
    Ok(signals)
}

/// Whatever started the orchestrator may have left it open files and sockets.
fn keep_descriptors_from_children() -> io::Result<()> {
    for entry in std::fs::read_dir(os::DESCRIPTORS)? {
        if let Some(descriptor @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            // SAFETY: this only sets a flag, and fails harmlessly on a descriptor that has closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

pub(crate) fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let (soft, hard) = getrlimit(resource)?;
    Ok(setrlimit(resource, soft.min(limit), hard.min(limit))?)
}

/// A command for `program` with the plan's environment and folder, in a session of its own.
pub(crate) fn command(program: &Path, plan: &Plan) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(&plan.program.env).current_dir(&plan.program.cwd);
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            Ok(SigSet::empty().thread_set_mask()?)
        });
    }
    command
}

pub(crate) fn spawn(mut command: Command, plan: &Plan) -> io::Result<Pid> {
    let child = command.spawn().map_err(|error| {
        let (path, cwd) = (plan.program.path.display(), plan.program.cwd.display());
        io::Error::new(error.kind(), format!("could not start {path} in {cwd}: {error}"))
    })?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}
