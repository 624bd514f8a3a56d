//! What a worker cannot run is refused by name, with what would work.

use std::fs;

use drover_proto::worker::LoadRequest;
use drover_tests::worker::Worker;
use serde_json::{Value, json};

use super::{Engine, cases, copy_of};

cases!(bad_folders {
    safetensors_names_what_is_wrong_with_a_folder: Safetensors;
    emulated_cuda_names_what_is_wrong_with_a_folder: Emulated;
    mlx_names_what_is_wrong_with_a_folder: Mlx;
});

cases!(bad_quantization {
    mlx_names_what_is_wrong_with_a_quantization: Mlx;
});

cases!(missing_gpus {
    gguf_never_settles_for_the_cpu: Gguf;
    safetensors_never_settles_for_the_cpu: Safetensors;
    emulated_cuda_never_settles_for_the_cpu: Emulated;
});

async fn bad_folders(engine: Engine) {
    let rope = |table| json!({"rope_parameters": table});
    for (name, changes, words) in [
        ("llama", json!({"model_type": "gpt2"}), ["`gpt2`", "qwen3_moe"]),
        ("llama", rope(json!({"rope_type": "mrope"})), ["RoPE type `mrope`", "yarn"]),
        ("llama", json!({"quantization_config": {"quant_method": "awq"}}), ["AWQ", "GGUF"]),
        ("llama", json!({"quantization_config": {"quant_method": "gptq"}}), ["GPTQ", "GGUF"]),
        (
            "llama",
            json!({"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}),
            ["NVFP4", "GGUF"],
        ),
        ("llama", json!({"intermediate_size": 96}), ["mlp.gate_proj.weight` is [64, 32]", "[96, 32]"]),
        ("llama", json!({"model_type": "qwen3"}), ["no tensor", "q_norm"]),
        (
            "phi3",
            rope(json!({"rope_type": "longrope", "long_factor": [1]})),
            ["`long_factor`", "numbers each"],
        ),
        ("gemma3_text", json!({"attn_logit_softcapping": 30}), ["`attn_logit_softcapping`", "GGUF"]),
        ("qwen3_moe", json!({"num_experts_per_tok": 9}), ["9 of 5 experts", "config.json"]),
        ("qwen3_moe-renamed", json!({"moe_intermediate_size": 16}), ["experts.0.gate_up_proj", "[32, 32]"]),
    ] {
        refused(engine, name, &changes, words).await;
    }

    let folder = copy_of("llama");
    fs::rename(
        folder.path().join("model.safetensors"),
        folder.path().join("model-00001-of-00002.safetensors"),
    )
    .expect("a shard");
    let message = failure(engine, engine.load_request(folder.path())).await;
    assert!(message.contains("model-00002-of-00002.safetensors is missing"), "{message}");
}

async fn bad_quantization(engine: Engine) {
    let mode = json!({"quantization": {"bits": 4, "group_size": 32, "lm_head": {"mode": "ternary"}}});
    refused(engine, "qwen3-4bit", &mode, ["`ternary`", "GGUF"]).await;
    refused(
        engine,
        "qwen3-4bit",
        &json!({"hidden_size": 96}),
        ["embed_tokens", "no quantization of [64, 96]"],
    )
    .await;
    refused(Engine::Safetensors, "qwen3-4bit", &json!({}), ["MLX's quantization", "`backend`"]).await;
}

/// More than any machine has, so this holds with and without CUDA.
async fn missing_gpus(engine: Engine) {
    let model = engine.model("llama");
    let message = failure(engine, LoadRequest { gpus: 99, ..engine.load_request(&model.path) }).await;
    assert!(
        message.contains("built without GPU support") || message.contains("check the driver"),
        "{message}"
    );
}

async fn refused(engine: Engine, name: &str, changes: &Value, words: [&str; 2]) {
    let folder = copy_of(name);
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).expect("a config")).expect("JSON");
    for (key, value) in changes.as_object().expect("keys") {
        config[key] = value.clone();
    }
    fs::write(path, config.to_string()).expect("a config");
    let message = failure(engine, engine.load_request(folder.path())).await;
    assert!(words.iter().all(|word| message.contains(word)), "{changes}: {message}");
}

async fn failure(engine: Engine, request: LoadRequest) -> String {
    let worker = Worker::spawn(&engine.worker()).await;
    worker.load(request).await.expect_err("a refusal").message().to_owned()
}
