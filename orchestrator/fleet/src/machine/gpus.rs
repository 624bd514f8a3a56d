//! NVIDIA GPUs, through NVML.

use std::collections::HashMap;

use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;

/// Kept because starting NVML is slow, and dropped on failure because a driver can come up late.
static NVML: Mutex<Option<Nvml>> = Mutex::new(None);

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub uuid: String,
    pub total: u64,
    pub free: u64,
    pub processes: HashMap<u32, u64>,
}

/// The GPUs that `CUDA_VISIBLE_DEVICES` leaves, in its order.
pub(super) fn read() -> Result<Vec<Reading>, String> {
    let mut kept = NVML.lock();
    let nvml = kept.take().map_or_else(Nvml::init, Ok).map_err(explain)?;
    let all = read_all(&nvml).map_err(explain)?;
    *kept = Some(nvml);
    Ok(match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => visible(&all, &list),
        Err(_) => all,
    })
}

fn read_all(nvml: &Nvml) -> Result<Vec<Reading>, NvmlError> {
    let read = |index| {
        let device = nvml.device_by_index(index)?;
        let memory = device.memory_info()?;
        let processes = device.running_compute_processes().unwrap_or_default().into_iter();
        let processes = processes.filter_map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some((process.pid, bytes)),
            UsedGpuMemory::Unavailable => None,
        });
        Ok(Reading {
            uuid: device.uuid()?,
            total: memory.total,
            free: memory.free,
            processes: processes.collect(),
        })
    };
    (0..nvml.device_count()?).map(read).collect()
}

/// As in CUDA, an entry is an index or the start of a UUID, and the first bad one ends the list.
fn visible(all: &[Reading], list: &str) -> Vec<Reading> {
    let mut chosen: Vec<Reading> = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let found = match entry.parse::<usize>() {
            Ok(index) => all.get(index),
            Err(_) => all.iter().find(|gpu| entry.starts_with("GPU-") && gpu.uuid.starts_with(entry)),
        };
        match found {
            Some(gpu) if chosen.iter().all(|earlier| earlier.uuid != gpu.uuid) => chosen.push(gpu.clone()),
            _ => break,
        }
    }
    chosen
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

    #[test]
    fn visible_devices_follow_cudas_rules() {
        let gpu = |uuid: &str| Reading { uuid: uuid.into(), total: 1, free: 1, processes: HashMap::new() };
        let all = [gpu("GPU-aa"), gpu("GPU-bb"), gpu("GPU-cc")];
        for (list, expected) in [
            ("2, 0", &["GPU-cc", "GPU-aa"][..]),
            ("GPU-b,0", &["GPU-bb", "GPU-aa"]),
            ("0,7,1", &["GPU-aa"]),
            ("1,1", &["GPU-bb"]),
            ("-1", &[]),
            ("", &[]),
        ] {
            let found: Vec<_> = visible(&all, list).into_iter().map(|gpu| gpu.uuid).collect();
            assert_eq!(found, expected, "{list:?}");
        }
    }

    #[test]
    fn a_refused_gpu_names_the_groups_to_join() {
        assert!(explain(NvmlError::NoPermission).contains("`video` and `render`"));
    }
}
