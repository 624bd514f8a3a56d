use drover_shared::{CacheType, Format, Layer, Settings, Shape, inspect};
use serde_json::json;

use crate::write::{Gguf, folder};

const CPU: Settings = Settings {
    cache_tokens: 1024,
    parallel: 2,
    batch_tokens: 512,
    cache_type: CacheType::F16,
    cpu_moe: false,
    on_gpu: false,
};
const GPU: Settings = Settings { on_gpu: true, ..CPU };

fn shape(model: Gguf) -> Shape {
    inspect(&model.save(tempfile::tempdir().unwrap().path(), "m.gguf")).unwrap().shape
}

#[test]
fn a_gguf_cache_follows_each_kind_of_layer() {
    // Keys and values, of two heads of eight numbers, at two bytes each.
    let token = 2 * 2 * 8 * 2;
    // Two running sequences, their checkpoints, and two for shared prefixes.
    let sequences = 6;
    let (full, sliding) = (1024 * token, (sequences * 16 + 512) * token);
    let state = sequences * 4 * (3 * (128 + 2 * 16) + 128 * 16);
    let llama = || Gguf::model("llama");
    let windowed = |name| Gguf::model(name).set("attention.sliding_window", 16);
    let hybrid = || {
        let model = llama().set("ssm.conv_kernel", 4).set("ssm.inner_size", 128).set("ssm.state_size", 16);
        model.set("ssm.group_count", 1).tensor("blk.0.ssm_a", 32)
    };
    let latent = llama().set("attention.head_count_kv", 1).set("attention.key_length", 40);
    for (case, model, expected) in [
        ("grouped heads", llama(), 4 * full),
        ("heads by layer", llama().list("attention.head_count_kv", &[2, 0, 4, 0]), 3 * full),
        ("wide heads", llama().set("attention.key_length", 24).set("attention.value_length", 8), 8 * full),
        ("built-in pattern", windowed("gemma2"), 2 * full + 2 * sliding),
        (
            "listed pattern",
            windowed("x").list("attention.sliding_window_pattern", &[1, 1, 1, 0]),
            full + 3 * sliding,
        ),
        ("ignored window", windowed("phi3"), 4 * full),
        ("reused caches", llama().set("attention.shared_kv_layers", 3), full),
        ("latent", latent.set("attention.key_length_mla", 12), 4 * 1024 * 40 * 2),
        ("recurrent", hybrid(), 3 * full + state),
        ("both in a layer", hybrid().tensor("blk.0.attn_output.weight", 32), 4 * full + state),
    ] {
        assert_eq!(shape(model).estimate(&CPU).cache, expected, "{case}");
    }
    let quantized = Settings { cache_type: "Q8_0".parse().unwrap(), ..CPU };
    assert_eq!(shape(llama()).estimate(&quantized).cache, 4 * full / 64 * 34);
}

#[test]
fn cpu_moe_moves_only_the_experts() {
    let model = Gguf::model("qwen3moe").tensor("blk.0.ffn_up_exps.weight", 960);
    let shape = shape(model.tensor("blk.0.ffn_up_shexp.weight", 64));
    let (whole, split) = (shape.estimate(&GPU), shape.estimate(&Settings { cpu_moe: true, ..GPU }));
    assert_eq!((whole.layer_weights, whole.host_weights), (1024, 0));
    assert_eq!((split.layer_weights, split.host_weights, split.total()), (64, 960, whole.total()));
}

#[test]
fn safetensors_count_as_the_worker_holds_them() {
    let shape = inspect(folder(json!({})).path()).unwrap().shape;
    // Each sequence may end in a block that is all but empty.
    let values = 4 * (1024 + 2 * 128) * 2 * 2 * 8;
    assert_eq!((shape.estimate(&CPU).cache, shape.estimate(&GPU).cache), (4 * values, 2 * values));
    assert_eq!((shape.estimate(&CPU).other_weights, shape.estimate(&GPU).other_weights), (12800, 12800));
    let wide = Shape { full_precision: true, ..shape };
    assert_eq!((wide.estimate(&CPU).other_weights, wide.estimate(&GPU).other_weights), (12800, 6400));
}

#[test]
fn absurd_shapes_saturate() {
    let (most, many) = (u64::MAX, u32::MAX);
    let layer = Layer { weights: most, experts: most, cache_width: most, window: Some(many), state: most };
    for format in Format::ALL {
        let shape =
            Shape { format, layers: vec![layer; 3], vocabulary: many, width: many, ..Shape::opaque(0) };
        for on_gpu in [false, true] {
            let settings = Settings {
                cache_tokens: many,
                parallel: many,
                batch_tokens: many,
                cpu_moe: true,
                on_gpu,
                ..CPU
            };
            assert_eq!(shape.estimate(&settings).total(), u64::MAX);
        }
    }
}

#[test]
fn a_mistyped_cache_type_lists_the_known_ones() {
    let error = serde_json::from_str::<CacheType>("\"q8\"").unwrap_err();
    assert!(error.to_string().contains("q8_0, q5_1"), "{error}");
}
