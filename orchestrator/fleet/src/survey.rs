//! What this machine and its workers can do, for `drover doctor`.

use std::path::Path;

use drover_chat::{Error, ErrorKind};
use drover_shared::Format;

use crate::machine::Machine;
use crate::spec::Accelerator;
use crate::worker::program;

pub struct Survey {
    /// Each backend's accelerator, `cpu` included, or why its worker cannot run.
    pub workers: Vec<(Format, Result<&'static str, Error>)>,
    /// How the CUDA kernels of the safetensors worker did in their self-check, where there are such and a GPU.
    pub fused_kernels: Option<Result<(), String>>,
    pub free_memory: u64,
    /// There is no sign of an NVIDIA GPU or its driver.
    pub lacks_gpus: bool,
    /// Each visible NVIDIA GPU's UUID and free memory, or why none could be read.
    pub gpus: Result<Vec<(String, u64)>, String>,
}

pub async fn survey(workers_dir: &Path, memory_limit: Option<u64>) -> Result<Survey, Error> {
    let (mut workers, mut devices) = (Vec::new(), Vec::new());
    for format in Format::ALL {
        let probe =
            async { program::probe(&program::find(workers_dir, format, None)?, "", None, true).await }.await;
        let accelerator = probe.and_then(|probe| {
            if devices.is_empty() {
                devices = probe.devices;
            }
            match (probe.problem, probe.accelerator) {
                (Some(problem), _) => Err(Error::new(ErrorKind::LoadFailed, problem)),
                (None, Some(Accelerator::Cuda)) => Ok("cuda"),
                (None, Some(Accelerator::Metal)) => Ok("metal"),
                (None, None) => Ok("cpu"),
            }
        });
        workers.push((format, accelerator));
    }
    let machine = crate::blocking(move || Machine::read(&[], &devices, memory_limit)).await?;
    let fused_kernels = match program::find(workers_dir, Format::Safetensors, None) {
        Ok(program) if !machine.gpus.is_empty() && workers.contains(&(Format::Safetensors, Ok("cuda"))) => {
            program::self_check(&program).await
        }
        _ => None,
    };
    let gpus = machine.gpus.into_iter().map(|gpu| (gpu.uuid, gpu.capacity)).collect();
    Ok(Survey {
        workers,
        fused_kernels,
        free_memory: machine.host,
        lacks_gpus: machine.lacks_gpus,
        gpus: machine.gpu_problem.map_or(Ok(gpus), Err),
    })
}
