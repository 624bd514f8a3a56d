//! The skill tools through the toolbox, with a substitute sandbox that records what it is asked to run.

mod catalog;
mod discovery;
mod files;
mod routing;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Offer, Scope, ToolResult, ToolSource};
use drover_sandbox::{Command, Error, Exit, Sandbox};
use drover_tools::{SkillSource, SkillsConfig, Toolbox, ToolboxConfig};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc;

/// Prints a padded word, and exits with the number of arguments that are `fail`.
#[derive(Default)]
struct Recorder(Mutex<Vec<Command>>);

#[async_trait]
impl Sandbox for Recorder {
    async fn run(&self, command: Command, output: mpsc::Sender<Vec<u8>>) -> Result<Exit, Error> {
        let failures = command.args.iter().filter(|arg| *arg == "fail").count();
        self.0.lock().push(command);
        output.send(b"\n ran \n".to_vec()).await.expect("a listener");
        Ok(Exit::Code(failures as i32))
    }
}

struct Fixture {
    /// Holds the one configured source, `skills`.
    top: PathBuf,
    toolbox: Toolbox,
    sandbox: Arc<Recorder>,
    _scratch: TempDir,
}

impl Fixture {
    fn new() -> Self {
        Self::with(|_| Vec::new())
    }

    fn with(later_sources: impl FnOnce(&Path) -> Vec<SkillSource>) -> Self {
        let scratch = TempDir::new().expect("a scratch folder");
        let top = scratch.path().canonicalize().expect("its real path");
        fs::create_dir(top.join("skills")).expect("a folder");
        let skills = SkillsConfig { paths: vec![top.join("skills")], ..SkillsConfig::default() };
        let config = ToolboxConfig { skills, state_dir: top.join("state"), ..ToolboxConfig::default() };
        let sandbox = Arc::new(Recorder::default());
        let toolbox = Toolbox::new(config).expect("a toolbox").with_sandbox(sandbox.clone());
        let toolbox = later_sources(&top).into_iter().fold(toolbox, Toolbox::with_skills);
        Self { top, toolbox, sandbox, _scratch: scratch }
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().expect("a parent")).expect("its folders");
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.place(path), content).expect("a file");
    }

    fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(self.top.join(target), self.place(path)).expect("a symlink");
    }

    /// A skill that takes its folder's name.
    fn skill(&self, folder: &str, description: &str) {
        self.write(&format!("{folder}/SKILL.md"), format!("---\ndescription: {description}\n---\nDo it.\n"));
    }

    async fn offer(&self) -> Offer {
        self.toolbox.offer(&Scope::default()).await.expect("an offer")
    }

    async fn names(&self) -> Vec<String> {
        self.offer().await.skills.into_iter().map(|skill| skill.name).collect()
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        let offer = self.offer().await;
        let tool = offer.tools.iter().find(|it| it.spec().name == tool).expect("the tool");
        assert!(tool.checks_arguments());
        let arguments = serde_json::from_value(arguments).expect("an object");
        match tool.call(arguments, LiveOutput::channel().0).await {
            ToolResult { text, is_error: false, .. } => Ok(text),
            ToolResult { text, is_error: true, .. } => Err(text),
        }
    }

    async fn refuses(&self, tool: &str, arguments: Value, reason: &str) {
        let error = self.call(tool, arguments.clone()).await.expect_err("a refusal");
        assert!(error.contains(reason), "{arguments}: {error}");
    }
}
