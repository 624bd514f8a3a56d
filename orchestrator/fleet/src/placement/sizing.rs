//! The context, cache and batch that a model gets where the config leaves them open.

use drover_shared::{BATCH_TOKENS, Size};

use super::Demand;
use super::layout::{Layout, Planner, Room};
use crate::config::ModelConfig;
use crate::machine::{Machine, share};
use crate::spec::Spec;

/// An agent's prompt and tools fit in this. Other models are evicted to reach it, but not to pass it.
const AGENT_CONTEXT: u32 = 32_768;
/// A context is not reduced below this unless the config says so.
const LEAST_CONTEXT: u32 = 4096;
pub(super) const CONTEXT_STEP: u32 = 1024;

/// The cache starts at no fewer tokens than this, unless the context is shorter.
const LEAST_FIRST_CACHE: u32 = 8192;
const LEAST_BATCH_TOKENS: u32 = 128;

/// On a CPU, and the least on a GPU.
const PARALLEL: u32 = 8;
const MOST_PARALLEL: u32 = 64;
/// A GPU decodes one request for each this many tokens of its cache.
const ORDINARY_REQUEST_TOKENS: u32 = 4096;

/// The sizes to try, best first. Where each request reserves much, `parallel` gives way before the context does.
pub(super) fn sizes(demand: &Demand) -> Vec<Size> {
    let (spec, config) = (demand.spec, &demand.spec.config);
    let parallels: &[u32] = match config.parallel {
        Some(parallel) => &[parallel],
        None if spec.plan.on_gpu.reserves_per_request() => &[PARALLEL, 4, 2, 1],
        None => &[PARALLEL],
    };
    let longest = longest_context(spec);
    let least = config.context.unwrap_or(longest.min(LEAST_CONTEXT));
    let first = longest.min(AGENT_CONTEXT).checked_shr(demand.shrink).unwrap_or(0).max(least);
    let contexts =
        std::iter::successors(Some(first), |context| (*context > least).then(|| least.max(context / 2)));
    let size = |context: u32, parallel: u32| Size {
        context,
        cache_tokens: config.cache_tokens.unwrap_or(context),
        parallel,
        batch_tokens: config.batch_tokens.unwrap_or(BATCH_TOKENS),
    };
    contexts.flat_map(|context| parallels.iter().map(move |&parallel| size(context, parallel))).collect()
}

/// The sizes with the context of a worker that died, best first.
pub(super) fn as_before(demand: &Demand) -> Vec<Size> {
    let smaller =
        |size: &Size| Some(after_shortage(&demand.spec.config, *size)).filter(|smaller| smaller != size);
    std::iter::successors(demand.previous, smaller).collect()
}

/// Halves what the config leaves open, except the context, which the answers under way may need.
pub(crate) fn after_shortage(config: &ModelConfig, size: Size) -> Size {
    Size {
        context: size.context,
        cache_tokens: config.cache_tokens.unwrap_or(size.context.max(size.cache_tokens / 2)),
        parallel: config.parallel.unwrap_or(size.parallel.div_ceil(2)),
        batch_tokens: config.batch_tokens.unwrap_or(LEAST_BATCH_TOKENS.max(size.batch_tokens / 2)),
    }
}

/// One long conversation, or less where that would dwarf a small model. A size that the config names is taken at once.
pub(super) fn first_cache_tokens(planner: &Planner, size: Size) -> u32 {
    let (config, footprint) = (&planner.demand.spec.config, planner.footprint(!planner.gpus.is_empty()));
    let is_modest =
        |cache_tokens| footprint.cache_bytes(Size { cache_tokens, ..size }) <= footprint.weights.total();
    let modest = || largest(size.context.min(LEAST_FIRST_CACHE), size.context.min(AGENT_CONTEXT), is_modest);
    let is_fixed = !planner.demand.spec.task.generates() || size.context == 0;
    config.cache_tokens.or(config.context).or(is_fixed.then_some(size.cache_tokens)).unwrap_or_else(modest)
}

