//! The seam between the tools and whatever runs their code.

use std::path::PathBuf;
use std::{fmt, io};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

/// Somewhere to run untrusted commands, with a work folder of its own.
#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Runs the command in the work folder, sending its stdout and stderr as they come.
    /// None of its processes outlives the future, whether that ends or is dropped.
    async fn run(&self, command: Command, output: mpsc::Sender<Vec<u8>>) -> Result<Exit, Error>;

    /// Whether the path of a program on this machine means anything inside.
    fn has_host_programs(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// A bare name such as `python3`, unless the sandbox [has host programs](Sandbox::has_host_programs).
    pub program: String,
    pub args: Vec<String>,
    pub stdin: Vec<u8>,
    /// Folders that this command needs to read, such as its skill. Their paths hold no symlinks.
    pub read: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The status as a shell reports it.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
        }
    }
}

/// Why a command did not run to its end. One that ran and failed is an [`Exit`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{program}` was not found; the PATH searched was {path}")]
    NotFound { program: String, path: String },
    #[error("{0}")]
    Start(String),
    #[error("the command was stopped, because {0}")]
    Stopped(String),
    #[error("the launcher failed: {0}")]
    Launcher(#[from] io::Error),
}
