use candle_core::{DType, Device, Tensor, safetensors};
use drover_runtime::{Engine, EngineError, LoadRequest};
use drover_worker_safetensors::Safetensors;
use serde_json::json;

use crate::request;
use crate::tiny::Tiny;

#[track_caller]
fn refused(request: &LoadRequest, cause: &str) {
    match Safetensors::load(request) {
        Err(EngineError::Invalid(message)) => {
            assert!(message.contains(cause) && message.contains("; "), "{message}")
        }
        Err(other) => panic!("not blamed on the files: {other}"),
        Ok(_) => panic!("loaded despite {cause}"),
    }
}

#[test]
fn a_config_that_the_decoder_cannot_follow_is_refused_by_name() {
    for (changes, cause) in [
        (json!({"model_type": "gpt2"}), "architecture `gpt2`"),
        (json!({"rope_scaling": {"type": "mrope"}}), "RoPE type `mrope`"),
        (json!({"partial_rotary_factor": 0.25}), "partial_rotary_factor"),
        (json!({"hidden_act": "gelu"}), "activation `gelu`"),
        (json!({"quantization": {"bits": 4}}), "MLX"),
        (json!({"quantization_config": {"quant_method": "gptq"}}), "GPTQ"),
        (json!({"num_key_value_heads": 0}), "no workable model"),
        (json!({"num_hidden_layers": 3}), "no tensor `model.layers.2.input_layernorm.weight`"),
        (json!({"num_hidden_layers": 1}), "more layers"),
        (json!({"head_dim": 1 << 30}), "`model.layers.0.self_attn.q_proj.weight` is [120, 40]"),
        (json!({"vocab_size": 1 << 30}), "`model.embed_tokens.weight` is [70, 40]"),
    ] {
        let tiny = Tiny::new("plain");
        tiny.edit("config.json", &changes);
        refused(&request(tiny.path()), cause);
    }
    assert!(Safetensors::probe(Some("gpt2")).unsupported.unwrap().contains("GGUF"));
    assert_eq!(Safetensors::probe(Some("llama")).unsupported, None);
}

#[test]
fn unusable_files_are_named() {
    let tiny = Tiny::new("plain");
    tiny.save("model.safetensors", DType::U8, |_| true);
    refused(&request(tiny.path()), "quantized with U8");
    tiny.write("tokenizer.json", &json!({"model": 1}));
    refused(&request(tiny.path()), "tokenizer.json is invalid");
}

#[test]
fn settings_that_cannot_be_honoured_are_not_ignored() {
    let tiny = Tiny::new("plain");
    let plain = || request(tiny.path());
    refused(&LoadRequest { cache_type: "q8_0".into(), ..plain() }, "`cache_type`");
    refused(&LoadRequest { cpu_moe: true, ..plain() }, "`cpu_moe`");
    refused(&LoadRequest { gpu_layers: Some(1), ..plain() }, "`gpu_layers`");
    #[cfg(not(feature = "cuda"))]
    refused(&LoadRequest { gpus: 1, ..plain() }, "built without GPU support");
}

#[test]
fn peft_options_that_change_the_arithmetic_are_refused_by_name() {
    for (changes, cause) in [
        (json!({"use_dora": true}), "`use_dora`"),
        (json!({"alpha_pattern": {"q_proj": 4}}), "`alpha_pattern`"),
        (json!({"peft_type": "IA3"}), "IA3"),
        (json!({"init_lora_weights": "pissa"}), "`pissa`"),
        (json!({"lora_alpha": null}), "`lora_alpha`"),
    ] {
        let tiny = Tiny::new("plain");
        let request = tiny.with_adapter();
        tiny.edit("adapter/adapter_config.json", &changes);
        refused(&request, cause);
    }
}

#[test]
fn an_adapter_for_another_model_is_refused() {
    let tiny = Tiny::new("plain");
    let request = tiny.with_adapter();
    let query = "model.layers.0.self_attn.q_proj";
    for (module, parts, cause) in [
        ("model.layers.9.mlp.up_proj", vec![("lora_A.weight", (2, 40))], "which the model lacks"),
        (
            query,
            vec![("lora_A.weight", (2, 41)), ("lora_B.weight", (120, 2))],
            "does not fit the shape [120, 40]",
        ),
        (query, vec![("lora_A.weight", (2, 40))], "does not fit"),
        ("model.embed_tokens", vec![("lora_embedding_A", (2, 70))], "cannot be merged"),
        (query, vec![], "holds no tensors"),
    ] {
        let tensor = |(part, shape): (&str, (usize, usize))| {
            (
                format!("base_model.model.{module}.{part}"),
                Tensor::zeros(shape, DType::F32, &Device::Cpu).unwrap(),
            )
        };
        let file = tiny.path().join("adapter/adapter_model.safetensors");
        safetensors::save(&parts.into_iter().map(tensor).collect(), file).unwrap();
        refused(&request, cause);
    }
    refused(
        &LoadRequest { adapter: Some(request.path.clone()), ..request },
        "not a folder with adapter_config.json",
    );
}
