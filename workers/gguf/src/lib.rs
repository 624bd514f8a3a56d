//! llama.cpp as an engine.

mod about;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod embedder;
mod engine;
mod kernels;
mod load;
mod log;
mod probe;
mod tokenizer;

pub use engine::Gguf;
