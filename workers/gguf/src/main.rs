//! The GGUF worker, on llama.cpp.

fn main() -> std::process::ExitCode {
    drover_runtime::main::<drover_worker_gguf::Gguf>()
}
