//! Runs the real `drover` in a scratch home folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::v1::inference_client::InferenceClient;
use drover_proto::v1::models_client::ModelsClient;
use drover_proto::v1::{ListModelsRequest, Worker};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use crate::worker::{binary, starter};

/// Generous, since the machine may be loaded. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A home folder with a config. Relative paths in the config start from here.
pub struct Home {
    folder: TempDir,
    config: String,
    env: Vec<(String, String)>,
}

/// `drover serve` on free loopback ports, killed on drop.
pub struct Service {
    pub home: Home,
    /// `HOST:PORT`.
    pub grpc: String,
    /// `http://HOST:PORT`.
    pub http: String,
    pub channel: Channel,
    pub process: Child,
}

impl Default for Home {
    fn default() -> Self {
        Self {
            folder: tempfile::tempdir().expect("a scratch folder"),
            config: String::new(),
            env: Vec::new(),
        }
    }
}

impl Home {
    /// Appends TOML to the config.
    #[must_use]
    pub fn config(mut self, toml: &str) -> Self {
        self.config += &format!("{toml}\n");
        self.write("config.toml", &self.config);
        self
    }

    /// Adds a model that the scripted worker plays from `NAME.json`. `keys` are more lines of its table.
    #[must_use]
    pub fn scripted(self, name: &str, script: &Value, keys: &str) -> Self {
        let source = self.write(&format!("{name}.json"), &script.to_string());
        let worker = binary("drover-worker-scripted");
        self.config(&format!(
            "[models.{name}]\nsource = {}\nworker = {}\n{keys}",
            json!(source),
            json!(worker)
        ))
    }

    /// Adds one of the starter model's files, such as "tools-q8_0.gguf".
    #[must_use]
    pub fn starter(self, name: &str, file: &str, keys: &str) -> Self {
        self.config(&format!("[models.{name}]\nsource = {}\nthreads = 1\n{keys}", json!(starter(file))))
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
        fs::write(&path, text).expect("a file");
        path
    }

    /// The lines of a file that the scripted worker records to.
    pub fn records(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// A command that finds no service, and so runs a private orchestrator.
    pub fn drover(&self, args: &[&str]) -> Command {
        self.command(&binary("drover"), args)
    }

    /// Like [`Self::drover`], for a copy of the program.
    pub fn command(&self, program: &Path, args: &[&str]) -> Command {
        let config = self.path("config.toml");
        if !config.exists() {
            self.write("config.toml", "");
        }
        let mut command = Command::new(program);
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null());
        for name in ["HF_HOME", "HF_HUB_CACHE", "HF_TOKEN", "XDG_CACHE_HOME", "DROVER_API_KEY", "DROVER_LOG"]
        {
            command.env_remove(name);
        }
        command.env("HOME", self.folder.path()).env("DROVER_CONFIG", config);
        command.env("OLLAMA_MODELS", self.path("ollama"));
        // Port zero is never a service, and the hub is off unless a test brings its own.
        command.env("DROVER_ADDR", "127.0.0.1:0").env("HF_HUB_OFFLINE", "1").envs(self.env.iter().cloned());
        command
    }

    pub async fn serve(self) -> Service {
        self.serve_with(&[]).await
    }

    pub async fn serve_with(self, args: &[&str]) -> Service {
        let log = File::create(self.path("serve.log")).expect("a log");
        let mut command = self.drover(&["serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0"]);
        let mut process = command.args(args).stderr(log).spawn().expect("drover starts");
        let (http, grpc) = until("the service listens", async || {
            let log = fs::read_to_string(self.path("serve.log")).unwrap_or_default();
            assert!(process.try_wait().expect("its status").is_none(), "drover serve ended:\n{log}");
            let after = |words| Some(log.split_once(words)?.1.split_once('\n')?.0.to_owned());
            after("serving HTTP on ").zip(after("serving gRPC on "))
        })
        .await;
        let channel = Endpoint::from_shared(format!("http://{grpc}")).expect("an address").connect_lazy();
        Service { home: self, grpc, http, channel, process }
    }
}

impl Service {
    pub fn inference(&self) -> InferenceClient<Channel> {
        InferenceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn models(&self) -> ModelsClient<Channel> {
        ModelsClient::new(self.channel.clone())
    }

    pub async fn workers(&self) -> Vec<Worker> {
        self.models().list(ListModelsRequest {}).await.expect("a list").into_inner().workers
    }

    /// A command that talks to this service.
    pub fn drover(&self, args: &[&str]) -> Command {
        let mut command = self.home.drover(args);
        command.env("DROVER_ADDR", &self.grpc);
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("serve.log")).unwrap_or_default()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("--- the service's log ---\n{}", self.log());
        }
    }
}

/// What a command that has ended printed.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Runs a command to its end. It blocks, which is fine while the service is a process of its own.
pub fn run(mut command: Command) -> Ran {
    command.output().expect("the command starts").into()
}

/// Polls until `check` gives a value.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Only for a process that the test started, itself or through Drover.
pub fn signal(pid: u32, signal: Signal) {
    assert!(pid > 1, "not a process of this test");
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

/// A zombie counts as gone: it holds nothing, and only waits for its new parent to reap it.
pub fn is_running(pid: u32) -> bool {
    let output = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().expect("ps");
    String::from_utf8_lossy(&output.stdout).trim().chars().next().is_some_and(|state| state != 'Z')
}
