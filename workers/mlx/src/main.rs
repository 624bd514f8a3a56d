//! The MLX worker, for `mlx-community` folders and plain safetensors.
//!
//! `engine` loads a model and keeps each sequence's cache. `decoder` is the model itself, over a packed batch.

mod decoder;
mod engine;
mod error;

fn main() -> std::process::ExitCode {
    drover_runtime::main::<engine::Mlx>()
}
