use std::sync::Arc;

use drover_chat::ErrorKind;
use drover_shared::{Cost, Footprint, Format, LayerWeights, Plan, Weights};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::ModelConfig;
use crate::machine::{Gpu, WorkerDevice};
use crate::spec::Accelerator;

pub(crate) const GIB: u64 = 1 << 30;

/// A GGUF model of 32 layers whose cache takes 128 KiB a token, like an 8B Llama's.
pub(crate) fn model(name: &str, weights: u64, adjust: impl FnOnce(&mut ModelConfig)) -> Spec {
    let mut config = ModelConfig::default();
    adjust(&mut config);
    Spec {
        id: name.bytes().fold(0, |id, byte| id << 8 | u64::from(byte)),
        name: name.into(),
        config: Arc::new(config),
        format: Format::Gguf,
        path: name.into(),
        draft: None,
        projector: None,
        task: drover_shared::Task::Generate,
        plan: plan(LayerWeights { bytes: weights / 32, experts: 0 }, |_| {}),
        devices: vec![WorkerDevice { uuid: None, memory_bytes: 0, unified: false }],
        gpu_problem: None,
        fingerprint: String::new(),
        trained_context: 8192,
        program: "worker".into(),
        accelerator: Some(Accelerator::Cuda),
        template: None,
    }
}

fn plan(layer: LayerWeights, adjust: impl FnOnce(&mut Footprint)) -> Plan {
    let mut on_cpu = Footprint {
        weights: Weights { layers: vec![layer; 32], ..Weights::default() },
        cache: Cost { per_token: 131_072.0, ..Cost::default() },
        scratch: Cost { fixed: 24e6, per_batch_and_cache_token: 4.0, ..Cost::default() },
        ..Footprint::default()
    };
    adjust(&mut on_cpu);
    let mut on_gpu = on_cpu.clone();
    on_gpu.scratch.fixed = 470e6;
    Plan { on_cpu, on_gpu, offloads: true, most_batch_tokens: Some(2048) }
}

fn with_experts(spec: Spec) -> Spec {
    let bytes = spec.plan.on_cpu.weights.layers[0].bytes;
    Spec { plan: plan(LayerWeights { bytes, experts: bytes / 5 * 4 }, |_| {}), ..spec }
}

/// As in Gemma 4 31B, each request's two windows take 1.6 GiB.
fn with_windows(footprint: &mut Footprint) {
    footprint.window_tokens =
        Cost { fixed: 3072.0, per_request: 2048.0, per_batch_token: 1.0, ..Cost::default() };
    footprint.window_token_bytes = 800 << 10;
}

fn demand(spec: &Spec) -> Demand<'_> {
    Demand { spec, correction: 0, shrink: 0, previous: None }
}

pub(crate) fn machine(host_gib: u64, gpu_gib: &[u64]) -> Machine {
    let gpu = |(index, gib): (usize, &u64)| Gpu {
        uuid: format!("GPU-{index}"),
        capacity: gib * GIB,
        unified: false,
    };
    Machine {
        totals: Vec::new(),
        host: host_gib * GIB,
        gpus: gpu_gib.iter().enumerate().map(gpu).collect(),
        ..Machine::default()
    }
}

pub(crate) fn machines() -> impl Strategy<Value = Machine> {
    (4u64..256, prop::collection::vec(1u64..96, 0..=8)).prop_map(|(host, gpus)| machine(host, &gpus))
}

pub(crate) fn models() -> impl Strategy<Value = Spec> {
    let context = prop::option::weighted(0.3, 512u32..200_000);
    let devices = prop::option::weighted(0.2, prop::sample::subsequence(Vec::from_iter(0..8), 0..3));
    let options = (context, devices, prop::option::weighted(0.1, 0u32..40), any::<bool>(), 1u32..4, 1u32..4);
    (1u64..400, 10u32..19, any::<bool>(), options).prop_map(|(quarters, trained, is_gguf, options)| {
        let (context, devices, gpu_layers, cpu_moe, replicas, parallel) = options;
        let spec = model("m", quarters * GIB / 4, |config| {
            (config.context, config.devices, config.replicas) = (context, devices, Some(replicas));
            (config.gpu_layers, config.cpu_moe) = (gpu_layers.filter(|_| is_gguf), cpu_moe && is_gguf);
            config.parallel = Some(parallel);
        });
        let mut spec = if cpu_moe || quarters % 3 == 0 { with_experts(spec) } else { spec };
        (spec.trained_context, spec.plan.offloads) = (1 << trained, is_gguf);
        spec
    })
}

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub(crate) fn within_budget<'a>(machine: &Machine, held: impl Iterator<Item = &'a Shares> + Clone) -> bool {
    let gpus = machine.gpus.iter().enumerate().map(|(index, gpu)| (Device::Gpu(index), gpu.capacity));
    gpus.chain([(Device::Host, machine.host)])
        .all(|(device, capacity)| held.clone().map(|shares| share(shares, device)).sum::<u64>() <= capacity)
}

