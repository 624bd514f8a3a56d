//! Fitting a model's layers, at one cache size, into given room.

use std::cmp::Reverse;

use drover_chat::Error;
use drover_shared::{Footprint, Size, sum};

use super::devices::{self, Unified};
use super::{Demand, Resident};
use crate::machine::{Device, Machine, Shares, share};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    /// Each GPU's index and layers, in the order of the layers. The last also holds the output head.
    pub gpus: Vec<(usize, u32)>,
    /// The first layers, which are on the CPU whole.
    pub cpu_layers: u32,
    /// The first layers, whose experts are on the CPU.
    pub cpu_expert_layers: u32,
}

/// A layer's bytes with its cache: on its own device, and for experts in system memory.
#[derive(Clone, Copy)]
struct LayerBytes {
    own: u64,
    experts: u64,
}

/// Free bytes on each device.
pub(super) struct Room(Shares);

impl Room {
    pub fn of<'a>(machine: &Machine, residents: impl Iterator<Item = &'a Shares>) -> Self {
        let gpus = machine.gpus.iter().enumerate().map(|(index, gpu)| (Device::Gpu(index), gpu.capacity));
        let mut room: Shares = gpus.chain([(Device::Host, machine.host)]).collect();
        for shares in residents {
            for (device, free) in &mut room {
                *free = free.saturating_sub(share(shares, *device));
            }
        }
        Self(room)
    }

    pub fn on(&self, device: Device) -> u64 {
        share(&self.0, device)
    }
}

pub(super) struct Planner<'a> {
    pub demand: &'a Demand<'a>,
    /// The GPUs with memory of their own that the model may use.
    pub gpus: Vec<usize>,
    pub unified: Option<Unified>,
    /// How many of its replicas each GPU already holds.
    replicas: Vec<usize>,
}

impl<'a> Planner<'a> {
    pub fn new(demand: &'a Demand, machine: &Machine, residents: &[Resident]) -> Result<Self, Error> {
        let holds = |index, resident: &Resident| {
            resident.same_model && share(resident.shares, Device::Gpu(index)) > 0
        };
        let replicas =
            (0..machine.gpus.len()).map(|index| residents.iter().filter(|r| holds(index, r)).count());
        let (gpus, unified) = devices::allowed(demand.spec, machine)?;
        Ok(Self { demand, gpus, unified, replicas: replicas.collect() })
    }

    pub fn footprint(&self, on_gpu: bool) -> &Footprint {
        let plan = &self.demand.spec.plan;
        if on_gpu { &plan.on_gpu } else { &plan.on_cpu }
    }

    /// With `offload`, what fits on no GPU stays on the CPU: experts first, since a token uses few of them.
    pub fn fit(&self, room: &Room, size: Size, offload: bool) -> Option<Layout> {
        let (config, weights) = (&self.demand.spec.config, &self.footprint(true).weights);
        let count = weights.layers.len() as u32;
        let on_gpus = |layers: u32, cpu_expert_layers: u32| {
            let bytes = self.layer_bytes(size, cpu_expert_layers);
            let gpus = match &config.tensor_split {
                _ if layers == 0 => Vec::new(),
                Some(split) => self.split_as_told(layers, split),
                None => self.split_by_room(room, size, &bytes[(count - layers) as usize..])?,
            };
            let layout = Layout { gpus, cpu_layers: count - layers, cpu_expert_layers };
            self.shares(&layout, size)
                .iter()
                .all(|(device, bytes)| *bytes <= room.on(*device))
                .then_some(layout)
        };
        let wanted = config.gpu_layers.unwrap_or(u32::MAX).min(count);
        let (least, most) =
            (if config.cpu_moe { count } else { 0 }, if weights.has_experts() { count } else { 0 });
        if self.gpus.is_empty() {
            on_gpus(0, 0)
        } else if offload {
            let fewer_layers = || (0..=wanted).rev().find_map(|layers| on_gpus(layers, most));
            (least..most).find_map(|experts| on_gpus(wanted, experts)).or_else(fewer_layers)
        } else {
            on_gpus(wanted, least)
        }
    }

