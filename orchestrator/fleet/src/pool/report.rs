//! What `drover ps`, `drover show` and the console show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drover_chat::Error;
use drover_shared::Format;
use tokio::time::Instant;

use super::Pool;
use crate::catalog::Entry;
use crate::machine::{self, Device, share};
use crate::schedule::Slot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkerInfo {
    pub model: String,
    pub backend: Format,
    pub pid: Option<u32>,
    /// `loading`, `ready`, `draining` or `stopping`.
    pub state: &'static str,
    pub devices: Vec<String>,
    pub memory_bytes: u64,
    /// The part of that which is on GPUs.
    pub gpu_bytes: u64,
    pub context: u32,
    pub cache_tokens: u32,
    pub active: u32,
    pub parallel: u32,
    pub expires_in: Option<Duration>,
    pub warnings: Vec<String>,
    /// They join `warnings` once a turn has had tools.
    pub tool_warnings: Vec<String>,
}

/// A device that has memory of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub name: String,
    pub total_bytes: u64,
    /// What further workers could have.
    pub free_bytes: u64,
    /// What each model's workers hold.
    pub models: BTreeMap<String, u64>,
}

/// Where a model is, or where it would go now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementInfo {
    pub devices: Vec<String>,
    /// With its cache fully grown.
    pub memory_bytes: u64,
    pub context: u32,
    pub parallel: u32,
    /// The models that would be unloaded for it.
    pub evicts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Pool {
    pub async fn placement(&self, entry: &Arc<Entry>) -> Result<PlacementInfo, Error> {
        let is_own = |slot: &&Slot| slot.spec.id == entry.identity.id && !slot.retired;
        let placed =
            self.0.state.lock().schedule.slots.iter().find(is_own).map(|slot| slot.placement.clone());
        let (placement, evicts) = match placed {
            Some(placement) => (placement, Vec::new()),
            None => {
                let spec = entry.spec().await?;
                // No worker holds the files, so they may change before the load.
                entry.identity.forget_specs();
                self.0.state.lock().see_devices(&spec);
                let machine = self.read_machine().await;
                self.0.state.lock().schedule.preview(&spec, &machine)?
            }
        };
        Ok(PlacementInfo {
            devices: placement.devices(),
            memory_bytes: machine::total(&placement.shares),
            context: placement.size.context,
            parallel: placement.size.parallel,
            evicts,
            warnings: placement.warnings,
        })
    }

    /// From one reading of the machine.
    pub async fn devices_and_workers(&self) -> (Vec<DeviceInfo>, Vec<WorkerInfo>) {
        let machine = self.read_machine().await;
        let info = |&(device, total_bytes): &(Device, u64)| {
            let mut models = BTreeMap::<String, u64>::new();
            for slot in self.0.state.lock().schedule.slots.iter().filter(|slot| share(&slot.held, device) > 0)
            {
                *models.entry(slot.spec.name.clone()).or_default() += share(&slot.held, device);
            }
            let (name, capacity) = match device {
                Device::Host if cfg!(target_os = "macos") => ("metal".into(), machine.host),
                Device::Host => (device.to_string(), machine.host),
                Device::Gpu(index) => {
                    (device.to_string(), machine.gpus.get(index).map_or(0, |gpu| gpu.capacity))
                }
            };
            let free_bytes = capacity.min(total_bytes).saturating_sub(models.values().sum());
            DeviceInfo { name, total_bytes, free_bytes, models }
        };
        (machine.totals.iter().map(info).collect(), self.describe_workers())
    }

    pub async fn workers(&self) -> Vec<WorkerInfo> {
        if self.0.state.lock().running.is_empty() {
            return Vec::new();
        }
        self.read_machine().await;
        self.describe_workers()
    }

    fn describe_workers(&self) -> Vec<WorkerInfo> {
        let (state, now) = (self.0.state.lock(), Instant::now());
        let info = |slot: &Slot| {
            let running = state.running.get(&slot.id);
            let worker = running.and_then(|running| running.worker.as_ref());
            let handshake = worker.map(|worker| &worker.handshake);
            let status = running.and_then(|running| running.status.as_ref());
            let disk_problem =
                status.map(|status| status.disk_problem.clone()).filter(|problem| !problem.is_empty());
            let memory_bytes = machine::total(&slot.held);
            let on_host = if slot.placement.unified.is_some() { 0 } else { share(&slot.held, Device::Host) };
            WorkerInfo {
                model: slot.spec.name.clone(),
                backend: slot.spec.format,
                pid: running.map(|running| running.process.pid),
                state: slot.state(),
                devices: slot.placement.devices(),
                memory_bytes,
                gpu_bytes: memory_bytes - on_host,
                context: handshake.map_or(slot.placement.size.context, |handshake| handshake.context),
                cache_tokens: handshake
                    .map_or(slot.placement.size.cache_tokens, |handshake| handshake.cache_tokens),
                active: slot.turns() as u32,
                parallel: handshake.map_or(slot.placement.size.parallel, |handshake| handshake.parallel),
                expires_in: slot.expires(state.schedule.keep_alive).map(|at| at - now),
                warnings: [
                    slot.placement.warnings.clone(),
                    worker.map(|w| w.warnings()).unwrap_or_default(),
                    Vec::from_iter(disk_problem),
                ]
                .concat(),
                tool_warnings: worker.map(|worker| worker.tool_warnings().to_vec()).unwrap_or_default(),
            }
        };
        state.schedule.slots.iter().map(info).collect()
    }
}
