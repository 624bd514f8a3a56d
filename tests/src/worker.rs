//! Drives a worker binary over its private protocol, as the orchestrator would.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::worker::generate_response::Kind;
use drover_proto::worker::worker_client::WorkerClient;
use drover_proto::worker::{
    Finished, GenerateRequest, GenerateResponse, Handshake, LoadRequest, Prompt, Refused, Sampling,
    StatusRequest, StatusResponse, TokenLogprobs,
};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

/// Generous, since the machine may be loaded. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A worker process, killed on drop.
pub struct Worker {
    pub client: WorkerClient<Channel>,
    child: Child,
    folder: TempDir,
}

/// What a generation has sent so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub tokens: Vec<u32>,
    pub text: String,
    /// `text` as it came, message by message.
    pub pieces: Vec<String>,
    pub logprobs: Vec<TokenLogprobs>,
    pub refused: Option<Refused>,
    pub finished: Option<Finished>,
}

/// A generation under way. Dropping it cancels it.
pub struct Generation {
    pub answer: Answer,
    stream: Streaming<GenerateResponse>,
}

/// A built binary, such as "drover-worker-gguf".
pub fn binary(name: &str) -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    let built = test.ancestors().nth(2).expect("a test is in target/PROFILE/deps").to_owned();
    let path = std::env::var_os("DROVER_TEST_BIN").map_or(built, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing; run `make build`", path.display());
    path
}

