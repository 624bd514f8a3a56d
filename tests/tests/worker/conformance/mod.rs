//! One suite for all three engines, through their real binaries and the tiny models in `tests/models`.
//!
//! `Emulated` is the safetensors worker's CUDA path on the GPU emulator.
//! With `DROVER_TEST_GPUS=N`, every worker loads onto that many GPUs, or fails. `make test-gpu` sets it.

mod caches;
mod cuda;
mod drafts;
mod families;
mod images;
mod memory;
mod nudge;
mod plan;
mod prompt_cache;
mod refusals;
mod restart;

use std::path::{Path, PathBuf};
use std::process::Command;

use drover_proto::worker::{GenerateRequest, LoadRequest, Sampling, TokenLogprobs};
use drover_tests::service::Home;
use drover_tests::worker::{Worker, binary, load_request, request};
use serde_json::json;
use tempfile::TempDir;

use crate::gguf::tiny;

/// How far a log probability may be off when all arithmetic is at 32 bits.
const EXACT: f32 = 1e-3;
/// When llama.cpp's cache and attention are at F16, summed in an order that depends on the batch.
const HALF_CACHE: f32 = 0.02;
/// When every activation is rounded to 16 bits.
const HALF: f32 = 0.25;

/// What the safetensors worker logs when it takes the fused path.
const FUSED: &str = "passed their self-check, and are in use";

const PROJECTOR: &str = "mmproj.gguf";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Gguf,
    Safetensors,
    Emulated,
    Mlx,
}

/// A tiny model's files. Those of a GGUF model last as long as this does.
struct Model {
    engine: Engine,
    path: PathBuf,
    _folder: TempDir,
}

/// Declares a test for each `name: Engine, arguments;`, which awaits `check(engine, arguments)`.
macro_rules! cases {
    ($check:ident { $($name:ident: $engine:ident $(, $argument:expr)*;)* }) => {$(
        #[tokio::test]
        async fn $name() {
            if Engine::$engine.is_under_test() {
                $check(Engine::$engine $(, $argument)*).await;
            }
        }
    )*};
}
use cases;

impl Engine {
    fn name(self) -> &'static str {
        match self {
            Self::Gguf => "gguf",
            Self::Safetensors | Self::Emulated => "safetensors",
            Self::Mlx => "mlx",
        }
    }

    fn worker(self) -> String {
        format!("drover-worker-{}", if self == Self::Emulated { "emulated" } else { self.name() })
    }

    fn is_fused(self) -> bool {
        self.name() == "safetensors" && self.gpus() > 0
    }

    /// Falling back to the plain path would pass every other check.
    async fn start(self, request: LoadRequest) -> Worker {
        let (worker, _) = Worker::start(&self.worker(), request).await;
        assert_eq!(worker.log().contains(FUSED), self.is_fused(), "{}", worker.log());
        worker
    }

    /// `make test` sets `DROVER_TEST_MLX=1`, so that a missing MLX worker fails there.
    fn is_under_test(self) -> bool {
        let is_wanted = match std::env::var("DROVER_TEST_MLX") {
            Ok(setting) => setting == "1",
            Err(_) => binary("drover-worker-gguf").with_file_name(Self::Mlx.worker()).exists(),
        };
        let reason = match self {
            Self::Mlx if !is_wanted => "the MLX worker was not built; `make test` builds it",
            Self::Mlx if gpus() > 0 && !cfg!(target_os = "macos") => "MLX uses a GPU only on Apple silicon",
            Self::Emulated if !cfg!(target_os = "linux") => "the GPU emulator needs Linux",
            Self::Emulated if gpus() > 0 => "the real GPUs are under test",
            _ => return true,
        };
        eprintln!("skipped: {reason}");
        false
    }

    /// On a Mac, the safetensors worker has only the CPU.
    fn gpus(self) -> u32 {
        match self {
            Self::Emulated => 1,
            Self::Safetensors if cfg!(target_os = "macos") => 0,
            _ => gpus(),
        }
    }

    /// For a model that is stored at 32 bits.
    fn tolerance(self) -> f32 {
        match self {
            _ if self.gpus() > 0 => HALF,
            Self::Gguf => HALF_CACHE,
            _ => EXACT,
        }
    }

    fn load_request(self, path: &Path) -> LoadRequest {
        let projector =
            Some(path.with_file_name(PROJECTOR)).filter(|it| it.exists()).map(|it| it.display().to_string());
        LoadRequest { gpus: self.gpus(), projector, ..load_request(path) }
    }

    /// For a service whose log has its workers' too, and that sees the emulator's GPUs if this engine needs them.
    fn home(self, emulator_settings: &str) -> Home {
        let home = Home::default().env("DROVER_LOG", "debug");
        if self != Self::Emulated {
            return home;
        }
        let folder =
            Command::new(binary(&self.worker())).arg("--libraries").output().expect("the worker").stdout;
        home.env("LD_LIBRARY_PATH", String::from_utf8_lossy(&folder).trim())
            .env("CUDA_EMULATOR", emulator_settings)
    }

    /// Lines for a model's table.
    fn keys(self) -> String {
        let devices = if self.gpus() == 0 { "devices = []" } else { "" };
        format!("backend = \"{}\"\nworker = {}\n{devices}", self.name(), json!(binary(&self.worker())))
    }

    /// `name` is an architecture for GGUF, and a folder of `tests/models` for the others.
    fn model(self, name: &str) -> Model {
        let folder = TempDir::new().expect("a scratch folder");
        let mut path = committed(name);
        if self == Self::Gguf {
            path = folder.path().join("tiny.gguf");
            tiny::model(name).write(&path);
            tiny::projector(name, 64).inspect(|projector| projector.write(&path.with_file_name(PROJECTOR)));
        }
        Model { engine: self, path, _folder: folder }
    }
}

