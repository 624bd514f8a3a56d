//! NVIDIA GPUs. A worker's CUDA says which there are, and NVML how much of each is free.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use parking_lot::Mutex;

use super::WorkerDevice;

/// Kept because starting NVML is slow, and dropped on failure because a driver can come up late.
static NVML: Mutex<Option<Nvml>> = Mutex::new(None);

/// What NVML cannot tell, as of unified memory, is zero.
#[derive(Clone, Debug, Default)]
pub(super) struct Reading {
    pub uuid: String,
    pub total: u64,
    pub free: u64,
    pub unified: bool,
    pub processes: HashMap<u32, u64>,
}

/// The GPUs in `nvidia-smi`'s order, or in that of `CUDA_VISIBLE_DEVICES`. `cuda` is empty until a worker has looked.
pub(super) fn read(cuda: &[WorkerDevice]) -> Result<Vec<Reading>, String> {
    let mut kept = NVML.lock();
    let nvml = kept.take().map_or_else(Nvml::init, Ok).map_err(explain)?;
    let count = nvml.device_count().map_err(explain)?;
    // One that has fallen off the bus does not take the others with it.
    let all: Vec<Reading> =
        (0..count).filter_map(|index| reading(&nvml.device_by_index(index).ok()?)).collect();
    let instance = |uuid: &str| reading(&nvml.device_by_uuid(uuid).ok()?);
    let gpus = merge(all, cuda, std::env::var_os("CUDA_VISIBLE_DEVICES").is_some(), instance);
    *kept = Some(nvml);
    Ok(gpus)
}

/// Whether the machine has neither NVIDIA's driver nor a display controller of theirs.
pub(super) fn are_absent() -> bool {
    let is_nvidia_gpu = |device: fs::DirEntry| {
        let has =
            |name, start| fs::read_to_string(device.path().join(name)).is_ok_and(|it| it.starts_with(start));
        has("vendor", "0x10de") && has("class", "0x03")
    };
    !Path::new("/proc/driver/nvidia").exists()
        && !fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(is_nvidia_gpu)
}

fn reading(device: &Device) -> Option<Reading> {
    let (total, free) = device.memory_info().map_or((0, 0), |memory| (memory.total, memory.free));
    let processes = device.running_compute_processes().unwrap_or_default().into_iter();
    let processes = processes.filter_map(|process| match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some((process.pid, bytes)),
        UsedGpuMemory::Unavailable => None,
    });
    Some(Reading { uuid: device.uuid().ok()?, total, free, unified: false, processes: processes.collect() })
}

/// `instance` reads a MIG instance, which NVML does not list.
fn merge(
    all: Vec<Reading>,
    cuda: &[WorkerDevice],
    is_chosen: bool,
    instance: impl Fn(&str) -> Option<Reading>,
) -> Vec<Reading> {
    if cuda.is_empty() {
        // Only CUDA knows what the numbers in that variable mean.
        return if is_chosen { Vec::new() } else { all };
    }
    let find = |device: &WorkerDevice| {
        let [whole, part] =
            ["GPU", "MIG"].map(|kind| format!("{kind}-{}", device.uuid.as_deref().unwrap_or_default()));
        let index = all.iter().position(|gpu| gpu.uuid == whole);
        let reading = index.map(|index| all[index].clone()).or_else(|| instance(&part));
        let mut reading = reading.unwrap_or_else(|| Reading { uuid: part, ..Reading::default() });
        if reading.total == 0 {
            (reading.total, reading.free) = (device.memory_bytes, device.memory_bytes);
        }
        (index.unwrap_or(usize::MAX), Reading { unified: device.unified, ..reading })
    };
    let mut gpus: Vec<(usize, Reading)> = cuda.iter().map(find).collect();
    if !is_chosen {
        gpus.sort_by_key(|(index, _)| *index);
    }
    gpus.into_iter().map(|(_, reading)| reading).collect()
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => "no NVIDIA driver is installed".into(),
        NvmlError::DriverNotLoaded => "the NVIDIA driver is not running; check `nvidia-smi`".into(),
        NvmlError::LibRmVersionMismatch => "the NVIDIA driver was updated; restart the machine".into(),
        NvmlError::NoPermission => {
            "this account may not open the GPUs; add it to the `video` and `render` groups".into()
        }
        other => format!("NVML failed ({other}); check `nvidia-smi`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(nvml: &[(&str, u64)], cuda: &[&str], is_chosen: bool) -> Vec<String> {
        let gpu =
            |uuid: &str, free| Reading { uuid: uuid.into(), total: 2 * free, free, ..Reading::default() };
        let device =
            |uuid: &&str| WorkerDevice { uuid: Some(uuid.to_string()), memory_bytes: 99, unified: false };
        let all = nvml.iter().map(|(uuid, free)| gpu(uuid, *free)).collect();
        let instance = |uuid: &str| (uuid == "MIG-x").then(|| gpu(uuid, 7));
        let gpus = merge(all, &cuda.iter().map(device).collect::<Vec<_>>(), is_chosen, instance);
        gpus.iter().map(|gpu| format!("{} {}", gpu.uuid, gpu.free)).collect()
    }

    #[test]
    fn cuda_says_which_gpus_there_are_and_nvml_numbers_them() {
        let two = [("GPU-a", 1), ("GPU-b", 2)];
        assert_eq!(merged(&two, &["b", "a"], false), ["GPU-a 1", "GPU-b 2"]);
        assert_eq!(merged(&two, &["b", "a"], true), ["GPU-b 2", "GPU-a 1"]);
        // CUDA puts the faster GPU first, so this is what `CUDA_VISIBLE_DEVICES=0` leaves.
        assert_eq!(merged(&two, &["b"], true), ["GPU-b 2"]);
        assert_eq!(merged(&two, &[], false).len(), 2);
        assert!(merged(&two, &[], true).is_empty());
    }

    #[test]
    fn a_gpu_whose_memory_nvml_cannot_read_is_still_used() {
        assert_eq!(merged(&[("GPU-a", 0), ("GPU-b", 2)], &["a", "b"], false), ["GPU-a 99", "GPU-b 2"]);
        assert_eq!(merged(&[("GPU-a", 0)], &["x", "y"], false), ["MIG-x 7", "MIG-y 99"]);
    }

    #[test]
    fn a_refused_gpu_names_the_groups_to_join() {
        assert!(explain(NvmlError::NoPermission).contains("`video` and `render`"));
    }
}
