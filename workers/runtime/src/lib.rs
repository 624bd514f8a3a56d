//! Everything in a worker but the model's arithmetic.
//!
//! A worker binary implements [`Engine`] and [`Tokenizer`], and its `main` is `drover_runtime::main::<E>()`.
//! A request then passes through:
//!
//! - `service`, the gRPC service, on a thread of its own;
//! - `model`, which tokenizes it, reads its `images` and compiles its grammar, on a pool of other threads;
//! - `scheduler`, which batches it and manages the cache and the `prompt_cache`, on the engine's thread;
//! - `generation`, which turns each step's logits into a token and its text, and leaves them in an `outbox`.

mod devices;
mod embedding;
mod engine;
mod generation;
mod grammar;
mod images;
mod load;
mod model;
mod outbox;
mod pieces;
mod process;
mod prompt;
mod prompt_cache;
mod questions;
mod scheduler;
mod service;
mod status;
mod vocabulary;

pub use engine::*;
pub use generation::log_sum_exp;
pub use process::main;