impl Model {
    async fn start(&self) -> Worker {
        self.start_with(|_| {}).await
    }

    async fn start_with(&self, adjust: impl FnOnce(&mut LoadRequest)) -> Worker {
        // llama.cpp's flash attention sums at half precision, and drifts by more than the tolerance. Drover's does not.
        let has_own_kernel = cfg!(target_arch = "x86_64") && gpus() == 0;
        let flash_attention = (self.engine == Engine::Gguf && !has_own_kernel).then_some(false);
        let mut request =
            LoadRequest { context: 1500, flash_attention, ..self.engine.load_request(&self.path) };
        adjust(&mut request);
        self.engine.start(request).await
    }
}

fn gpus() -> u32 {
    std::env::var("DROVER_TEST_GPUS").map_or(0, |count| count.parse().expect("a number of GPUs"))
}

/// Found at run time, so that the built suite also runs in a copy of the repository.
pub fn committed(name: &str) -> PathBuf {
    let tests = std::env::var("CARGO_MANIFEST_DIR").unwrap_or_else(|_| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&tests).join("models").join(name)
}

/// A copy of a committed model's own files, to be changed.
fn copy_of(name: &str) -> TempDir {
    let copy = TempDir::new().expect("a scratch folder");
    for file in ["config.json", "model.safetensors", "tokenizer.json", "preprocessor_config.json"] {
        if committed(name).join(file).exists() {
            std::fs::copy(committed(name).join(file), copy.path().join(file)).expect("a copy");
        }
    }
    copy
}

/// Digits, which are a token each.
fn digits(seed: u64, count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.digit(10)).collect()
}

/// Sampled, with log probabilities, and never ending early.
pub fn noise(text: &str, max_tokens: u32) -> GenerateRequest {
    let sampling = Sampling { logit_bias: [(2, -100.0)].into(), ..crate::seeded(1) };
    GenerateRequest { sampling: Some(sampling), logprobs: Some(8), ..request(text, max_tokens) }
}

/// The largest difference between the likeliest tokens' log probabilities, rank by rank.
pub fn distance(a: &TokenLogprobs, b: &TokenLogprobs) -> f32 {
    let differences = a.top.iter().zip(&b.top).map(|(a, b)| (a.logprob - b.logprob).abs());
    differences.max_by(f32::total_cmp).expect("log probabilities")
}
