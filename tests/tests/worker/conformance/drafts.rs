//! A generation with a draft model or an MTP head equals a plain one, on every engine and kind of cache.

use drover_proto::worker::LoadRequest;
use drover_tests::worker::Worker;
use futures::future::join_all;

use super::caches::verify;
use super::{Engine, cases, digits, noise};

cases!(check {
    gguf_full_attention: Gguf, "llama", Some("llama");
    gguf_sliding_window: Gguf, "gemma3", Some("lfm2");
    gguf_recurrent: Gguf, "mamba", Some("gemma3");
    gguf_hybrid: Gguf, "lfm2", Some("lfm2");
    gguf_own_head: Gguf, "qwen35", None;
    safetensors: Safetensors, "qwen3", Some("llama");
    emulated_cuda: Emulated, "qwen3", Some("qwen3");
    emulated_cuda_hybrid: Emulated, "qwen3_5", Some("qwen3_5");
    mlx: Mlx, "qwen3", Some("qwen3-4bit");
});

async fn check(engine: Engine, name: &str, draft: Option<&str>) {
    let (model, draft) = (engine.model(name), draft.map(|name| engine.model(name)));
    let worker =
        model.start_with(|load| load.draft = draft.as_ref().map(|it| it.path.display().to_string())).await;
    // Such text never repeats, so the draft tokens are the proposer's. Sampled this hot, even another model often agrees.
    let requests = [1, 2, 3].map(|seed| {
        let mut request = noise(&digits(seed, 4), 40);
        request.sampling.get_or_insert_default().temperature = 2.0;
        request
    });
    let mut answers = vec![worker.generate(requests[0].clone()).await];
    answers.extend(join_all(requests[1..].iter().map(|request| worker.generate(request.clone()))).await);
    for (request, answer) in requests.iter().zip(&answers) {
        verify(&model, request, answer).await;
    }
    let status = worker.status().await;
    assert!(status.accepted_tokens > 0, "{status:?}");
    if engine.tolerance() < super::HALF {
        let plain = model.start_with(|load| load.speculation = Some(false)).await;
        assert_eq!(plain.generate(requests[0].clone()).await.tokens, answers[0].tokens);
    }
}

#[tokio::test]
async fn a_draft_with_another_vocabulary_is_refused_by_name() {
    let (model, draft) = (Engine::Gguf.model("llama"), Engine::Gguf.model("llama"));
    let mut bytes = std::fs::read(&draft.path).unwrap();
    let at = memchr::memmem::rfind(&bytes, b"\x03\0\0\0\0\0\0\0ink").unwrap();
    bytes[at + 8] = b'o';
    std::fs::write(&draft.path, bytes).unwrap();
    let load = LoadRequest {
        draft: Some(draft.path.display().to_string()),
        ..Engine::Gguf.load_request(&model.path)
    };
    let refusal = Worker::spawn(&Engine::Gguf.worker()).await.load(load).await.unwrap_err();
    for part in [draft.path.to_str().unwrap(), "another vocabulary", r#""onk" against "ink""#] {
        assert!(refusal.message().contains(part), "{refusal}");
    }
}