/// One of the starter model's files, such as "base-q8_0.gguf".
pub fn starter(name: &str) -> PathBuf {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/starter");
    let path = std::env::var_os("DROVER_TEST_MODELS").map_or(default, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing; `make test` fetches it", path.display());
    path
}

/// A load on one thread, with a batch of four.
pub fn load_request(path: &Path) -> LoadRequest {
    LoadRequest {
        path: path.display().to_string(),
        parallel: 4,
        threads: 1,
        vision: true,
        ..LoadRequest::default()
    }
}

pub fn prompt(text: &str) -> Prompt {
    Prompt { text: text.to_owned(), ..Prompt::default() }
}

/// A request for the likeliest tokens.
pub fn request(text: &str, max_tokens: u32) -> GenerateRequest {
    let sampling = Sampling { top_p: 1.0, repetition_penalty: 1.0, ..Sampling::default() };
    GenerateRequest {
        prompt: Some(prompt(text)),
        sampling: Some(sampling),
        max_tokens: Some(max_tokens),
        ..GenerateRequest::default()
    }
}

impl Worker {
    /// Starts a [`binary`], and loads nothing.
    pub async fn spawn(name: &str) -> Self {
        Self::spawn_emulating(name, "").await
    }

    /// `settings` are for the emulated worker, whose trace goes to [`Worker::file`] "trace".
    pub async fn spawn_emulating(name: &str, settings: &str) -> Self {
        let folder = TempDir::new().expect("a scratch folder");
        let (ours, theirs) = UnixStream::pair().expect("a socket pair");
        let child = Command::new(binary(name))
            .env(
                "CUDA_EMULATOR",
                format!("{settings},gpus=2,trace={}", folder.path().join("trace").display()),
            )
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs))
            .stderr(std::fs::File::create(folder.path().join("log")).expect("a log file"))
            .spawn()
            .expect("the worker starts");
        ours.set_nonblocking(true).expect("a non-blocking socket");
        let mut socket = Some(ours);
        let connector = tower::service_fn(move |_| {
            let socket = socket.take().ok_or_else(|| std::io::Error::other("the worker has gone"));
            async { socket.and_then(tokio::net::UnixStream::from_std).map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://worker").connect_with_connector(connector).await;
        let client =
            WorkerClient::new(channel.expect("a connection")).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Self { client, child, folder }
    }

    /// Starts a [`binary`] and loads a model, which must succeed.
    pub async fn start(name: &str, request: LoadRequest) -> (Self, Handshake) {
        let worker = Self::spawn(name).await;
        let handshake =
            worker.load(request).await.unwrap_or_else(|status| panic!("{status}\n{}", worker.log()));
        (worker, handshake)
    }

    /// Starts the scripted worker, and returns the request that would load `script`.
    pub async fn spawn_scripted(script: &Value) -> (Self, LoadRequest) {
        let worker = Self::spawn("drover-worker-scripted").await;
        let path = worker.file("script.json");
        std::fs::write(&path, script.to_string()).expect("the script is written");
        (worker, load_request(&path))
    }

    pub async fn scripted(script: Value) -> Self {
        Self::scripted_with(script, |_| {}).await
    }

    pub async fn scripted_with(script: Value, adjust: impl FnOnce(&mut LoadRequest)) -> Self {
        let (worker, mut request) = Self::spawn_scripted(&script).await;
        adjust(&mut request);
        worker.load(request).await.expect("the script loads");
        worker
    }

    pub async fn load(&self, request: LoadRequest) -> Result<Handshake, Status> {
        Ok(self.client.clone().load(request).await?.into_inner())
    }

    pub async fn tokenize(&self, prompt: Prompt) -> Vec<u32> {
        self.client.clone().tokenize(prompt).await.expect("the prompt is tokenized").into_inner().ids
    }

    /// Returns once the request has been queued or refused.
    pub async fn begin(&self, request: GenerateRequest) -> Result<Generation, Status> {
        let stream = self.client.clone().generate(request).await?.into_inner();
        let mut generation = Generation { answer: Answer::default(), stream };
        generation.advance().await?;
        Ok(generation)
    }

    pub async fn try_generate(&self, request: GenerateRequest) -> Result<Answer, Status> {
        self.begin(request).await?.finish().await
    }

    /// The whole answer, or the refusal. The stream must not fail.
    pub async fn generate(&self, request: GenerateRequest) -> Answer {
        self.try_generate(request).await.unwrap_or_else(|status| panic!("{status}\n{}", self.log()))
    }

    pub async fn status(&self) -> StatusResponse {
        self.client.clone().status(StatusRequest {}).await.expect("a status").into_inner()
    }

    /// Waits for a status that passes `test`.
    pub async fn until(&self, test: impl Fn(&StatusResponse) -> bool) -> StatusResponse {
        let started = Instant::now();
        loop {
            let status = self.status().await;
            if test(&status) {
                return status;
            }
            assert!(started.elapsed() < PATIENCE, "the worker is still at {status:?}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Closes the worker's standard input, as the orchestrator's death would.
    pub fn orphan(&mut self) {
        self.child.stdin = None;
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let started = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().expect("the worker's state") {
                return status;
            }
            assert!(started.elapsed() < PATIENCE, "the worker is still alive");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// A path in the worker's scratch folder, where a script's records are.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.file("log")).unwrap_or_default()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Generation {
    /// Reads one message. False at the end of the stream.
    pub async fn advance(&mut self) -> Result<bool, Status> {
        let message =
            tokio::time::timeout(PATIENCE, self.stream.message()).await.expect("a message in time")?;
        let answer = &mut self.answer;
        let has_ended = answer.finished.is_some() || answer.refused.is_some();
        assert_eq!(
            message.is_none(),
            has_ended,
            "a stream ends once, with `finished` or `refused`: {message:?}"
        );
        match message.and_then(|message| message.kind) {
            None => return Ok(false),
            Some(Kind::Refused(refused)) => answer.refused = Some(refused),
            Some(Kind::Accepted(accepted)) => answer.prompt_tokens = accepted.prompt_tokens,
            Some(Kind::Finished(finished)) => answer.finished = Some(finished),
            Some(Kind::Output(output)) => {
                answer.cached_tokens = output.cached_tokens;
                answer.tokens.extend(output.tokens);
                answer.logprobs.extend(output.logprobs);
                answer.text.push_str(&output.text);
                answer.pieces.push(output.text);
            }
        }
        Ok(true)
    }

    pub async fn finish(mut self) -> Result<Answer, Status> {
        while self.advance().await? {}
        Ok(self.answer)
    }
}
