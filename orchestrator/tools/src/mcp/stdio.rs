//! An MCP server as a child process. It is trusted, so it is not confined, but it cannot outlive Drover.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use drover_sandbox::{Error, Program, Streams, Tethered, find_program};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::McpConfig;
use crate::arguments::blocking;

/// All that a server inherits without asking.
pub const BASICS: [&str; 9] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const STDERR_BYTES: usize = 4096;
const STDERR_LINES: usize = 5;
/// A server that has closed its output is usually about to exit.
const EXIT_WAIT: Duration = Duration::from_millis(500);

pub struct Process {
    tether: Tethered,
    stderr: Arc<Mutex<Vec<u8>>>,
    drain: AbortOnDropHandle<()>,
}

impl Process {
    pub async fn start(
        command: &Path,
        config: &McpConfig,
    ) -> Result<(Self, (ChildStdout, ChildStdin)), String> {
        let (command, config) = (command.to_owned(), config.clone());
        let program = blocking(move || program(&command, config)).await?;
        let (tether, Streams { stdin, stdout, stderr }) =
            Tethered::spawn(program).await.map_err(|error| error.to_string())?;
        let kept = Arc::default();
        let drain = AbortOnDropHandle::new(tokio::spawn(keep_end(stderr, Arc::clone(&kept))));
        Ok((Self { tether, stderr: kept, drain }, (stdout, stdin)))
    }

    /// Adds the server's exit status and last words to a problem.
    pub async fn explain(&mut self, mut problem: String) -> String {
        match timeout(EXIT_WAIT, self.tether.wait()).await {
            Ok(Ok(exit)) => problem += &format!(" ({exit})"),
            Ok(Err(error)) => problem = error.to_string(),
            Err(_) => {}
        }
        if !self.drain.is_finished() {
            let _ = timeout(EXIT_WAIT, &mut self.drain).await;
        }
        let stderr = String::from_utf8_lossy(&self.stderr.lock()).into_owned();
        let lines: Vec<_> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        match &lines[lines.len().saturating_sub(STDERR_LINES)..] {
            [] => problem,
            last => format!("{problem}. Its last output: {}", last.join(" | ")),
        }
    }

    pub async fn stop(mut self, patience: Duration) {
        if timeout(patience, self.tether.wait()).await.is_err() {
            let _ = self.tether.stop().await;
        }
    }
}

fn program(command: &Path, config: McpConfig) -> Result<Program, String> {
    let mut env = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
    env.extend(BASICS.iter().filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?))));
    for name in config.pass_env {
        let unset = |_| format!("`pass_env` names {name}, which is not set in the service's environment");
        env.insert(name.clone(), std::env::var(&name).map_err(unset)?);
    }
    env.extend(config.env);

    let search = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    let path = find_program(command, search).map_err(|error| match &error {
        Error::NotFound { program, .. } if program.contains(' ') => {
            format!("{error}. Put only the program in `command`, and its arguments in `args`")
        }
        Error::NotFound { .. } => {
            format!("{error}. Give `command` as a whole path, or set PATH in its `env`")
        }
        _ => error.to_string(),
    })?;
    let cwd = config.cwd.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| "/".into());
    if !cwd.is_dir() {
        return Err(format!("its `cwd`, {}, is not a folder", cwd.display()));
    }
    Ok(Program { path, args: config.args, env, cwd })
}

/// Reads for ever, since a server with a full pipe would stall.
async fn keep_end(mut stderr: ChildStderr, kept: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; STDERR_BYTES];
    while let Ok(count @ 1..) = stderr.read(&mut buffer).await {
        let mut kept = kept.lock();
        kept.extend_from_slice(&buffer[..count]);
        let excess = kept.len().saturating_sub(STDERR_BYTES);
        kept.drain(..excess);
    }
}
