//! Each tower gives the logits of `transformers`, and what is cached of an image equals what is computed afresh.

use std::fs;

use drover_proto::worker::{GenerateRequest, LoadRequest, PromptImage};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::caches::verify;
use super::families::{all_logprobs, error, read};
use super::{Engine, cases, committed, copy_of, digits, distance, noise};

/// Scaling differs a little from torchvision's, which rounds between its two passes.
const SCALED: f32 = 0.03;

cases!(every_tower {
    safetensors_matches_transformers: Safetensors;
    emulated_cuda_matches_transformers: Emulated;
    mlx_matches_transformers: Mlx;
});

cases!(cached {
    gguf_under_m_rope: Gguf, "qwen35";
    gguf_bidirectional: Gguf, "gemma3";
    safetensors_under_m_rope: Safetensors, "qwen3_5";
    safetensors_in_tiles: Safetensors, "idefics3";
    safetensors_bidirectional: Safetensors, "gemma4";
    emulated_cuda_under_m_rope: Emulated, "qwen3_5";
    emulated_cuda_bidirectional: Emulated, "gemma4";
    mlx_under_m_rope: Mlx, "qwen3_5";
    mlx_bidirectional: Mlx, "gemma4_unified";
});

#[derive(Deserialize)]
struct Expected {
    file: String,
    text: String,
    offset: u32,
    tokens: u32,
    logits: Vec<f32>,
}

fn showing(mut request: GenerateRequest, images: &[(u32, &str)]) -> GenerateRequest {
    let image = |&(offset, name): &(u32, &str)| PromptImage {
        offset,
        file: fs::read(committed(name)).expect("a picture"),
        place: name.into(),
    };
    request.prompt.get_or_insert_default().images = images.iter().map(image).collect();
    request
}

/// For each picture of the model `name`.
async fn errors(engine: Engine, name: &str, load: LoadRequest) -> Vec<f32> {
    let (worker, mut errors) = (engine.start(load).await, Vec::new());
    for expected in read::<Vec<Expected>>(&committed(name).join("expected.pictures.json")) {
        let request = showing(all_logprobs(&expected.text), &[(expected.offset, &expected.file)]);
        let answer = worker.generate(request).await;
        assert_eq!(answer.prompt_tokens, expected.tokens, "{name}, {}: {answer:?}", expected.file);
        errors.push(error(&answer, &expected.logits));
    }
    println!("{engine:?} is {errors:?} from {name}");
    errors
}

async fn every_tower(engine: Engine) {
    for name in ["qwen3_5", "gemma4", "gemma4-e", "gemma4_unified", "idefics3"] {
        // In small steps, an image is cut wherever it may be.
        let load = LoadRequest { batch_tokens: 32, ..engine.load_request(&committed(name)) };
        let [fitting, scaled] = errors(engine, name, load).await[..] else { panic!("two pictures") };
        let exact = engine.tolerance().max(if name == "idefics3" { SCALED } else { 0.0 });
        assert!(fitting < exact && scaled < exact.max(SCALED), "{name} is off by {fitting} and {scaled}");
    }
}

#[tokio::test]
async fn every_quirk_of_a_tower_matters() {
    for (name, key, off) in [
        ("qwen3_5", "/text_config/rope_parameters/mrope_section", json!([8, 0, 0])),
        ("qwen3_5", "/vision_config/rope_parameters/rope_theta", json!(3.0)),
        ("gemma4", "/text_config/use_bidirectional_attention", Value::Null),
        ("gemma4", "/vision_config/standardize", json!(false)),
        ("gemma4-e", "/vision_config/use_clipped_linears", json!(false)),
        ("gemma4_unified", "/text_config/use_bidirectional_attention", Value::Null),
    ] {
        let (folder, engine) = (copy_of(name), Engine::Safetensors);
        let mut config: Value = read(&folder.path().join("config.json"));
        *config.pointer_mut(key).expect(key) = off;
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let error = errors(engine, name, engine.load_request(folder.path())).await[0];
        assert!(error > 5.0 * super::EXACT, "{name} does without {key}");
    }
}

async fn cached(engine: Engine, name: &str) {
    let model = engine.model(name);
    let small = |load: &mut LoadRequest| (load.parallel, load.prompt_cache_memory) = (2, 1 << 28);
    let (worker, start) = (model.start_with(small).await, digits(0, 100));
    let ask = |seed, images: &[_]| showing(noise(&format!("{start}{}", digits(seed, 10)), 6), images);
    let (one, other) =
        ([(30, "fitting.png"), (100, "scaled.png")], [(30, "fitting.png"), (100, "fitting.png")]);

    let mut answers = Vec::new();
    for request in [ask(1, &one), ask(2, &one), ask(3, &one), ask(3, &other)] {
        answers.push(worker.generate(request.clone()).await);
        verify(&model, &request, &answers[answers.len() - 1]).await;
    }
    let images_end = answers[0].prompt_tokens - 26;
    assert!(answers[1].cached_tokens >= images_end, "{} of {images_end}", answers[1].cached_tokens);
    assert!(answers[3].cached_tokens < images_end - 30, "another image is taken for the first");
    assert!(distance(&answers[2].logprobs[0], &answers[3].logprobs[0]) > super::EXACT);

    // They come back from memory, beside an answer that goes on meanwhile.
    worker.generate(noise(&digits(9, 1490), 1)).await;
    let requests =
        [noise(&digits(8, 20), 30), ask(3, &one), ask(4, &[(0, "fitting.png"), (0, "fitting.png")])];
    let answers = join_all(requests.iter().map(|request| worker.generate(request.clone()))).await;
    for (request, answer) in requests.iter().zip(&answers) {
        verify(&model, request, answer).await;
    }
    assert!(answers[1].cached_tokens >= images_end && worker.status().await.restored_tokens > 0);
}

#[tokio::test]
async fn a_projector_of_another_model_is_a_warning_if_found_and_an_error_if_named() {
    let model = Engine::Gguf.model("gemma3");
    let mut load = Engine::Gguf.load_request(&model.path);
    let path = model.path.with_file_name("other.gguf");
    crate::gguf::tiny::projector("gemma3", 32).expect("a projector").write(&path);
    load.projector = Some(path.display().to_string());
    let refusal =
        drover_tests::worker::Worker::spawn("drover-worker-gguf").await.load(load.clone()).await.unwrap_err();
    assert!(
        refusal.message().contains("other.gguf: ") && refusal.message().contains("mismatch"),
        "{refusal}"
    );
    let found = LoadRequest { projector_was_found: true, ..load };
    let (_, handshake) = drover_tests::worker::Worker::start("drover-worker-gguf", found).await;
    assert!(!handshake.vision && handshake.warnings.iter().any(|it| it.contains("`vision = false`")));
}