fn beside(spec: &Spec, machine: &Machine, held: &[Shares]) -> Result<Decision, Error> {
    let residents: Vec<_> =
        held.iter().map(|shares| Resident { shares, same_model: false, evictable: true }).collect();
    place(&demand(spec), machine, &residents)
}

fn alone(spec: &Spec, machine: &Machine) -> Placement {
    beside(spec, machine, &[]).unwrap().placement
}

#[test]
fn one_gpu_is_preferred_then_the_fewest_then_the_cpu_with_a_warning() {
    let machine = machine(128, &[12, 24, 16]);
    for (weights, devices) in [
        (8, &["gpu:1"][..]),
        (30, &["gpu:1", "gpu:2"]),
        (45, &["gpu:0", "gpu:1", "gpu:2"]),
        (70, &["gpu:0", "gpu:1", "gpu:2", "cpu"]),
    ] {
        let placement = alone(&model("m", weights * GIB, |_| {}), &machine);
        assert_eq!(placement.devices(), devices, "{weights} GiB");
        let warned = placement.warnings.iter().any(|warning| warning.contains("of 32 layers run on the CPU"));
        assert_eq!(warned, devices.contains(&"cpu"));
    }
}

#[test]
fn the_context_shrinks_before_any_layer_leaves_the_gpu() {
    let spec = Spec { trained_context: 131_072, ..model("m", 9 * GIB, |_| {}) };
    let placement = alone(&spec, &machine(64, &[12]));
    assert_eq!((placement.devices(), placement.size.context / 8192), (vec!["gpu:0".into()], 2));
    assert!(placement.warnings[0].contains("of the model's 131072 tokens"));
    assert_eq!(alone(&spec, &machine(64, &[80])).size.context, 131_072);
}

#[test]
fn only_what_is_in_the_way_is_evicted_oldest_first() {
    let on = |gpu, gib: u64| vec![(Device::Gpu(gpu), gib * GIB)];
    let spec = model("m", 12 * GIB, |config| config.devices = Some(vec![1]));
    let held = [on(0, 20), on(1, 1), on(1, 10), on(1, 8)];
    assert_eq!(beside(&spec, &machine(64, &[24, 24]), &held).unwrap().victims, [2]);
}

#[test]
fn the_gguf_options_decide_where_the_bytes_go() {
    let machine = machine(128, &[40, 40]);
    let on_gpu = |adjust: fn(&mut ModelConfig)| {
        let spec = model("m", 20 * GIB, |config| {
            (config.context, config.cache_tokens) = (Some(32_768), Some(32_768));
            adjust(config);
        });
        let shares = alone(&with_experts(spec), &machine).shares;
        [Device::Gpu(0), Device::Gpu(1), Device::Host].map(|device| share(&shares, device) / GIB)
    };
    assert_eq!(on_gpu(|_| {}), [24, 0, 0]);
    assert_eq!(on_gpu(|config| config.gpu_layers = Some(8)), [6, 0, 18]);
    assert_eq!(on_gpu(|config| config.cpu_moe = true), [8, 0, 16]);
    assert_eq!(on_gpu(|config| config.tensor_split = Some(vec![1.0, 3.0])), [6, 18, 0]);
    assert_eq!(on_gpu(|config| config.devices = Some(vec![])), [0, 0, 24]);
}

