//! The safetensors worker, on candle.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    if let Some(program) = drover_worker_safetensors::cuda_build().filter(|_| may_use_a_gpu()) {
        let error = Command::new(&program).args(std::env::args_os().skip(1)).exec();
        eprintln!("cannot run {}: {error}", program.display());
        return ExitCode::FAILURE;
    }
    drover_runtime::main::<drover_worker_safetensors::Safetensors>()
}

fn may_use_a_gpu() -> bool {
    let hides_gpus = std::env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|list| list.is_empty());
    !hides_gpus && drover_cuda::driver::is_installed_but_not_linked()
}
