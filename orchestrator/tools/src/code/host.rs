//! Whether code can run on this machine, and under what policy.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_sandbox::{Command, Error, Exit, LocalSandbox, Policy, Python, Sandbox};
use tokio::sync::{OnceCell, mpsc};

use crate::ToolsConfig;
use crate::folders::{Paths, Workspace};

pub struct Host {
    policy: Policy,
    python_setting: PathBuf,
    /// Kept only once found, so an interpreter that is installed later needs no restart.
    python: OnceCell<Python>,
    /// Why code cannot be confined.
    problem: OnceCell<Option<String>>,
}

impl Host {
    pub fn new(config: &ToolsConfig, state_dir: &Path) -> Self {
        let policy = Policy {
            read: config.read.clone(),
            hidden: config.secret_files.iter().cloned().chain([state_dir.to_owned()]).collect(),
            network: config.network,
            python: None,
            unconfined: config.unconfined,
        };
        Self {
            policy,
            python_setting: config.python.clone(),
            python: OnceCell::new(),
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
        let Paths { work, temp, quota } = self.workspace.paths().await.map_err(Error::Start)?;
        let problem = quota.problem();
        let used = quota.used().await;
        // A full folder still takes commands, or nothing could empty it.
        let is_full = used > quota.limit;
        if is_full {
            let _ = output.send(format!("[nothing can be written, because {problem}]\n").into()).await;
        }
        let max_file_bytes = if is_full { 0 } else { quota.limit };
        let sandbox = LocalSandbox { policy: self.policy.clone(), work, temp, max_file_bytes };
        tokio::select! {
            exit = sandbox.run(command, output) => exit,
            () = quota.exceeded(used) => Err(Error::Stopped(problem)),
        }
    }

    fn has_host_programs(&self) -> bool {
        true
    }
}
