//! Whether code can run on this machine, and under what policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Scope};
use drover_sandbox::{Command, Error, Exit, LocalSandbox, Policy, Python, Sandbox};
use tokio::sync::{OnceCell, mpsc};

use super::git;
use crate::folders::{Folders, Paths, Workspace};
use crate::{ToolsConfig, output};

const PACKAGES: &str = "numpy pandas polars scipy sympy matplotlib sklearn torch PIL cv2 openpyxl docx pypdf yaml bs4 requests pytest";
const FIND_PACKAGES: &str =
    "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]), sep='\\n')";
const FIND_TIME: Duration = Duration::from_secs(10);

pub struct Host {
    policy: Policy,
    python_setting: PathBuf,
    /// Kept only once found, so an interpreter that is installed later needs no restart.
    python: OnceCell<Python>,
    packages: OnceCell<String>,
    /// Why code cannot be confined.
    problem: OnceCell<Option<String>>,
}

impl Host {
    pub fn new(config: &ToolsConfig, state_dir: &Path) -> Self {
        let policy = Policy {
            read: config.read.clone(),
            hidden: config.private_paths(state_dir),
            network: config.network,
            python: None,
            unconfined: config.unconfined,
        };
        Self {
            policy,
            python_setting: config.python.clone(),
            python: OnceCell::new(),
            packages: OnceCell::new(),
            problem: OnceCell::new(),
        }
    }

    /// `None` when code must not run.
    pub async fn policy(&self, warnings: &mut Vec<String>) -> Option<Arc<Policy>> {
        let check = async || {
            let report = tokio::task::spawn_blocking(drover_sandbox::check).await;
            report.map_or_else(|error| Some(error.to_string()), |report| report.problem())
        };
        if self.policy.unconfined {
            warnings.push("code runs without a sandbox, because [tools] unconfined is true".into());
        } else if let Some(problem) = self.problem.get_or_init(check).await {
            warnings.push(format!(
                "code tools are off, because there is no sandbox: {problem}. \
                 Only `unconfined = true` under [tools] runs them without one"
            ));
            return None;
        }
        for folder in &self.policy.read {
            if let Err(error) = tokio::fs::metadata(folder).await {
                let folder = folder.display();
                warnings.push(format!(
                    "{folder} in [tools] read cannot be used: {error}; correct it or remove it"
                ));
            }
        }
        let python = self.python.get_or_try_init(|| Python::locate(&self.python_setting)).await;
        if let Err(error) = &python {
            warnings
                .push(format!("the python tool is off: {error}. Install Python 3, or set [tools] python"));
        }
        Some(Arc::new(Policy { python: python.ok().cloned(), ..self.policy.clone() }))
    }

    /// Which well-known packages code can import. Found once, so that the prompt stays the same.
    pub async fn packages(&self, policy: &Arc<Policy>, folders: &Folders) -> &str {
        let find = async || {
            let workspace = Arc::new(folders.workspace(&Scope::default()).await.ok()?);
            let (sandbox, (live, _)) = (local_sandbox(policy.clone(), workspace), LiveOutput::channel());
            let args =
                ["-c", FIND_PACKAGES].into_iter().chain(PACKAGES.split(' ')).map(String::from).collect();
            let command = Command { program: "python3".into(), args, stdin: Vec::new(), read: Vec::new() };
            let ended = tokio::time::timeout(FIND_TIME, output::run(&*sandbox, command, &live, 4096)).await;
            let (text, _) = ended.ok()?.ok()?;
            let found = PACKAGES.split(' ').filter(|name| text.lines().any(|line| line == *name));
            Some(found.collect::<Vec<_>>().join(", "))
        };
        self.packages.get_or_init(async || find().await.unwrap_or_default()).await
    }
}

/// This machine's sandbox, in folders that are made on first use.
pub fn local_sandbox(policy: Arc<Policy>, workspace: Arc<Workspace>) -> Arc<dyn Sandbox> {
    Arc::new(InWorkspace { policy, workspace })
}

struct InWorkspace {
    policy: Arc<Policy>,
    workspace: Arc<Workspace>,
}

#[async_trait]
impl Sandbox for InWorkspace {
    async fn run(&self, command: Command, output: mpsc::Sender<Vec<u8>>) -> Result<Exit, Error> {
        let Paths { work, temp, short_temp, quota } = self.workspace.paths().await.map_err(Error::Start)?;
        let problem = quota.problem();
        let used = quota.used().await;
        // A full folder still takes commands, or nothing could empty it.
        let is_full = used > quota.limit;
        if is_full {
            let _ = output.send(format!("[nothing can be written, because {problem}]\n").into()).await;
        }
        let max_file_bytes = if is_full { 0 } else { quota.limit };
        let read_only = self.workspace.is_read_only();
        git::introduce(&temp).await;
        let policy = self.policy.clone();
        let sandbox = LocalSandbox { policy, work, temp, short_temp, read_only, max_file_bytes };
        tokio::select! {
            exit = sandbox.run(command, output) => exit,
            () = quota.exceeded(used) => Err(Error::Stopped(problem)),
        }
    }

    fn has_host_programs(&self) -> bool {
        true
    }
}
