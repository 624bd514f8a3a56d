//! The safetensors worker on an emulated GPU, for tests. It is thousands of times slower than a real one.
//!
//! `cpp/` is a library with the C interfaces of the CUDA driver, cuBLAS and NVML. It runs the kernels' own source on
//! the CPU, and the worker's own host code calls it as it would call NVIDIA's.
//!
//! | It catches | How |
//! |---|---|
//! | A missing barrier | A warp runs as far as it can before the next starts, in alternating order. |
//! | An early read of `cp.async` | The target holds NaN until the thread has waited for it. |
//! | Reading what was never written | New device memory and shared memory hold NaN. |
//! | Overruns, misalignment | An unmapped page follows each allocation, and every access is checked for alignment. |
//! | A missing wait on the host | A stream does its work only when something waits for it. |
//! | Stale graph inputs | A graph replays the arguments and launch shapes that it captured. |
//! | Impossible launches | The limits are those of the smallest supported GPU. Another GPU's address is an error. |
//!
//! It cannot show speed, races between blocks, or that the inline PTX in `hardware.cuh` does what its twin does.
//!
//! `CUDA_EMULATOR` holds settings, as in `gpus=2,fault=mma`. `--libraries` prints the library's folder, which on
//! `LD_LIBRARY_PATH` shows the GPUs to `drover` too.
//!
//! | Setting | Default | Meaning |
//! |---|---|---|
//! | `gpus`, `multiprocessors` | 1, 8 | |
//! | `capability` | 80 | The compute capability, times ten. |
//! | `memory_mib` | 8192 | Of each GPU. |
//! | `unified` | 0 | With 1 the GPUs say that their memory is the system's, and NVML cannot read it. |
//! | `init_error` | none | The status of `cuInit`, by number. |
//! | `fault` | none | `mma` swaps two results, `replay` drops a graph's last launch, `image` refuses the kernels. |
//! | `crash_after` | none | An illegal address, after this many replays. |
//! | `trace` | none | A file for each allocation, capture, replay, launch outside a graph and download. |

use std::process::ExitCode;

use candle_core::{DType, Device};
use drover_worker_safetensors::{Platform, SafetensorsOn};

struct Emulator;

impl Platform for Emulator {
    const KERNELS: Option<&'static [u8]> = Some(b"compiled into the emulator");
    /// candle has no BF16 product on the CPU.
    const PLAIN_TYPE: DType = DType::F32;

    fn plain_device(_: usize) -> candle_core::Result<Device> {
        Ok(Device::Cpu)
    }
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == "--libraries") {
        println!("{}", env!("OUT_DIR"));
        return ExitCode::SUCCESS;
    }
    drover_runtime::main::<SafetensorsOn<Emulator>>()
}
