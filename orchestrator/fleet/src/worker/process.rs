//! A worker's process: starting it, reading its log, and knowing how it ended.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use drover_chat::Error;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::sync::{mpsc, watch};

use super::program;

/// Short enough to travel whole in a gRPC status.
const TAIL_BYTES: usize = 1000;
const MAX_LINE_BYTES: u64 = 500;

/// Dropping the last handle kills the process.
#[derive(Clone)]
pub(crate) struct Process {
    pub pid: u32,
    kill: mpsc::Sender<String>,
    death: watch::Receiver<Option<Death>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Death {
    /// Continues "the worker …".
    pub reason: String,
    /// Killed outright, and not by us: the kernel does that when memory runs out.
    pub killed_from_outside: bool,
    /// It said that memory ran out.
    pub out_of_memory: bool,
    /// The end of its log.
    pub log: String,
}

impl Process {
    /// Gives our end of the worker's socket too. The worker sees only the GPUs in `gpu_uuids`.
    pub fn spawn(path: &Path, model: &str, gpu_uuids: &str) -> Result<(Self, UnixStream), Error> {
        let failed = |error: std::io::Error| program::cannot_run(path, &error);
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let mut child = program::command(path)
            .env("CUDA_VISIBLE_DEVICES", gpu_uuids)
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::piped())
            .spawn()
            .map_err(failed)?;
        let pid = child.id().unwrap_or_default();
        // Taken out, because `wait` would close it and the worker would take that for our death.
        let lifeline = child.stdin.take();
        let tail = Arc::new(Mutex::new(VecDeque::new()));
        let reading =
            child.stderr.take().map(|log| tokio::spawn(read_log(log, model.to_owned(), pid, tail.clone())));
        let (kill, mut asked) = mpsc::channel::<String>(1);
        let (report, death) = watch::channel(None);
        tokio::spawn(async move {
            let (reason, killed_from_outside) = tokio::select! {
                status = child.wait() => status.map_or_else(|error| (format!("was lost: {error}"), false), describe),
                reason = asked.recv() => {
                    // A worker may be too stuck to leave by itself.
                    let _ = child.kill().await;
                    (reason.unwrap_or_else(|| "was stopped".into()), false)
                }
            };
            drop(lifeline);
            let out_of_memory = match reading {
                // A child of the worker could hold the pipe open.
                Some(reading) => {
                    matches!(tokio::time::timeout(Duration::from_millis(500), reading).await, Ok(Ok(true)))
                }
                None => false,
            };
            let log = tail.lock().make_contiguous().join("\n");
            report.send_replace(Some(Death { reason, killed_from_outside, out_of_memory, log }));
        });
        Ok((Self { pid, kill, death }, ours))
    }

    /// `reason` continues "the worker …". The first one given counts.
    pub fn kill(&self, reason: impl Into<String>) {
        let _ = self.kill.try_send(reason.into());
    }

    /// Waits until the process has been reaped.
    pub async fn death(&self) -> Death {
        let mut death = self.death.clone();
        let known = death.wait_for(Option::is_some).await.ok().and_then(|death| death.clone());
        known.unwrap_or(Death {
            reason: "was stopped".into(),
            killed_from_outside: false,
            out_of_memory: false,
            log: String::new(),
        })
    }
}

impl Death {
    /// The reason, then the end of the log.
    pub fn report(&self) -> String {
        match self.log.as_str() {
            "" => format!("the worker {}", self.reason),
            log => format!("the worker {}. Its log ends:\n{log}", self.reason),
        }
    }
}

fn describe(status: ExitStatus) -> (String, bool) {
    match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        (_, Some(Signal::SIGKILL)) => ("was killed (SIGKILL), perhaps for lack of memory".into(), true),
        (_, Some(signal)) => (format!("died of {signal}"), false),
        (Some(code), _) => (format!("exited with status {code}"), false),
        _ => (format!("ended with {status}"), false),
    }
}

/// Says whether an error was for lack of memory. llama.cpp aborts on that, so no exit status could tell.
async fn read_log(log: ChildStderr, model: String, pid: u32, tail: Arc<Mutex<VecDeque<String>>>) -> bool {
    let mut log = BufReader::new(log);
    let (mut bytes, mut out_of_memory) = (Vec::new(), false);
    while (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await.is_ok_and(|read| read > 0) {
        // A model's metadata ends up here, and must not steer a terminal.
        let line: String = String::from_utf8_lossy(&bytes).chars().filter(|c| !c.is_control()).collect();
        bytes.clear();
        if line.trim().is_empty() {
            continue;
        }
        out_of_memory |= line.starts_with("ERROR") && line.contains("out of memory");
        // The runtime puts a request's id last.
        let (text, id) = line.rsplit_once(" request=").map_or((&*line, None), |(text, id)| (text, Some(id)));
        let span = id.map_or_else(tracing::Span::none, |id| tracing::error_span!("request", id = %id));
        tracing::debug!(target: "drover::worker", parent: &span, model, pid, "{}", text.trim_start_matches("DEBUG "));
        let mut tail = tail.lock();
        tail.push_back(text.to_owned());
        while tail.len() > 1 && tail.iter().map(|line| line.len() + 1).sum::<usize>() > TAIL_BYTES {
            tail.pop_front();
        }
    }
    out_of_memory
}
