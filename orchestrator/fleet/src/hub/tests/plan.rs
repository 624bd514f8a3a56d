use drover_shared::Format;
use serde_json::json;

use super::*;

async fn refusal(world: &World, text: &str) -> String {
    let error = world.pull(text).await.unwrap_err();
    assert_eq!(std::fs::read_dir(world.cache.path()).unwrap().count(), 0, "a refusal wrote to the cache");
    format!("{error}; {}", error.hint())
}

#[tokio::test]
async fn the_architecture_and_size_are_known_before_any_download() {
    let mut files = transformers();
    files.extend([("m-Q8_0.gguf", gguf(200_000)), ("pytorch_model.bin", vec![0; 999])]);
    let world = World::new(&files).await;

    let plan = world.hub().plan(&name("owner/repo:q8_0")).await.unwrap();
    assert_eq!((plan.format, plan.architecture.as_deref()), (Format::Gguf, Some("qwen3")));
    assert_eq!((plan.total_bytes, plan.present_bytes), (gguf(200_000).len() as u64, 0));

    let plan = world.hub().plan(&name("owner/repo")).await.unwrap();
    assert_eq!((plan.format, plan.architecture.as_deref()), (Format::Safetensors, Some("llama")));
    assert_eq!(plan.total_bytes, transformers().iter().map(|(_, bytes)| bytes.len() as u64).sum::<u64>());
    assert!(world.server.state().offsets.is_empty());
}

#[tokio::test]
async fn a_models_vision_comes_with_it() {
    let mut files = transformers();
    files.extend([("m-Q8_0.gguf", gguf(100)), ("preprocessor_config.json", "{}".into())]);
    files.extend([("mmproj-F16.gguf", gguf(7)), ("mmproj-F32.gguf", gguf(14))]);
    let world = World::new(&files).await;
    let paths = async |model| {
        Vec::from_iter(
            world.hub().plan(&name(model)).await.unwrap().places.into_iter().map(|it| it.file.path),
        )
    };
    assert_eq!(paths("owner/repo:Q8_0").await, ["mmproj-F16.gguf", "m-Q8_0.gguf"]);
    assert!(paths("owner/repo").await.contains(&"preprocessor_config.json".into()));
}

#[tokio::test]
async fn what_could_not_be_loaded_is_refused_first() {
    let awq = CONFIG.replace('{', r#"{"quantization_config": {"quant_method": "awq"}, "#);
    let escaping = json!({"weight_map": {"w": "../../w.safetensors"}}).to_string();
    let sharded = [("a.safetensors", vec![]), ("model.safetensors.index.json", escaping.into())];
    for (files, text, expected) in [
        (transformers(), "owner/other", "no repository owner/other"),
        (transformers(), "owner/repo:Q8_0", "no GGUF files at all"),
        (vec![("m-Q8_0.gguf", gguf(1))], "owner/repo:Q2_K", "it has Q8_0"),
        (vec![("m-00001-of-00002.gguf", gguf(1))], "owner/repo", "00002.gguf\" in owner/repo is missing"),
        ([transformers(), vec![("config.json", awq.into())]].concat(), "owner/repo", "quantized with AWQ"),
        (
            vec![("config.json", CONFIG.into()), ("model.safetensors", vec![])],
            "owner/repo",
            "no tokenizer.json",
        ),
        (vec![("config.json", CONFIG.into()), ("pytorch_model.bin", vec![])], "owner/repo", "PyTorch"),
        (vec![("adapter_config.json", vec![]), ("adapter_model.safetensors", vec![])], "owner/repo", "LoRA"),
        ([&transformers()[..2], &sharded].concat(), "owner/repo", "not a file beside it"),
    ] {
        let message = refusal(&World::new(&files).await, text).await;
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn names_and_hashes_from_the_hub_cannot_leave_the_cache() {
    for path in ["../../../m.gguf", "/m.gguf", "a/../../m.gguf", "a\\..\\m.gguf", "\u{1b}[2J.gguf"] {
        let message = refusal(&World::new(&[(path, gguf(1))]).await, "owner/repo").await;
        assert!(message.contains("holds no GGUF"), "{message}");
    }
    let world = World::new(&[("m.gguf", gguf(1))]).await;
    world.server.state().claimed = Some(json!({"oid": "../../m", "size": 1}));
    assert!(refusal(&world, "owner/repo").await.contains("has no hash"));
    world.server.state().commit = "../../m".into();
    assert!(refusal(&world, "owner/repo").await.contains("is not a commit"));
}

#[tokio::test]
async fn a_download_that_cannot_fit_does_not_start() {
    let world = World::new(&[("m.gguf", gguf(1))]).await;
    world.server.state().claimed = Some(json!({"oid": "a".repeat(64), "size": 10u64.pow(18)}));
    let message = refusal(&world, "owner/repo").await;
    assert!(message.contains("needs 1000000000.0 GB more") && message.contains("is free"), "{message}");
}

#[tokio::test]
async fn a_gated_repository_needs_the_token_and_the_storage_host_never_sees_it() {
    let world = World::new(&[("m.gguf", gguf(100))]).await;
    world.server.state().gate_token = Some("secret");
    assert!(refusal(&world, "owner/repo").await.contains("set HF_TOKEN"));

    let token_file = tempfile::NamedTempFile::new().unwrap();
    let hub = Hub::new(Settings { token_file: Some(token_file.path().into()), ..world.settings() }).unwrap();
    std::fs::write(&token_file, "wrong").unwrap();
    assert!(matches!(pull(&hub, "owner/repo").await, Err(Error::Gated { has_token: true, .. })));
    std::fs::write(&token_file, "secret\n").unwrap();
    pull(&hub, "owner/repo").await.unwrap();
    assert_eq!(world.contents("owner/repo"), gguf(100));
    assert!(!world.server.state().token_reached_storage);
}

#[tokio::test]
async fn offline_the_cache_still_serves() {
    let world = World::new(&transformers()).await;
    world.pull("owner/repo").await.unwrap();
    let hub = Hub::new(Settings { offline: true, ..world.settings() }).unwrap();
    assert!(matches!(pull(&hub, "owner/repo").await, Err(Error::Offline)));
    assert!(hub.cached(&name("owner/repo")).is_some());
}