#[test]
fn the_batch_and_parallel_follow_the_gpu_and_the_model() {
    let dense = plan(LayerWeights { bytes: GIB / 2, experts: 0 }, |_| {});
    let sparse = plan(LayerWeights { bytes: GIB / 2, experts: GIB / 3 }, |_| {});
    let sliding = plan(LayerWeights { bytes: GIB / 2, experts: 0 }, with_windows);
    let (dense, sparse, sliding) = (&dense, &sparse, &sliding);
    let chosen = |format, plan: &Plan, gpus: &[u64], adjust: fn(&mut ModelConfig)| {
        let mut spec = Spec { plan: plan.clone(), trained_context: 40_960, ..model("m", 0, adjust) };
        if format != Format::Gguf {
            (spec.plan.offloads, spec.plan.most_batch_tokens) = (false, None);
            spec.plan.on_gpu.scratch = Cost { fixed: 1e9, per_batch_token: 262_144.0, ..Cost::default() };
        }
        let size = alone(&spec, &machine(128, gpus)).size;
        (size.parallel, size.batch_tokens)
    };
    assert_eq!(chosen(Format::Safetensors, dense, &[], |_| {}), (8, 512));
    assert_eq!(chosen(Format::Safetensors, dense, &[24], |_| {}), (8, 2048));
    assert_eq!(chosen(Format::Safetensors, dense, &[48], |_| {}), (32, 4096));
    assert_eq!(chosen(Format::Safetensors, dense, &[140], |_| {}), (64, 4096));
    assert_eq!(chosen(Format::Safetensors, sparse, &[140], |_| {}), (64, 8192));
    assert_eq!(chosen(Format::Safetensors, dense, &[12, 12], |_| {}).1, 1024);
    assert_eq!(chosen(Format::Gguf, dense, &[140], |_| {}), (64, 2048));
    assert_eq!(chosen(Format::Gguf, sliding, &[140], |_| {}), (8, 2048));
    // Neither is worth a layer on the CPU.
    assert_eq!(chosen(Format::Gguf, dense, &[1], |_| {}), (8, 512));
    let set = |config: &mut ModelConfig| (config.parallel, config.batch_tokens) = (Some(3), Some(100));
    assert_eq!(chosen(Format::Safetensors, dense, &[140], set), (3, 100));
    assert_eq!(
        chosen(Format::Safetensors, dense, &[140], |config| config.cache_tokens = Some(70_000)),
        (16, 4096)
    );
}

#[test]
fn parallel_gives_way_before_the_context_where_each_request_reserves_windows() {
    let plan = plan(LayerWeights { bytes: GIB / 2, experts: 0 }, with_windows);
    let chosen = |adjust: fn(&mut ModelConfig)| {
        let spec = Spec { plan: plan.clone(), trained_context: 32_768, ..model("m", 0, adjust) };
        let size = alone(&spec, &machine(64, &[32])).size;
        (size.context, size.parallel)
    };
    assert_eq!(chosen(|_| {}), (32_768, 4));
    assert!(chosen(|config| config.parallel = Some(8)).0 < 32_768);
}

#[test]
fn experts_leave_the_gpu_before_any_layer_does_and_the_embeddings_never_count() {
    let placement = alone(&with_experts(model("m", 32 * GIB, |_| {})), &machine(64, &[24]));
    assert_eq!((placement.cpu_layers, placement.cpu_expert_layers), (0, 12));
    assert!(placement.warnings[0].contains("the experts of 12 layers run on the CPU"));
    let placement = alone(&with_experts(model("m", 32 * GIB, |_| {})), &machine(64, &[4]));
    assert!(placement.cpu_layers > 0 && placement.cpu_expert_layers == 32);

    let plan = plan(LayerWeights { bytes: GIB / 8, experts: 0 }, |it| it.weights.input = 20 * GIB);
    let shares = alone(&Spec { plan, ..model("m", 0, |_| {}) }, &machine(64, &[8])).shares;
    assert_eq!((shares[0].0, share(&shares, Device::Host) / GIB), (Device::Gpu(0), 20));
}

#[test]
fn the_cache_starts_at_one_long_conversation_and_smaller_for_a_small_model() {
    let sizes = |weights, adjust: fn(&mut ModelConfig)| {
        let placement =
            alone(&Spec { trained_context: 131_072, ..model("m", weights, adjust) }, &machine(64, &[140]));
        let held = share(&placement.first_shares, Device::Gpu(0)) / GIB;
        (placement.size.context, placement.first_cache_tokens, held)
    };
    assert_eq!(sizes(5 * GIB, |_| {}), (131_072, 32_768, 9));
    assert_eq!(sizes(GIB / 2, |_| {}), (131_072, 8192, 2));
    assert_eq!(sizes(5 * GIB, |config| config.context = Some(65_536)).1, 65_536);
    assert_eq!(sizes(5 * GIB, |config| config.cache_tokens = Some(200_000)).1, 200_000);
}

#[test]
fn a_restart_keeps_its_context_beside_a_model_that_came_later() {
    let (spec, machine) =
        (Spec { trained_context: 131_072, ..model("m", 4 * GIB, |_| {}) }, machine(24, &[]));
    let (first, later) = (alone(&spec, &machine).size, vec![(Device::Host, 7 * GIB)]);
    let residents = [Resident { shares: &later, same_model: false, evictable: true }];
    let again = |previous| place(&Demand { previous, ..demand(&spec) }, &machine, &residents).unwrap();
    assert!(again(None).placement.size.context < first.context);
    assert_eq!((again(Some(first)).placement.size, again(Some(first)).victims), (first, vec![]));
}

#[test]
fn replicas_spread_over_gpus() {
    let (spec, first) = (model("m", GIB, |_| {}), vec![(Device::Gpu(0), 2 * GIB)]);
    let residents = [Resident { shares: &first, same_model: true, evictable: false }];
    let second = place(&demand(&spec), &machine(64, &[80, 8]), &residents);
    assert_eq!(second.unwrap().placement.gpus[0].uuid, "GPU-1");
}

