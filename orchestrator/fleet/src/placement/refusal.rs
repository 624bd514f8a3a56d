//! Telling the user why a model cannot fit, and what would.

use bytesize::ByteSize;
use drover_chat::{Error, ErrorKind};
use drover_shared::{Size, sum};

use super::layout::{Planner, Room};
use super::sizing::{CONTEXT_STEP, largest};
use crate::machine::Device;

/// `room` is what there would be with every other model unloaded, and `size` the smallest that was tried.
pub(super) fn explain(planner: &Planner, room: &Room, size: Size) -> Error {
    let (spec, config) = (planner.demand.spec, &planner.demand.spec.config);
    let on_gpu = !planner.gpus.is_empty();
    let footprint = planner.footprint(on_gpu);
    let (weights, cache) =
        (sum([footprint.weights.total(), planner.demand.correction]), footprint.cache_bytes(size));
    let total = sum([weights, cache, footprint.scratch.at(size)]);
    let host = room.on(Device::Host);
    let mut free: Vec<String> = planner
        .gpus
        .iter()
        .map(|index| format!("{} on GPU {index}", ByteSize(room.on(Device::Gpu(*index)))))
        .collect();
    free.push(format!("{} of system memory", ByteSize(host)));
    let message = format!(
        "model '{}' does not fit: it needs {} ({} of weights and {} to cache {} tokens), and with every other \
         model unloaded there is {} free",
        spec.name,
        ByteSize(total),
        ByteSize(weights),
        ByteSize(cache),
        size.cache_tokens,
        free.join(", "),
    );

    let fits =
        |context: u32| planner.fit(room, Size { context, cache_tokens: context, ..size }, false).is_some();
    let hint = if size.cache_tokens > CONTEXT_STEP && fits(CONTEXT_STEP) {
        let tokens = largest(CONTEXT_STEP, size.cache_tokens, fits);
        let key = if config.cache_tokens.is_some() { "`context` and `cache_tokens`" } else { "`context`" };
        format!("it would fit with {key} set to {tokens}")
    } else {
        let on_gpus =
            planner.gpus.iter().map(|index| room.on(Device::Gpu(*index))).fold(0, u64::saturating_add);
        let spare = (if on_gpu { on_gpus } else { host }).saturating_sub(total - weights);
        match spare {
            0 => "free some memory, or raise `[fleet] memory_limit` if it is set".to_owned(),
            _ if spare >= weights => {
                "remove its `gpu_layers`, `tensor_split` or `cpu_moe`, or free some memory".into()
            }
            _ => format!(
                "a smaller quantization or model would fit, with up to {} of weights",
                ByteSize(spare)
            ),
        }
    };
    Error::new(ErrorKind::NoRoom, message).hint(hint)
}
