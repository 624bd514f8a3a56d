//! Finding a worker's program, and asking it what it can run.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use drover_chat::{Error, ErrorKind};
use drover_proto::worker::{CountRequest, LoadRequest};
use drover_shared::{Format, Plan};
use prost::Message;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::machine::WorkerDevice;
use crate::spec::Accelerator;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// A worker gets only these variables, by prefix, so that it holds no keys.
const PASSED_ON: &[&str] = &[
    "PATH",
    "HOME",
    "TMPDIR",
    "DROVER_LOG",
    "RUST_",
    "LD_",
    "DYLD_",
    "CUDA_",
    "NVIDIA_",
    "GGML_",
    "LLAMA_",
    "OMP_",
    "GOMP_",
    "RAYON_",
    "MLX_",
];
const NEVER_PASSED_ON: &[&str] = &["KEY", "TOKEN", "SECRET", "PASSWORD"];

const NEEDS_CUDA: &str = "it was built for CUDA: install NVIDIA's driver and put the toolkit's libraries on \
    LD_LIBRARY_PATH, or build for the CPU with `make build CUDA=0`";

pub(crate) fn find(folder: &Path, format: Format, own: Option<&Path>) -> Result<PathBuf, Error> {
    let program = own.map_or_else(|| folder.join(format!("drover-worker-{format}")), Path::to_owned);
    if program.is_file() {
        return Ok(program);
    }
    let hint = match (own, format) {
        (Some(_), _) => "correct the model's `worker`",
        (None, Format::Mlx) => {
            "build it with `make build MLX=1`, use a GGUF build of the model, or for unquantized weights \
             set `backend = \"safetensors\"`"
        }
        (None, _) => {
            "the workers belong beside `drover`: build them with `make build`, copy them with it, or name each one to \
             `cargo install`"
        }
    };
    let message = format!("the {format} worker is missing: there is no {}", program.display());
    Err(Error::new(ErrorKind::LoadFailed, message).hint(hint))
}

#[derive(serde::Deserialize)]
pub(crate) struct Probe {
    /// What the program was built for.
    pub accelerator: Option<Accelerator>,
    #[serde(default)]
    pub devices: Vec<WorkerDevice>,
    /// Why it cannot use them.
    pub problem: Option<String>,
    unsupported: Option<String>,
}

/// Fails if the program cannot run `architecture`.
pub(crate) async fn probe(
    program: &Path,
    model: &str,
    architecture: Option<&str>,
    sees_gpus: bool,
) -> Result<Probe, Error> {
    match ask(program, ["--probe"].into_iter().chain(architecture), sees_gpus, &[]).await? {
        probe @ Probe { unsupported: None, .. } => Ok(probe),
        Probe { unsupported: Some(reason), .. } => {
            Err(Error::new(ErrorKind::LoadFailed, format!("model '{model}' is not supported: {reason}"))
                .hint("choose another model or another build of it; GGUF covers the most architectures"))
        }
    }
}

pub(crate) async fn plan(program: &Path, model: &str, request: LoadRequest) -> Result<Plan, Error> {
    let answer: Result<Plan, String> = ask(program, ["--plan"], false, &request.encode_to_vec()).await?;
    answer.map_err(|reason| {
        Error::new(ErrorKind::LoadFailed, format!("model '{model}' failed to load: {reason}"))
            .hint("check the model's files and its config")
    })
}

/// With the model's tokenizer alone. `None` if that fails, since the load will then say why.
pub(crate) async fn count_tokens(program: &Path, model: LoadRequest, text: String) -> Option<u32> {
    let request = CountRequest { model: Some(model), text }.encode_to_vec();
    ask(program, ["--count-tokens"], false, &request).await.ok()
}

/// Has the program test its own kernels on the GPUs. `None` if it has none.
pub(crate) async fn self_check(program: &Path) -> Option<Result<(), String>> {
    #[derive(serde::Deserialize)]
    struct Answer {
        ran: bool,
        problem: Option<String>,
    }

    match ask(program, ["--self-check"], true, &[]).await {
        Ok(Answer { ran, problem }) => ran.then(|| problem.map_or(Ok(()), Err)),
        Err(error) => Some(Err(error.message)),
    }
}

/// Runs the program with a flag that makes it print one JSON value.
async fn ask<T: DeserializeOwned>(
    program: &Path,
    arguments: impl IntoIterator<Item = &str>,
    sees_gpus: bool,
    input: &[u8],
) -> Result<T, Error> {
    let mut command = command(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.envs((!sees_gpus).then_some(("CUDA_VISIBLE_DEVICES", "")));
    let output = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // If it has died, its status says more.
            let _ = stdin.write_all(input).await;
        }
        child.wait_with_output().await
    };
    let output = match tokio::time::timeout(PROBE_TIMEOUT, output).await {
        Ok(output) => output.map_err(|error| cannot_run(program, &error))?,
        Err(_) => return Err(cannot_run(program, &"it did not answer")),
    };
    // A missing shared library shows here.
    serde_json::from_slice(&output.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&output.stderr);
        let said: String = said.trim().chars().take(2000).collect();
        let error = cannot_run(program, &format!("{} {said}", output.status).trim_end());
        let needs_cuda =
            ["libcuda", "libcublas", "libcurand", "libnvrtc"].iter().any(|name| said.contains(name));
        match said.contains("libgomp") {
            true => error.hint("install GCC's OpenMP library: `libgomp1` on Debian, `libgomp` on Fedora"),
            false if needs_cuda => error.hint(NEEDS_CUDA),
            false => error,
        }
    })
}

pub(super) fn command(program: &Path) -> Command {
    let passed = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        PASSED_ON.iter().any(|prefix| name.starts_with(prefix))
            && !NEVER_PASSED_ON.iter().any(|word| name.contains(word))
    });
    let mut command = Command::new(program);
    // In a group of its own, Ctrl-C at the terminal does not reach it.
    command.env_clear().envs(passed).process_group(0).kill_on_drop(true);
    command
}

pub(super) fn cannot_run(program: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::new(ErrorKind::LoadFailed, format!("the worker {} cannot run: {cause}", program.display()))
        .hint("build it again on this machine with `make build`, and check that it is executable")
}
