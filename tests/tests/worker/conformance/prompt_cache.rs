//! On every engine and kind of cache, what was restored or has grown equals what is computed afresh.

use drover_proto::worker::LoadRequest;
use futures::future::join_all;
use tempfile::TempDir;

use super::caches::verify;
use super::{Engine, cases, digits, noise};

cases!(check {
    gguf_full_attention: Gguf, "llama";
    gguf_sliding_window: Gguf, "gemma3";
    gguf_recurrent: Gguf, "mamba";
    gguf_hybrid: Gguf, "lfm2";
    gguf_hybrid_with_a_head: Gguf, "qwen35";
    safetensors_sliding_window: Safetensors, "gemma3_text";
    emulated_cuda_sliding_window: Emulated, "gemma3_text";
    safetensors_hybrid: Safetensors, "qwen3_5";
    emulated_cuda_hybrid: Emulated, "qwen3_5";
    mlx_hybrid: Mlx, "qwen3_5";
    mlx_sliding_window: Mlx, "gemma3_text";
    mlx_quantized_experts: Mlx, "qwen3_moe-8bit";
});

async fn check(engine: Engine, name: &str) {
    let (model, folder) = (engine.model(name), TempDir::new().expect("a scratch folder"));
    let system = digits(0, 200);
    let [first, second] = [1, 2].map(|seed| noise(&format!("{system}{}", digits(seed, 150)), 6));
    let small = |load: &mut LoadRequest| {
        (load.context, load.first_cache_tokens, load.prompt_cache_memory) = (600, 256, 1 << 28);
    };

    // The cache grows under a request, while it holds another's prefix.
    let worker = model.start_with(small).await;
    worker.generate(noise(&system, 1)).await;
    assert_eq!(worker.status().await.cache_tokens, 256);
    let answer = worker.generate(first.clone()).await;
    verify(&model, &first, &answer).await;
    assert!(answer.cached_tokens >= 180 && worker.status().await.cache_tokens > 256, "{answer:?}");

    // Another prompt evicts all of that to memory.
    worker.generate(second.clone()).await;
    worker.generate(noise(&digits(9, 590), 1)).await;
    let answers = join_all([&first, &second].map(|request| worker.generate(request.clone()))).await;
    for (request, answer) in [&first, &second].into_iter().zip(&answers) {
        verify(&model, request, answer).await;
        assert!(answer.cached_tokens >= 320, "{}", answer.cached_tokens);
    }
    // What they share came back once, where the engine can share it.
    let most = if engine == Engine::Gguf || engine.is_fused() { 600 } else { 700 };
    assert!((300..most).contains(&worker.status().await.restored_tokens), "{:?}", worker.status().await);

    let on_disk = |load: &mut LoadRequest| {
        (load.prompt_cache_disk, load.prompt_cache_folder) = (1 << 28, folder.path().display().to_string());
    };
    let worker = model.start_with(on_disk).await;
    worker.generate(first.clone()).await;
    worker.until(|status| !status.is_saving && status.running == 0).await;
    drop(worker);
    let answer = model.start_with(on_disk).await.generate(first.clone()).await;
    verify(&model, &first, &answer).await;
    assert!(answer.cached_tokens >= 320, "{}", answer.cached_tokens);
}
