//! The sandbox on this machine.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use crate::plan::{Confinement, Environment, Plan};
use crate::programs::{self, Python, find_program};
use crate::{Command, Error, Exit, Program, Sandbox, Tethered, check, os};

/// How long output may stay open after the launcher's report, if a process got away from it.
const STRAY_OUTPUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct LocalSandbox {
    pub policy: Arc<Policy>,
    /// The working directory. Like `temp`, a path without symlinks, which is checked at each run.
    pub work: PathBuf,
    /// `HOME`, which keeps caches out of the work folder.
    pub temp: PathBuf,
    /// `TMPDIR`: another path to `temp`, short enough for the Unix sockets that programs make in it.
    pub short_temp: PathBuf,
    /// Whether `work` can only be read.
    pub read_only: bool,
    /// No file can be written past this size.
    pub max_file_bytes: u64,
}

/// What every command may reach.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Readable besides the system's folders and the interpreter's.
    pub read: Vec<PathBuf>,
    /// Unreadable even inside a readable folder.
    pub hidden: Vec<PathBuf>,
    pub network: bool,
    /// What `python` and `python3` mean.
    pub python: Option<Python>,
    /// Keeps only the clean environment and the killing of leftover processes.
    pub unconfined: bool,
}

#[async_trait]
impl Sandbox for LocalSandbox {
    async fn run(&self, mut command: Command, output: mpsc::Sender<Vec<u8>>) -> Result<Exit, Error> {
        let input = std::mem::take(&mut command.stdin);
        let this = self.clone();
        let plan =
            tokio::task::spawn_blocking(move || this.plan(command)).await.map_err(std::io::Error::from)??;

        // One pipe for both streams keeps them in order.
        let (reader, writer) = std::io::pipe()?;
        let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        let (mut process, mut stdin) =
            Tethered::start(&plan, writer.try_clone()?.into(), writer.into()).await?;
        let feed = async move {
            // The command need not read its input.
            let _ = stdin.write_all(&input).await;
            drop(stdin);
            std::future::pending().await
        };
        let mut exit = None;
        let mut buffer = vec![0; 16 << 10];
        tokio::pin!(feed);
        loop {
            tokio::select! {
                biased;
                () = &mut feed => {}
                ended = process.wait(), if exit.is_none() => exit = Some(ended?),
                read = reader.read(&mut buffer) => match read? {
                    0 => break,
                    count => drop(output.send(buffer[..count].to_vec()).await),
                },
                () = tokio::time::sleep(STRAY_OUTPUT), if exit.is_some() => break,
            }
        }
        process.wait().await
    }

    fn has_host_programs(&self) -> bool {
        true
    }
}

impl LocalSandbox {
    fn plan(&self, command: Command) -> Result<Plan, Error> {
        let policy = &*self.policy;
        let python_folders = policy.python.iter().flat_map(|python| &python.folders);
        let mut read = real_paths(policy.read.iter().chain(python_folders));
        let mut search = self.search_path(&read);

        let path = match (&policy.python, command.program.as_str()) {
            (Some(python), "python" | "python3") => python.executable.clone(),
            (_, name) => {
                let wider = join(search.iter().cloned().chain(programs::host_path()));
                let path = find_program(Path::new(name), &wider)?;
                read.extend(real_paths(&programs::installation(&path)));
                search.extend(path.parent().map(Path::to_owned).filter(|folder| !search.contains(folder)));
                path
            }
        };
        read.extend(command.read);
        let mut write = vec![self.temp.clone()];
        (if self.read_only { &mut read } else { &mut write }).insert(0, self.work.clone());

        let confinement = (!policy.unconfined).then(|| Confinement {
            read,
            write,
            hidden: real_paths(&policy.hidden),
            network: policy.network,
            max_file_bytes: self.max_file_bytes,
            max_landlock_abi: check::max_landlock_abi(),
        });
        let env = self.environment(join(search));
        let program = Program { path, args: command.args, env, cwd: self.work.clone() };
        Ok(Plan { program, confinement, grace: Duration::ZERO })
    }

    /// The interpreter's folder, then the readable part of our own PATH, then the system's.
    fn search_path(&self, readable: &[PathBuf]) -> Vec<PathBuf> {
        let python = self.policy.python.iter().filter_map(|python| python.executable.parent());
        let granted = programs::host_path().into_iter().filter(|folder| {
            self.policy.unconfined
                || folder.canonicalize().is_ok_and(|real| readable.iter().any(|root| real.starts_with(root)))
        });
        let mut search = Vec::new();
        for folder in python.map(Path::to_owned).chain(granted).chain(os::PATH.iter().map(PathBuf::from)) {
            if !search.contains(&folder) {
                search.push(folder);
            }
        }
        search
    }

    fn environment(&self, path: String) -> Environment {
        let (home, temp) = (self.temp.to_string_lossy(), self.short_temp.to_string_lossy());
        let variables = [
            ("PATH", path.as_str()),
            ("HOME", &home),
            ("TMPDIR", &temp),
            ("LANG", os::LOCALE),
            ("TERM", "dumb"),
            ("PYTHONUNBUFFERED", "1"),
            ("PYTHONUTF8", "1"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ];
        let zone = std::env::var("TZ").ok().map(|zone| ("TZ".to_owned(), zone));
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).chain(zone).collect()
    }
}

fn real_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect()
}

fn join(folders: impl IntoIterator<Item = PathBuf>) -> String {
    folders.into_iter().map(|folder| folder.to_string_lossy().into_owned()).collect::<Vec<_>>().join(":")
}
