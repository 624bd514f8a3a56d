//! The comparison with `transformers` fails when any one thing that sets a family apart is switched off.

use std::path::Path;

use candle_core::{DType, Device};
use drover_folder::Folder;
use drover_runtime::Tokenizer;
use drover_shared::folder::{Activation, Experts, Family, FeedForward, Keys, Mixer, Scaling};
use drover_worker_safetensors::{Safetensors, Target};
use serde::Deserialize;

use crate::{TOLERANCE, distance, request, run};

#[derive(Deserialize)]
struct Expected {
    text: String,
    lengths: Vec<usize>,
    logits: Vec<Vec<f32>>,
}

/// How far one of the tiny models is from its recorded logits.
fn error(name: &str, target: &Target, change: fn(&mut Family)) -> f32 {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/models").join(name);
    let expected: Expected =
        serde_json::from_slice(&std::fs::read(path.join("expected.json")).unwrap()).unwrap();
    let mut folder = Folder::open(&request(&path)).unwrap();
    change(&mut folder.family);
    let tokens = folder.tokenizer().unwrap().encode(&expected.text).unwrap();
    let all = run(&mut Safetensors::load_on(folder, target).unwrap().engine, 0, 0, &tokens);
    distance(&Vec::from_iter(expected.lengths.iter().map(|length| all[length - 1].clone())), &expected.logits)
}

fn widen_windows(family: &mut Family) {
    for layer in &mut family.layers {
        if let Mixer::Attention(heads, _) = &mut layer.mixer {
            heads.window = heads.window.map(|window| window + 1);
        }
    }
}

fn experts(family: &mut Family) -> &mut Experts {
    let FeedForward::Experts(experts) = &mut family.layers[0].feed_forward else { panic!("a dense layer") };
    experts
}

#[test]
fn every_quirk_matters() {
    let quirks: [(_, _, fn(&mut Family)); _] = [
        ("llama", "scaled RoPE", |family| family.rope.scaling = Scaling::None),
        ("mistral", "the window's exact size", widen_windows),
        ("qwen2", "YaRN", |family| family.rope.scaling = Scaling::None),
        ("qwen2", "a full first layer", |family| family.layers[0] = family.layers[1]),
        ("qwen3", "query and key norms", |family| family.query_key_norms = false),
        ("qwen3_moe", "normalized routing", |family| experts(family).normalized = false),
        ("qwen3_moe", "two experts a token", |family| experts(family).chosen = 1),
        ("gemma3", "the window's exact size", widen_windows),
        ("gemma3", "a second RoPE", |family| family.window_rope = None),
        ("gemma3", "linear RoPE scaling", |family| family.rope.scaling = Scaling::None),
        ("gemma3", "output norms", |family| family.output_norms = false),
        ("gemma3", "norms that add one", |family| family.norm_offset = 0.0),
        ("gemma3", "scaled embeddings", |family| family.embedding_scale = 1.0),
        ("gemma3", "its own attention scale", |family| family.attention_scale = 0.25),
        ("gemma3", "GELU", |family| family.activation = Activation::Silu),
        ("phi3", "LongRoPE", |family| family.rope.scaling = Scaling::None),
        ("phi3", "partial rotation", |family| family.rope.fraction = 0.5),
        ("phi3", "the window's exact size", widen_windows),
        ("qwen3_5", "norms that add one", |family| family.norm_offset = 0.0),
        ("qwen3_5", "partial rotation", |family| family.rope.fraction = 1.0),
        ("qwen3_5_moe", "a shared expert", |family| experts(family).shared = None),
        ("qwen3_5_moe", "normalized routing", |family| experts(family).normalized = false),
        ("gemma4", "proportional RoPE", |family| family.rope.scaling = Scaling::None),
        ("gemma4", "value norms", |family| family.value_norms = false),
        ("gemma4-e", "layer scalars", |family| family.layer_scalars = false),
        ("gemma4", "capped logits", |family| family.logit_cap = None),
        ("gemma4", "unscaled attention", |family| family.attention_scale = 0.25),
        ("gemma4-experts", "two experts a token", |family| experts(family).chosen = 1),
        ("gemma4-e", "embeddings for each layer", |family| family.per_layer_width = None),
        ("gemma4-e", "keys as values only where the config says", |family| {
            if let Mixer::Attention(_, keys) = &mut family.layers[1].mixer {
                *keys = Keys::AsValues;
            }
        }),
        ("gpt_oss", "attention sinks", |family| family.attention_sinks = false),
        ("gpt_oss", "its own activation", |family| family.activation = Activation::Silu),
        ("gpt_oss", "the window's exact size", widen_windows),
        ("gpt_oss", "YaRN", |family| family.rope.scaling = Scaling::None),
    ];
    for (name, quirk, switch_off) in quirks {
        let (on, off) = (error(name, &Target::cpu(), |_| {}), error(name, &Target::cpu(), switch_off));
        println!("{name} is {on:.1e} off, and {off:.1e} without {quirk}");
        assert!(on < TOLERANCE && off > 20.0 * TOLERANCE, "{name}, {quirk}");
    }
}

/// candle has no BF16 product on the CPU, so F16 stands in for it.
#[test]
fn the_path_for_gpus_runs_every_family_at_16_bits() {
    let target = Target { devices: vec![(Device::Cpu, 1.0); 2], dtype: DType::F16, packed: false };
    for name in [
        "llama",
        "mistral",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "gemma3",
        "phi3",
        "qwen3_5",
        "gemma4-e",
        "gpt_oss-mxfp4",
        "qwen2-fp8",
    ] {
        let error = error(name, &target, |_| {});
        assert!(error < 0.05, "{name} is off by {error}");
    }
}
