//! Where a model goes and what must leave for it, as a pure function.
//!
//! The aim is chosen against an empty machine, so that it does not depend on what happens to be loaded:
//! all layers on GPUs at a context that suits agents, else at a smaller one, else experts or layers on the CPU.
//! Then as few residents leave as reach that aim, and the batch and the cache's limit grow into part of what is still
//! free. Every size in bytes comes from the worker's own plan.

mod devices;
mod layout;
mod refusal;
mod sizing;
#[cfg(test)]
pub(crate) mod tests;

use drover_chat::Error;
use drover_shared::Size;

use crate::machine::{Device, Machine, Shares, share};
use crate::spec::Spec;
use devices::Unified;
use layout::{Layout, Planner, Room};
pub(crate) use sizing::after_shortage;
use sizing::{first_cache_tokens, grow, longest_context, sizes};

pub(crate) struct Demand<'a> {
    pub spec: &'a Spec,
    /// What an earlier load took beyond its plan.
    pub correction: u64,
    /// How many loads have run out of memory. Each halves a context that the config left open.
    pub shrink: u32,
    /// That of a worker that died. Its answers need as much again.
    pub previous: Option<Size>,
}

pub(crate) struct Resident<'a> {
    pub shares: &'a Shares,
    pub same_model: bool,
    pub evictable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Decision {
    pub placement: Placement,
    /// The positions of the residents that must leave first.
    pub victims: Vec<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub gpus: Vec<GpuPart>,
    /// Layers that stay on the CPU although GPUs are in use.
    pub cpu_layers: u32,
    /// Layers whose experts do.
    pub cpu_expert_layers: u32,
    pub unified: Option<Unified>,
    /// Its `cache_tokens` is what the cache may grow to, from `first_cache_tokens`.
    pub size: Size,
    pub first_cache_tokens: u32,
    /// What is reserved for it, and what it takes of that at first.
    pub shares: Shares,
    pub first_shares: Shares,
    /// The part of each share that is for buffers, which a measurement may replace.
    pub overhead: u64,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GpuPart {
    pub index: usize,
    pub uuid: String,
    pub layers: u32,
}

/// `residents` come in the order in which they should be evicted.
pub(crate) fn place(demand: &Demand, machine: &Machine, residents: &[Resident]) -> Result<Decision, Error> {
    let planner = Planner::new(demand, machine, residents)?;
    let room = |victims: &[usize]| {
        let staying = residents.iter().enumerate().filter(|(at, _)| !victims.contains(at));
        Room::of(machine, staying.map(|(_, resident)| resident.shares))
    };
    let evictable: Vec<usize> = (0..residents.len()).filter(|at| residents[*at].evictable).collect();
    let cleared = room(&evictable);

    let sizes = sizes(demand);
    let may_offload = demand.spec.plan.offloads && demand.spec.config.gpu_layers.is_none();
    let fit_one_of = |sizes: &[Size]| {
        let tiers = [false, true].into_iter().filter(|offload| !offload || may_offload);
        let mut tries = tiers.flat_map(|offload| sizes.iter().map(move |size| (*size, offload)));
        tries.find_map(|(size, offload)| Some((size, offload, planner.fit(&cleared, size, offload)?)))
    };
    let as_before = fit_one_of(&sizing::as_before(demand));
    let may_grow = as_before.is_none() && demand.shrink == 0;
    let aim = as_before.or_else(|| fit_one_of(&sizes));
    let Some((size, offload, best)) = aim else {
        return Err(refusal::explain(&planner, &cleared, sizes.last().copied().unwrap_or_default()));
    };

    let reach = |victims: &[usize]| {
        let on_cpu = |layout: &Layout| (layout.cpu_layers, layout.cpu_expert_layers);
        planner.fit(&room(victims), size, offload).filter(|layout| on_cpu(layout) <= on_cpu(&best))
    };
    let enough = (0..evictable.len()).find(|count| reach(&evictable[..*count]).is_some());
    let mut victims = evictable[..enough.unwrap_or(evictable.len())].to_vec();
    for spared in victims.clone().into_iter().rev() {
        let without: Vec<usize> = victims.iter().copied().filter(|victim| *victim != spared).collect();
        if reach(&without).is_some() {
            victims = without;
        }
    }
    let layout = reach(&victims).unwrap_or(best);
    let size = if may_grow { grow(&planner, machine, &layout, size, &room(&victims)) } else { size };
    Ok(Decision { placement: describe(&planner, machine, &layout, size), victims })
}

fn describe(planner: &Planner, machine: &Machine, layout: &Layout, size: Size) -> Placement {
    let spec = planner.demand.spec;
    let gpus: Vec<GpuPart> = (layout.gpus.iter())
        .filter_map(|&(index, layers)| {
            Some(GpuPart { index, uuid: machine.gpus.get(index)?.uuid.clone(), layers })
        })
        .collect();
    let mut warnings = Vec::from_iter(devices::why_on_cpu(spec, machine));
    if layout.cpu_layers > 0 && !planner.gpus.is_empty() && spec.config.gpu_layers.is_none() {
        let layers = layout.cpu_layers + gpus.iter().map(|gpu| gpu.layers).sum::<u32>();
        warnings.push(format!(
            "{} of {layers} layers run on the CPU, which is slow, because the GPUs lack the memory; \
             a smaller quantization or `context` may fit",
            layout.cpu_layers
        ));
    } else if layout.cpu_expert_layers > 0 && !spec.config.cpu_moe {
        warnings.push(format!(
            "the experts of {} layers run on the CPU, because the GPUs lack the memory",
            layout.cpu_expert_layers
        ));
    }
    if size.context < longest_context(spec) {
        warnings.push(format!(
            "the context is {} of the model's {} tokens, to fit in memory; set `context` to choose",
            size.context, spec.trained_context
        ));
    }
    let first_cache_tokens = first_cache_tokens(planner, size);
    Placement {
        cpu_layers: if gpus.is_empty() { 0 } else { layout.cpu_layers },
        cpu_expert_layers: if gpus.is_empty() { 0 } else { layout.cpu_expert_layers },
        unified: planner.unified.clone(),
        size,
        first_cache_tokens,
        shares: planner.shares(layout, size),
        first_shares: planner.shares(layout, Size { cache_tokens: first_cache_tokens, ..size }),
        overhead: planner.footprint(!gpus.is_empty()).scratch.at(size),
        gpus,
        warnings,
    }
}

impl Placement {
    /// The devices that compute, as `drover ps` names them.
    pub fn devices(&self) -> Vec<String> {
        let mut names: Vec<String> = self.gpus.iter().map(|gpu| format!("gpu:{}", gpu.index)).collect();
        names.sort();
        if names.is_empty() || self.cpu_layers > 0 {
            names.push(match &self.unified {
                Some(Unified::Metal) => "metal".into(),
                Some(Unified::Cuda { index, .. }) => format!("gpu:{index}"),
                None => "cpu".into(),
            });
        }
        names
    }

    pub fn gpu_uuids(&self) -> Vec<&str> {
        match &self.unified {
            Some(Unified::Cuda { uuid, .. }) => vec![uuid],
            _ => self.gpus.iter().map(|gpu| gpu.uuid.as_str()).collect(),
        }
    }

    /// What it should hold on `device` once its cache has grown to `cache_tokens`.
    pub fn held(&self, device: Device, cache_tokens: u32) -> u64 {
        let (first, most) = (share(&self.first_shares, device), share(&self.shares, device));
        let [grown, growth] =
            [cache_tokens, self.size.cache_tokens].map(|to| to.saturating_sub(self.first_cache_tokens));
        first + (most.saturating_sub(first) as f64 * f64::from(grown) / f64::from(growth.max(1))) as u64
    }

    /// Whether `shares` take memory on a device that this placement computes on.
    pub fn competes_with(&self, shares: &Shares) -> bool {
        let on_host = self.gpus.is_empty() || self.cpu_layers > 0;
        (on_host && share(shares, Device::Host) > 0)
            || self.gpus.iter().any(|gpu| share(shares, Device::Gpu(gpu.index)) > 0)
    }
}
