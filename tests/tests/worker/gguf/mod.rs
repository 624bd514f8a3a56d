//! The GGUF worker on llama.cpp: with the starter model, and with tiny ones for each kind of file.

mod loading;
mod portable;
mod starter;
pub mod tiny;

use std::path::Path;

use drover_tests::worker::{Worker, load_request};

use crate::conformance::{distance, noise};

const WORKER: &str = "drover-worker-gguf";

async fn start(path: &Path) -> Worker {
    Worker::start(WORKER, load_request(path)).await.0
}
