//! The memory that workers can have, read afresh for each load.

mod gpus;
mod host;

use std::collections::HashMap;
use std::fmt;

pub(crate) use host::{Activity, activity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Device {
    /// System memory, which on a Mac is the GPU's too.
    Host,
    /// By its position among the visible GPUs.
    Gpu(usize),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("cpu"),
            Self::Gpu(index) => write!(f, "gpu:{index}"),
        }
    }
}

/// Bytes on each device.
pub(crate) type Shares = Vec<(Device, u64)>;

/// A capacity is what other programs leave: free memory, plus what our own workers hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct Machine {
    pub host: u64,
    /// All the memory of each device that has its own, whoever holds it.
    pub totals: Shares,
    pub gpus: Vec<Gpu>,
    /// Why no GPU could be read.
    pub gpu_problem: Option<String>,
    /// There is no sign of an NVIDIA GPU or its driver, so nobody expects one to be used.
    pub lacks_gpus: bool,
    /// What each of our workers was seen to hold, by process id.
    pub seen: HashMap<u32, Shares>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gpu {
    pub uuid: String,
    pub capacity: u64,
    /// Its memory is the system's.
    pub unified: bool,
}

/// A GPU as a worker's driver lists it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub(crate) struct WorkerDevice {
    /// CUDA's, without a prefix.
    pub uuid: Option<String>,
    pub memory_bytes: u64,
    pub unified: bool,
}

/// One of our own processes.
#[derive(Clone, Debug)]
pub(crate) struct Tenant {
    pub pid: u32,
    /// Stands in where the driver does not say what a process holds, as in a container. Empty while it loads.
    pub assumed: Shares,
}

impl Machine {
    /// Blocks while it asks the driver.
    pub fn read(tenants: &[Tenant], devices: &[WorkerDevice], memory_limit: Option<u64>) -> Self {
        let mut machine = Self::default();
        let mut unreclaimable = 0u64;
        for tenant in tenants {
            if let Some(held) = host::held_by(tenant.pid) {
                unreclaimable = unreclaimable.saturating_add(held.private);
                machine.seen.insert(tenant.pid, vec![(Device::Host, held.resident)]);
            }
        }
        // macOS compresses and swaps idle programs freely, but lets Metal use only part of the memory.
        let metal = devices.iter().find(|device| device.unified && device.uuid.is_none());
        let capacity = metal.map_or_else(|| host::capacity(unreclaimable), |metal| metal.memory_bytes);
        machine.host = capacity;
        machine.totals.push((Device::Host, metal.map_or_else(host::total, |metal| metal.memory_bytes)));
        match gpus::read(devices) {
            Ok(readings) => machine.add_gpus(readings, tenants),
            Err(problem) => (machine.gpu_problem, machine.lacks_gpus) = (Some(problem), gpus::are_absent()),
        }
        machine.host = machine.host.min(memory_limit.unwrap_or(u64::MAX));
        machine
    }

    fn add_gpus(&mut self, readings: Vec<gpus::Reading>, tenants: &[Tenant]) {
        for (index, reading) in readings.into_iter().enumerate() {
            let device = Device::Gpu(index);
            let mut capacity = reading.free;
            for tenant in tenants {
                let seen = reading.processes.get(&tenant.pid).copied();
                let shares = self.seen.entry(tenant.pid).or_default();
                match shares.first_mut() {
                    Some((Device::Host, bytes)) if reading.unified => *bytes += seen.unwrap_or(0),
                    _ => shares.extend(seen.map(|bytes| (device, bytes))),
                }
                self.host += seen.filter(|_| reading.unified).unwrap_or(0);
                capacity = capacity.saturating_add(seen.unwrap_or_else(|| share(&tenant.assumed, device)));
            }
            let capacity = if reading.unified { self.host } else { capacity.min(reading.total) };
            self.totals.extend((!reading.unified).then_some((device, reading.total)));
            self.gpus.push(Gpu { uuid: reading.uuid, capacity, unified: reading.unified });
        }
    }
}

pub(crate) fn share(shares: &Shares, device: Device) -> u64 {
    shares.iter().find(|(on, _)| *on == device).map_or(0, |(_, bytes)| *bytes)
}

pub(crate) fn total(shares: &Shares) -> u64 {
    shares.iter().fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_counts_other_programs_but_not_our_workers() {
        let tenants = [
            Tenant { pid: 1, assumed: vec![(Device::Gpu(0), 99)] },
            Tenant { pid: 2, assumed: vec![(Device::Gpu(0), 5)] },
        ];
        let processes = [(1, 30), (777, 40)].into();
        let mut machine = Machine::default();
        machine.add_gpus(
            vec![gpus::Reading { uuid: "GPU-a".into(), total: 100, free: 25, unified: false, processes }],
            &tenants,
        );
        assert_eq!(machine.gpus[0].capacity, 25 + 30 + 5);
        assert_eq!(machine.seen[&1], [(Device::Gpu(0), 30)]);
    }
}