pub(super) fn longest_context(spec: &Spec) -> u32 {
    spec.config.context.unwrap_or(spec.trained_context.min(spec.config.cache_tokens.unwrap_or(u32::MAX)))
}

/// Grows the batch, the context, the cache's limit and `parallel`, in that order, into half of the spare room. The rest
/// is for other models.
pub(super) fn grow(planner: &Planner, machine: &Machine, layout: &Layout, base: Size, room: &Room) -> Size {
    let (spec, config) = (planner.demand.spec, &planner.demand.spec.config);
    let taken = planner.shares(layout, base);
    let fits_in = |size: Size, part_of_spare: u64| {
        planner.shares(layout, size).iter().all(|(device, bytes)| {
            let taken = share(&taken, *device);
            *bytes <= taken.saturating_add(room.on(*device).saturating_sub(taken) / part_of_spare)
        })
    };
    let gpus = layout.gpus.iter().filter_map(|(index, _)| machine.gpus.get(*index));
    let smallest_gpu = gpus.map(|gpu| gpu.capacity).min().filter(|_| spec.task.generates());

    let mut size = base;
    if let Some(capacity) = smallest_gpu.filter(|_| config.batch_tokens.is_none()) {
        let mut batches = halving(most_batch_tokens(spec, capacity), base.batch_tokens);
        let batch_tokens = batches.find(|&batch_tokens| fits_in(Size { batch_tokens, ..base }, 4));
        size.batch_tokens = batch_tokens.unwrap_or(base.batch_tokens);
    }

    let parallel_for = |cache_tokens: u32| match smallest_gpu {
        Some(_) if config.parallel.is_none() && !spec.plan.on_gpu.reserves_per_request() => {
            1 << (cache_tokens / ORDINARY_REQUEST_TOKENS).clamp(PARALLEL, MOST_PARALLEL).ilog2()
        }
        _ => base.parallel,
    };
    let longest = longest_context(spec);
    if config.cache_tokens.is_none() {
        // On a CPU every cached token slows attention, and the memory is the desktop's too.
        let contexts = if layout.gpus.is_empty() { base.parallel.min(2) } else { base.parallel };
        // An embedding model keeps nothing between steps.
        let contexts = if spec.task.generates() { contexts } else { 1 };
        let fits =
            |cache_tokens| fits_in(Size { cache_tokens, parallel: parallel_for(cache_tokens), ..size }, 2);
        size.cache_tokens = largest(base.cache_tokens, longest.saturating_mul(contexts), fits);
    }
    let mut parallels = halving(parallel_for(size.cache_tokens), base.parallel);
    let parallel = parallels.find(|&parallel| fits_in(Size { parallel, ..size }, 2)).unwrap_or(base.parallel);
    Size { context: longest.min(size.cache_tokens), parallel, ..size }
}

/// A larger card is a faster one, and needs more tokens in a step to be kept busy. The worker still takes only as many
/// as it computes in a short time.
fn most_batch_tokens(spec: &Spec, capacity: u64) -> u32 {
    let dense = match capacity >> 30 {
        ..14 => 1024,
        14..36 => 2048,
        _ => 4096,
    };
    // Each expert sees only a few of a step's tokens.
    let tokens = if spec.plan.on_gpu.weights.has_experts() { 2 * dense } else { dense };
    spec.plan.most_batch_tokens.map_or(tokens, |most| tokens.min(most))
}

/// From `most` down to just above `least`.
fn halving(most: u32, least: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(most), |value| Some(value / 2)).take_while(move |value| *value > least)
}

/// `most` if it fits, else the last step up from `least` that does.
pub(super) fn largest(least: u32, most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    if most <= least || fits(most) {
        return most.max(least);
    }
    let (mut low, mut high) = (0, (most - least).div_ceil(CONTEXT_STEP));
    while low + 1 < high {
        let middle = low.midpoint(high);
        if fits(least + middle * CONTEXT_STEP) { low = middle } else { high = middle }
    }
    least + low * CONTEXT_STEP
}
