//! Where a model runs, and in what numbers.

use std::path::PathBuf;

use candle_core::{DType, Device};
use drover_cuda::driver::Context;
use drover_runtime::LoadRequest;

use crate::error::{Result, failed, invalid};

/// What stands behind a request's GPUs: NVIDIA's, or in tests the emulator.
pub trait Platform {
    /// The compiled kernels, in a build with GPU support.
    const KERNELS: Option<&'static [u8]>;
    const PLAIN_TYPE: DType;

    /// Where the plain path computes for this GPU.
    fn plain_device(index: usize) -> candle_core::Result<Device>;
}

pub struct Nvidia;

impl Platform for Nvidia {
    const KERNELS: Option<&'static [u8]> = drover_cuda::KERNELS;
    const PLAIN_TYPE: DType = DType::BF16;

    fn plain_device(index: usize) -> candle_core::Result<Device> {
        Device::new_cuda(index)
    }
}

/// The CUDA build beside this program. candle links to the driver, so one program cannot serve with and without it.
pub fn cuda_build() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name("drover-worker-safetensors-cuda"))
        .filter(|it| it.is_file())
}

/// For the plain path.
#[derive(Clone, Debug)]
pub struct Target {
    /// Each with its share of the layers. The last also holds the embeddings and the output head.
    pub devices: Vec<(Device, f32)>,
    /// Of activations and the cache, and of weights unless they are `packed`.
    pub dtype: DType,
    /// Keep weights in their stored type and multiply them with our own routine. Needs the CPU and F32.
    pub packed: bool,
}

impl Target {
    /// What `examples/speed.rs` measures as fastest.
    pub fn cpu() -> Self {
        Self { devices: vec![(Device::Cpu, 1.0)], dtype: DType::F32, packed: true }
    }

    /// Exactly what the request asks for. It never settles for the CPU in place of a GPU.
    pub(crate) fn of<P: Platform>(request: &LoadRequest) -> Result<Self> {
        let shares = gpu_shares::<P>(request)?;
        if shares.is_empty() {
            return Ok(Self::cpu());
        }
        // candle would find an old GPU out only at its first kernel.
        Context::open(shares.len())?;
        let open = |(index, share)| match P::plain_device(index) {
            Ok(device) => Ok((device, share)),
            Err(error) => Err(failed(format!(
                "CUDA cannot open GPU {index}: {error}; check the driver, and that this account may open the devices"
            ))),
        };
        let devices = shares.into_iter().enumerate().map(open).collect::<Result<_>>()?;
        Ok(Self { devices, dtype: P::PLAIN_TYPE, packed: false })
    }

    pub(crate) fn shares(&self) -> Vec<f32> {
        self.devices.iter().map(|(_, share)| *share).collect()
    }
}

/// Each requested GPU's share of the layers. Empty for the CPU.
pub(crate) fn gpu_shares<P: Platform>(request: &LoadRequest) -> Result<Vec<f32>> {
    let (gpus, split) = (request.gpus as usize, &request.tensor_split);
    if gpus > 0 && P::KERNELS.is_none() {
        return Err(invalid(
            "this safetensors worker was built without GPU support; rebuild it with the `cuda` feature, \
             or set `devices = []` to use the CPU",
        ));
    }
    if split.is_empty() || gpus == 0 {
        return Ok(vec![1.0; gpus]);
    }
    if split.len() != gpus || !split.iter().all(|share| share.is_normal() && *share > 0.0) {
        return Err(invalid(format!("the split {split:?} needs a positive share for each of {gpus} GPUs")));
    }
    Ok(split.clone())
}
