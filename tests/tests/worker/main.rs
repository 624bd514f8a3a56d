//! The runtime and the engines, through real worker processes and their private protocol.

mod cache;
mod conformance;
mod equivalence;
mod gguf;
mod grammar;
mod growth;
mod process;
mod prompt_cache;
mod prompts;
mod restart;
mod scheduling;
mod speculation;
mod text;

use drover_proto::worker::finished::Reason;
use drover_proto::worker::{GenerateRequest, Sampling};
use drover_tests::worker::{Answer, Worker, request};
use serde_json::Value;

/// A ChatML prompt of one user message.
fn chat(message: &str) -> String {
    format!("<|im_start|>user\n{message}<|im_end|>\n<|im_start|>assistant\n")
}

fn ask(message: &str, max_tokens: u32) -> GenerateRequest {
    request(&chat(message), max_tokens)
}

fn seeded(seed: u64) -> Sampling {
    Sampling { temperature: 1.0, top_p: 1.0, repetition_penalty: 1.0, seed, ..Sampling::default() }
}

fn reason(answer: &Answer) -> Reason {
    answer.finished.as_ref().unwrap_or_else(|| panic!("unfinished: {answer:?}")).reason()
}

/// The tokens and the number of sequences of each step, for a script with `"record_steps": "steps"`.
fn steps(worker: &Worker) -> Vec<(u64, u64)> {
    let size = |line: &str| {
        let step: Value = serde_json::from_str(line).ok()?;
        step["tokens"].as_u64().zip(step["sequences"].as_u64())
    };
    std::fs::read_to_string(worker.file("steps")).unwrap_or_default().lines().filter_map(size).collect()
}

fn tokens_computed(worker: &Worker) -> u64 {
    steps(worker).iter().map(|(tokens, _)| tokens).sum()
}
