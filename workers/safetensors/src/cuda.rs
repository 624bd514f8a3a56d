//! The safetensors worker for NVIDIA GPUs.

fn main() -> std::process::ExitCode {
    drover_runtime::main::<drover_worker_safetensors::Safetensors>()
}