    pub fn shares(&self, layout: &Layout, size: Size) -> Shares {
        let (on_cpu, on_gpu) = (self.footprint(false), self.footprint(true));
        let Some((last, _)) = layout.gpus.last() else {
            let parts = [on_cpu.weights.total(), on_cpu.cache_bytes(size), on_cpu.scratch.at(size)];
            return vec![(Device::Host, sum(parts).saturating_add(self.demand.correction))];
        };
        let bytes = self.layer_bytes(size, layout.cpu_expert_layers);
        let mut layers = bytes.iter().map(|layer| layer.own);
        let mut take = |count: u32| sum(layers.by_ref().take(count as usize));
        let experts = sum(bytes.iter().map(|layer| layer.experts));
        let host = sum([take(layout.cpu_layers), experts, on_gpu.weights.input, on_cpu.scratch.at(size)]);
        let gpu = |&(index, count): &(usize, u32)| {
            (Device::Gpu(index), sum([take(count), self.fixed(size, index == *last)]))
        };
        layout.gpus.iter().map(gpu).chain([(Device::Host, host)]).collect()
    }

    fn layer_bytes(&self, size: Size, cpu_expert_layers: u32) -> Vec<LayerBytes> {
        let footprint = self.footprint(true);
        let spread = sum([footprint.cache_bytes(size), self.demand.correction]);
        let each = spread.div_ceil(footprint.weights.layers.len().max(1) as u64);
        let bytes = |(index, layer): (u32, &drover_shared::LayerWeights)| {
            let experts = if index < cpu_expert_layers { layer.experts.min(layer.bytes) } else { 0 };
            LayerBytes { own: sum([layer.bytes - experts, each]), experts }
        };
        (0..).zip(&footprint.weights.layers).map(bytes).collect()
    }

    /// What a GPU holds apart from its layers.
    fn fixed(&self, size: Size, is_last: bool) -> u64 {
        let footprint = self.footprint(true);
        sum([footprint.scratch.at(size), if is_last { footprint.weights.output } else { 0 }])
    }

    /// One GPU if any will do, else the fewest.
    fn split_by_room(&self, room: &Room, size: Size, layers: &[LayerBytes]) -> Option<Vec<(usize, u32)>> {
        let free = |index: usize| room.on(Device::Gpu(index));
        let total = sum(layers.iter().map(|layer| layer.own));
        let replicas = |index: usize| self.replicas.get(index).copied().unwrap_or(0);
        let single = self.gpus.iter().filter(|index| sum([total, self.fixed(size, true)]) <= free(**index));
        if let Some(index) = single.min_by_key(|index| (replicas(**index), Reverse(free(**index)))) {
            return Some(vec![(*index, layers.len() as u32)]);
        }

        let mut by_room = self.gpus.clone();
        by_room.sort_by_key(|index| Reverse(free(*index)));
        let mut capacities: Vec<(usize, u64)> = Vec::new();
        for index in by_room {
            capacities.push((index, free(index).checked_sub(self.fixed(size, capacities.is_empty()))?));
            // Each is about as full as the others, so that each has room for the cache to grow.
            let even = total as f64 / sum(capacities.iter().map(|(_, capacity)| *capacity)) as f64;
            if let Some(split) = [even, 1.0].into_iter().find_map(|part| fill(&capacities, part, layers)) {
                return Some(split);
            }
        }
        None
    }

    /// Deals out layers in proportion to the shares.
    fn split_as_told(&self, layers: u32, split: &[f32]) -> Vec<(usize, u32)> {
        let total: f64 = split.iter().copied().map(f64::from).sum();
        let (mut so_far, mut dealt) = (0.0, 0);
        let deal = |(&index, &share): (&usize, &f32)| {
            so_far += f64::from(share);
            let count = ((so_far / total * f64::from(layers)).round() as u32).min(layers) - dealt;
            dealt += count;
            (index, count)
        };
        self.gpus.iter().zip(split).map(deal).filter(|(_, count)| *count > 0).collect()
    }
}

/// Gives each GPU layers, from the last back, until it has `part` of its capacity. The first GPU takes the output head,
/// and so ends up last.
fn fill(capacities: &[(usize, u64)], part: f64, layers: &[LayerBytes]) -> Option<Vec<(usize, u32)>> {
    let mut layers = layers.iter().rev().peekable();
    let mut split = Vec::new();
    for &(index, capacity) in capacities {
        let (mut taken, mut count) = (0, 0);
        while (taken as f64) < capacity as f64 * part
            && let Some(layer) = layers.next_if(|layer| sum([taken, layer.own]) <= capacity)
        {
            (taken, count) = (taken + layer.own, count + 1);
        }
        split.extend((count > 0).then_some((index, count)));
    }
    split.reverse();
    layers.peek().is_none().then_some(split)
}
