//! The orchestrator's end of a launcher.

use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use crate::plan::{Environment, LAUNCHER_FLAG, Outcome, Plan};
use crate::{Error, Exit, launcher};

/// Short enough that a program is gone within two seconds of the orchestrator's death.
const GRACE: Duration = Duration::from_secs(1);

/// A running program that dies, with all that it started, when this value or this process does.
pub struct Tethered {
    launcher: Child,
    socket: UnixStream,
    reply: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    /// The whole environment: nothing is inherited.
    pub env: Environment,
    pub cwd: PathBuf,
}

pub struct Streams {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Tethered {
    /// Starts a trusted program, unconfined. When its time comes it gets SIGTERM and a second to obey.
    pub async fn spawn(program: Program) -> Result<(Self, Streams), Error> {
        let plan = Plan { program, confinement: None, grace: GRACE };
        let (mut this, stdin) = Self::start(&plan, Stdio::piped(), Stdio::piped()).await?;
        let (stdout, stderr) =
            this.launcher.stdout.take().zip(this.launcher.stderr.take()).ok_or_else(no_pipe)?;
        Ok((this, Streams { stdin, stdout, stderr }))
    }

    pub(crate) async fn start(
        plan: &Plan,
        stdout: Stdio,
        stderr: Stdio,
    ) -> Result<(Self, ChildStdin), Error> {
        let mut line = serde_json::to_vec(plan).map_err(io::Error::from)?;
        line.push(b'\n');
        let (mut socket, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let descriptor = theirs.as_raw_fd();

        let mut command = tokio::process::Command::new(launcher::path()?);
        command.arg0("drover-launcher").arg(LAUNCHER_FLAG).arg(descriptor.to_string());
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        // SAFETY: `setsid` and `fcntl` are async-signal-safe, and `theirs` is open until after the spawn.
        unsafe {
            command.pre_exec(move || {
                // A session of its own: no terminal, and a signal to our group leaves it alive to clean up.
                nix::unistd::setsid()?;
                nix::errno::Errno::result(libc::fcntl(descriptor, libc::F_SETFD, 0))?;
                Ok(())
            });
        }
        let mut launcher = command.spawn()?;
        drop((command, theirs));
        socket.write_all(&line).await?;
        let stdin = launcher.stdin.take().ok_or_else(no_pipe)?;
        Ok((Self { launcher, socket, reply: Vec::new() }, stdin))
    }

    /// Waits until the program has ended and all that it started is dead. Safe to cancel and to repeat.
    pub async fn wait(&mut self) -> Result<Exit, Error> {
        self.socket.read_to_end(&mut self.reply).await?;
        let status = self.launcher.wait().await?;
        match serde_json::from_slice::<Outcome>(&self.reply) {
            Ok(outcome) => outcome.map_err(Error::Start),
            Err(_) => Err(io::Error::other(format!("it ended without a report ({status})")).into()),
        }
    }

    /// Stops the program as dropping would, and waits for that.
    pub async fn stop(&mut self) -> Result<Exit, Error> {
        // This fails only if the launcher has gone already.
        let _ = self.socket.shutdown().await;
        self.wait().await
    }
}

fn no_pipe() -> io::Error {
    io::Error::other("a standard stream was not piped")
}
