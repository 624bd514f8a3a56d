use candle_core::{DType, Device};
use drover_folder::Folder;
use drover_runtime::{Engine, LoadRequest};
use drover_worker_safetensors::{Safetensors, Target};
use serde_json::json;

use crate::tiny::{Recorded, Tiny};
use crate::{TOLERANCE, distance, request};

#[track_caller]
fn check(case: &str, engine: Safetensors) {
    let recorded = Recorded::read();
    let logits = recorded.logits_of(engine);
    for (name, other) in &recorded.cases {
        // Being far from every other case shows that this one's feature is really under test.
        let distance = distance(&logits, &other.logits);
        assert!(
            if name == case { distance < TOLERANCE } else { distance > 50.0 * TOLERANCE },
            "{case} is {distance} from {name}"
        );
    }
}

#[test]
fn each_config_matches_transformers() {
    for case in ["plain", "tied", "theta", "linear", "llama3", "yarn"] {
        check(case, Tiny::new(case).load());
    }
}

#[test]
fn weights_of_every_type_match_on_several_threads() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let tiny = Tiny::new("plain");
        tiny.save("model.safetensors", dtype, |_| true);
        check(
            "plain",
            Safetensors::load(&LoadRequest { threads: 3, ..request(tiny.path()) }).unwrap().engine,
        );
    }
}

#[test]
fn a_missing_head_means_tied_embeddings() {
    let tiny = Tiny::new("plain");
    tiny.edit("config.json", &json!({"tie_word_embeddings": null}));
    tiny.save("model.safetensors", DType::BF16, |name| name != "lm_head.weight");
    check("tied", tiny.load());
}

#[test]
fn shards_of_mixed_types_make_one_model() {
    let tiny = Tiny::new("plain");
    std::fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    tiny.save("model-00001-of-00002.safetensors", DType::F16, |name| name.contains("k_proj"));
    tiny.save("model-00002-of-00002.safetensors", DType::BF16, |name| !name.contains("k_proj"));
    check("plain", tiny.load());
}

#[test]
fn an_adapter_matches_peft() {
    let tiny = Tiny::new("adapter");
    tiny.save("model.safetensors", DType::F32, |_| true);
    check("adapter", Safetensors::load(&tiny.with_adapter()).unwrap().engine);
}

#[test]
fn the_path_for_gpus_matches_when_run_on_the_cpu() {
    let devices = vec![(Device::Cpu, 1.0), (Device::Cpu, 0.1), (Device::Cpu, 1.2)];
    let target = Target { devices, dtype: DType::F32, packed: false };
    for case in ["plain", "tied"] {
        let tiny = Tiny::new(case);
        let folder = Folder::open(&request(tiny.path())).unwrap();
        check(case, Safetensors::load_on(folder, &target).unwrap().engine);
    }
}
