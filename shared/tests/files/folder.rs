use std::fs;

use drover_shared::folder::{Chat, GenerationConfig, INDEX};
use drover_shared::{Format, Problem, inspect};
use serde_json::json;
use tempfile::tempdir;

use crate::refused;
use crate::write::{file, folder, safetensors};

#[test]
fn a_folder_or_its_weights_name_the_model() {
    let dir = folder(json!({}));
    let files = inspect(dir.path()).unwrap();
    assert_eq!((files.format, files.architecture.as_str()), (Format::Safetensors, "llama"));
    assert_eq!((files.weights.output, files.weights.layers[0].bytes), (12800, 1000));
    assert_eq!(inspect(&dir.path().join("model.safetensors")).unwrap(), files);

    let quantized = json!({"bits": 4, "group_size": 64});
    let mlx = folder(json!({"quantization": quantized, "quantization_config": quantized}));
    assert_eq!(inspect(mlx.path()).unwrap().format, Format::Mlx);
}

#[test]
fn shards_are_summed_and_a_missing_one_is_named() {
    let dir = folder(json!({}));
    let dir = dir.path();
    fs::remove_file(dir.join("model.safetensors")).unwrap();
    let names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    file(dir, names[0], safetensors(&[("a", 10)]));
    refused(dir, "model-00002-of-00002.safetensors is missing", "every shard");

    file(dir, INDEX, json!({"weight_map": {"a": names[0], "b": names[1]}}).to_string());
    refused(dir, "model-00002-of-00002.safetensors is missing", "every shard");
    file(dir, names[1], safetensors(&[("b", 20)]));
    file(dir, "consolidated.safetensors", safetensors(&[("c", 30)]));
    assert_eq!(inspect(dir).unwrap().weights.output, 60);

    file(dir, INDEX, json!({"weight_map": {"a": "../elsewhere.safetensors"}}).to_string());
    refused(dir, "not a file beside it", "correct the file");
}

#[test]
fn damaged_weights_are_refused() {
    let dir = folder(json!({}));
    let whole = safetensors(&[("a", 10)]);
    for length in 0..whole.len() {
        file(dir.path(), "model.safetensors", &whole[..length]);
        let error = inspect(dir.path()).unwrap_err();
        assert!(matches!(error.problem, Problem::CutOff { .. }), "at {length}: {error}");
    }
    let misshapen = String::from_utf8(whole[8..].to_vec()).unwrap().replace("[10]", "[99]");
    for (bytes, cause) in [
        (u64::MAX.to_le_bytes().to_vec(), "and the limit is"),
        ([&whole[..8], misshapen.as_bytes()].concat(), "tensor \"a\": its shape [99] does not fit"),
        (b"\x02\0\0\0\0\0\0\0{[".to_vec(), "not valid JSON"),
        (b"version https://git-lfs.github.com/spec/v1".to_vec(), "Git LFS pointer"),
    ] {
        file(dir.path(), "model.safetensors", bytes);
        refused(dir.path(), cause, "");
    }
}

#[test]
fn a_huge_config_or_tokenizer_is_refused_unread() {
    for name in ["config.json", "tokenizer.json"] {
        let dir = folder(json!({}));
        fs::File::create(dir.path().join(name)).unwrap().set_len(200 << 20).unwrap();
        refused(
            dir.path(),
            &format!("{name} is invalid: it has 209715200 bytes, and the limit is"),
            "download",
        );
    }
}

#[test]
fn unsupported_quantizations_are_refused_by_name() {
    for (method, name) in [("awq", "AWQ"), ("gptq", "GPTQ"), ("hqq", "HQQ"), ("bitsandbytes", "bitsandbytes")]
    {
        let dir = folder(json!({"quantization_config": {"quant_method": method, "bits": 4}}));
        refused(dir.path(), &format!("quantized with {name}"), "GGUF");
    }
}

#[test]
fn incomplete_folders_say_what_they_lack() {
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let dir = folder(json!({}));
        fs::remove_file(dir.path().join(name)).unwrap();
        refused(dir.path(), &format!("has no {name}"), "drover pull");
    }
    let dir = tempdir().unwrap();
    refused(dir.path(), "holds no GGUF or safetensors files", "config.json");
    file(dir.path(), "pytorch_model.bin", "PK");
    refused(dir.path(), "PyTorch", "safetensors");
    file(dir.path(), "adapter_config.json", r#"{"base_model_name_or_path": "owner/base"}"#);
    file(dir.path(), "adapter_model.safetensors", safetensors(&[]));
    refused(dir.path(), "LoRA adapter", "(owner/base)");
}

#[test]
fn templates_are_found_in_every_place_and_an_adapters_win() {
    let (model, adapter) = (tempdir().unwrap(), tempdir().unwrap());
    let read = || Chat::read([model.path(), adapter.path()]).unwrap();
    let check = |expected| assert_eq!(json!(read().templates), expected);
    file(model.path(), "chat_template.json", r#"{"chat_template": "processor"}"#);
    check(json!({"default": "processor"}));

    let listed = json!([{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]);
    let config = json!({"chat_template": listed, "bos_token": {"content": "<s>"}, "add_bos_token": true});
    file(model.path(), "tokenizer_config.json", config.to_string());
    file(model.path(), "special_tokens_map.json", r#"{"bos_token": "old", "eos_token": "</s>"}"#);
    check(json!({"default": "a", "tool_use": "b"}));
    assert_eq!(json!(read().special_tokens), json!({"bos_token": "<s>", "eos_token": "</s>"}));

    file(model.path(), "chat_template.jinja", "\u{feff}c");
    file(model.path(), "additional_chat_templates/tool_use.jinja", "d");
    check(json!({"default": "c", "tool_use": "d"}));
    file(adapter.path(), "chat_template.jinja", "tuned");
    check(json!({"default": "tuned"}));
}

#[test]
fn every_end_token_and_the_sampling_defaults_are_read() {
    let dir = folder(json!({"eos_token_id": 2, "text_config": {"eos_token_id": [3, -1]}}));
    let defaults = json!({"eos_token_id": [7, 2], "temperature": 0.6, "top_k": 20, "top_p": 9});
    file(dir.path(), "generation_config.json", defaults.to_string());
    let expected = GenerationConfig {
        end_tokens: [2, 3, 7].into(),
        temperature: Some(0.6),
        top_k: Some(20),
        ..Default::default()
    };
    assert_eq!(GenerationConfig::read([dir.path()]).unwrap(), expected);
}
