//! An [`Engine`](drover_runtime::Engine) for `transformers` folders.
//!
//! The shared decoder runs on one of two paths. `drover_cuda` is the fused one, for GPUs. `plain` is candle's own
//! operations, for the CPU and for a GPU that fails `self_check`. `load` chooses. `encoder` is for embedding models.

mod encoder;
mod engine;
mod error;
mod load;
mod plain;
mod plan;
mod self_check;
mod source;
mod target;

pub use engine::{Safetensors, SafetensorsOn};
pub use target::{Nvidia, Platform, Target, cuda_build};
