//! The safetensors worker, on candle.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    if let Some(program) = cuda_build() {
        let error = Command::new(&program).args(std::env::args_os().skip(1)).exec();
        eprintln!("cannot run {}: {error}", program.display());
        return ExitCode::FAILURE;
    }
    drover_runtime::main::<drover_worker_safetensors::Safetensors>()
}

/// The CUDA build beside this one, if a GPU may be used. candle links to the driver, so one program cannot be both.
fn cuda_build() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?.with_file_name("drover-worker-safetensors-cuda");
    let hides_gpus = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty());
    (!hides_gpus && program.is_file() && drover_cuda::driver::is_installed_but_not_linked()).then_some(program)
}