#[test]
fn a_refusal_says_what_is_needed_what_is_free_and_what_would_fit() {
    let long = model("m", 4 * GIB, |config| config.context = Some(65_536));
    let error = beside(&long, &machine(8, &[]), &[]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::NoRoom);
    for part in
        ["needs 12.", "4.0 GiB of weights", "8.0 GiB to cache 65536 tokens", "8.0 GiB of system memory"]
    {
        assert!(error.message.contains(part), "{error}");
    }
    let tokens: u32 = error.hint.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(
        beside(&model("m", 4 * GIB, |config| config.context = Some(tokens)), &machine(8, &[]), &[]).is_ok()
    );

    let error = beside(&model("m", 40 * GIB, |_| {}), &machine(8, &[]), &[]).unwrap_err();
    assert!(error.hint.unwrap().contains("smaller quantization or model would fit, with up to 7."));
}

#[test]
fn a_missing_gpu_is_never_passed_over_in_silence() {
    let late = Machine { gpu_problem: Some("the NVIDIA driver is not running".into()), ..machine(64, &[]) };
    let spec = model("m", GIB, |_| {});
    assert_eq!(
        alone(&spec, &late).warnings,
        ["it runs on the CPU, because the NVIDIA driver is not running"]
    );
    assert_eq!(alone(&spec, &machine(64, &[24])).devices(), ["gpu:0"]);

    assert!(alone(&spec, &Machine { lacks_gpus: true, ..late.clone() }).warnings.is_empty());
    let broken = Spec { gpu_problem: Some("libcublas is missing".into()), ..spec.clone() };
    assert_eq!(
        alone(&broken, &machine(64, &[24])).warnings,
        ["it runs on the CPU, because libcublas is missing"]
    );

    let cpu_build = Spec { accelerator: None, ..spec };
    assert!(alone(&cpu_build, &machine(64, &[24])).warnings[0].contains("built without CUDA"));
    assert!(alone(&cpu_build, &late).warnings.is_empty());

    let pinned = model("m", GIB, |config| config.devices = Some(vec![1]));
    assert!(beside(&pinned, &late, &[]).unwrap_err().message.contains("driver is not running"));
    assert!(beside(&pinned, &machine(64, &[24]), &[]).unwrap_err().message.contains("there is no GPU 1"));
}

#[test]
fn a_mac_takes_its_gpu_memory_from_the_system() {
    let spec = Spec { accelerator: Some(Accelerator::Metal), ..model("m", 8 * GIB, |_| {}) };
    let placement = alone(&spec, &machine(24, &[]));
    assert_eq!((placement.devices(), placement.shares.len()), (vec!["metal".into()], 1));
    assert!(beside(&spec, &machine(6, &[]), &[]).is_err());
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_placement_stays_within_budget_and_spares_what_it_must(
        machine in machines(),
        arrivals in prop::collection::vec((models(), any::<bool>()), 1..8),
    ) {
        let mut held: Vec<(Shares, bool)> = Vec::new();
        for (spec, leased) in arrivals {
            let residents: Vec<_> =
                held.iter().map(|(shares, leased)| Resident { shares, same_model: false, evictable: !leased }).collect();
            let Ok(Decision { placement, victims }) = place(&demand(&spec), &machine, &residents)
            else {
                // What is refused beside evictable models would not fit without them either.
                prop_assert!(held.iter().any(|(_, leased)| *leased) || beside(&spec, &machine, &[]).is_err());
                continue;
            };
            prop_assert!(victims.iter().all(|at| !held[*at].1));
            prop_assert!(placement.size.context <= placement.size.cache_tokens);
            prop_assert!(spec.config.context.map_or(placement.size.context <= spec.trained_context, |c| c == placement.size.context));
            let allowed = |gpu: &GpuPart| spec.config.devices.as_ref().is_none_or(|devices| devices.contains(&gpu.index));
            prop_assert!(placement.gpus.iter().all(allowed));
            let layers = placement.gpus.iter().map(|gpu| gpu.layers).sum::<u32>() + placement.cpu_layers;
            prop_assert!(placement.gpus.is_empty() || layers == 32);
            prop_assert!(spec.plan.offloads || placement.cpu_layers + placement.cpu_expert_layers == 0);

            held = held.into_iter().enumerate().filter(|(at, _)| !victims.contains(at)).map(|(_, kept)| kept).collect();
            held.push((placement.shares, leased));
            prop_assert!(within_budget(&machine, held.iter().map(|(shares, _)| shares)));
        }
    }
}
