//! On every engine and kind of cache, batching, forking and truncating equal computing a sequence alone and afresh.

use drover_proto::worker::GenerateRequest;
use drover_tests::worker::Answer;
use futures::future::join_all;

use super::{Engine, Model, cases, digits, distance, noise};

cases!(check {
    gguf_full_attention: Gguf, "llama";
    gguf_sliding_window: Gguf, "gemma3";
    gguf_recurrent: Gguf, "mamba";
    gguf_hybrid: Gguf, "lfm2";
    gguf_hybrid_with_a_head: Gguf, "qwen35";
    safetensors_sliding_window: Safetensors, "gemma3_text";
    safetensors_experts: Safetensors, "qwen3_moe";
    emulated_cuda_sliding_window: Emulated, "gemma3_text";
    emulated_cuda_experts: Emulated, "qwen3_moe";
    safetensors_hybrid: Safetensors, "qwen3_5_moe";
    safetensors_shared_keys: Safetensors, "gemma4-e";
    emulated_cuda_hybrid: Emulated, "qwen3_5";
    emulated_cuda_shared_keys: Emulated, "gemma4-e";
    mlx_hybrid: Mlx, "qwen3_5";
    mlx_shared_keys: Mlx, "gemma4-e";
    mlx_sliding_window: Mlx, "gemma3_text";
    mlx_quantized_experts: Mlx, "qwen3_moe-8bit";
});

/// A fresh worker computes the first and the last token's logits in one go.
pub async fn verify(model: &Model, request: &GenerateRequest, answer: &Answer) {
    for index in [0, answer.tokens.len() - 1] {
        let generated = answer.tokens[..index].to_vec();
        let one = GenerateRequest { generated, max_tokens: Some(index as u32 + 1), ..request.clone() };
        let distance =
            distance(&model.start().await.generate(one).await.logprobs[0], &answer.logprobs[index]);
        assert!(
            distance < model.engine.tolerance(),
            "token {index} is off by {distance}, with {} cached",
            answer.cached_tokens
        );
    }
}

async fn check(engine: Engine, name: &str) {
    let model = engine.model(name);
    // Where a fork copies, recurrent state rules drafts out, and its checkpoints go to the prompt cache.
    let copies_state = name.starts_with("qwen3_5") && !engine.is_fused();
    let worker = model.start_with(|load| load.prompt_cache_memory = u64::from(copies_state) << 28).await;

    // Longer than the sliding-window cache, so that old cells are really lost.
    let system = digits(0, 1000);
    let mut cached = Vec::new();
    for text in [
        format!("{system}{}", digits(1, 60)),
        format!("{system}{}", digits(2, 60)),
        format!("{system}{}", digits(3, 60)),
        format!("{system}{}{}", digits(3, 55), digits(4, 30)),
        format!("{system}{}", digits(3, 60)),
    ] {
        let request = noise(&text, 40);
        let answer = worker.generate(request.clone()).await;
        verify(&model, &request, &answer).await;
        cached.push(answer.cached_tokens);
    }
    assert!(cached[2] >= 1000 && cached[3] >= 1040 && cached[4] >= 1040, "{cached:?}");

    // With two tokens to choose from, draft tokens are accepted and rejected by turns, and the latter are cut off.
    let mut request = noise(&system, 200);
    request.sampling.get_or_insert_default().logit_bias = [(60, 100.0), (61, 101.5)].into();
    let before = worker.status().await.steps;
    verify(&model, &request, &worker.generate(request.clone()).await).await;
    let steps = worker.status().await.steps - before;
    assert_eq!(steps >= 200, copies_state, "{steps} steps");

    // Together these outgrow the cache, so some are preempted.
    let requests = [5, 6, 7, 8, 9].map(|seed| noise(&format!("{}{}", &system[..300], digits(seed, 30)), 400));
    let answers = join_all(requests.iter().map(|request| worker.generate(request.clone()))).await;
    for (request, answer) in requests.iter().zip(&answers) {
        verify(&model, request, answer).await;
    }
    // The comparison can tell one history from another.
    assert!(distance(&answers[0].logprobs[0], &answers[1].logprobs[0]) > 3.0 * super::HALF_CACHE);
}
