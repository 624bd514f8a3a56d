//! The safetensors worker, on candle.

fn main() -> std::process::ExitCode {
    drover_runtime::main::<drover_worker_safetensors::Safetensors>()
}
