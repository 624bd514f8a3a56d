//! llama.cpp as an engine.

mod about;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod context;
mod embedder;
mod engine;
mod head;
mod kernels;
mod load;
mod log;
mod model;
mod plan;
mod probe;
mod projector;
mod reranker;
mod times;
mod token_types;
mod tokenizer;

pub use engine::Gguf;
