//! Each family gives the logits of `transformers`, and each quantized model those of `mlx-lm`.

use std::fs;
use std::path::Path;

use drover_proto::worker::{GenerateRequest, LoadRequest};
use drover_shared::folder::Weights;
use drover_tests::worker::Answer;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Engine, HALF, cases, committed, copy_of, noise};

const FAMILIES: [&str; 18] = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "qwen3_moe-renamed",
    "gemma3_text",
    "gemma3",
    "gemma3-renamed",
    "phi3",
    "qwen3_5",
    "qwen3_5_moe",
    "gemma4",
    "gemma4-experts",
    "gemma4-e",
    "gemma4_unified",
    "gpt_oss",
    "idefics3",
];

cases!(every_family {
    safetensors_matches_transformers: Safetensors;
    emulated_cuda_matches_transformers: Emulated;
    mlx_matches_transformers: Mlx;
});

cases!(at_16_bits {
    safetensors_matches_transformers_from_bf16: Safetensors, Engine::Safetensors.tolerance();
    emulated_cuda_matches_transformers_from_bf16: Emulated, HALF;
    mlx_matches_transformers_at_bf16: Mlx, HALF;
});

cases!(adapted {
    safetensors_with_an_adapter_matches_peft: Safetensors;
    emulated_cuda_with_an_adapter_matches_peft: Emulated;
    mlx_with_an_adapter_matches_peft: Mlx;
});

cases!(quantized {
    mlx_at_4_bits_with_overrides_matches_mlx_lm: Mlx, "qwen3-4bit", Engine::Mlx.tolerance();
    mlx_experts_at_8_bits_match_mlx_lm: Mlx, "qwen3_moe-8bit", Engine::Mlx.tolerance();
    mlx_at_8_bits_and_f16_matches_mlx_lm: Mlx, "llama-8bit", HALF;
    mlx_at_4_bits_and_bf16_matches_mlx_lm: Mlx, "gemma3_text-4bit", HALF;
    mlx_with_mxfp4_experts_matches_mlx_lm: Mlx, "gpt_oss-mxfp4-8bit", Engine::Mlx.tolerance();
    mlx_in_its_mxfp4_mode_matches_mlx_lm: Mlx, "qwen3_5_moe-mlx-mxfp4", Engine::Mlx.tolerance();
    mlx_in_its_mxfp8_mode_matches_mlx_lm: Mlx, "qwen3_5-mlx-mxfp8", Engine::Mlx.tolerance();
    mlx_in_its_nvfp4_mode_matches_mlx_lm: Mlx, "gemma4-experts-mlx-nvfp4", Engine::Mlx.tolerance();
});

// MLX has no such FP8, so there it is quantized again.
cases!(compressed {
    safetensors_matches_transformers_from_fp8_and_mxfp4: Safetensors, Engine::Safetensors.tolerance();
    emulated_cuda_matches_transformers_from_fp8_and_mxfp4: Emulated, HALF;
    mlx_matches_transformers_from_fp8_and_mxfp4: Mlx, HALF;
});

cases!(split {
    emulated_cuda_matches_transformers_over_two_gpus: Emulated;
});

async fn every_family(engine: Engine) {
    for name in FAMILIES {
        let (folder, older) = (committed(name), copy_of(name));
        fs::copy(folder.join("config.old.json"), older.path().join("config.json")).expect("the older config");
        for path in [&folder, older.path()] {
            compare(engine, engine.load_request(path), &folder.join("expected.json"), engine.tolerance())
                .await;
        }
    }
    // In a short context, LongRoPE uses its other list.
    let phi = committed("phi3");
    compare(engine, engine.load_request(&phi), &phi.join("expected.short.json"), engine.tolerance()).await;
}

async fn at_16_bits(engine: Engine, tolerance: f32) {
    for name in FAMILIES {
        let folder = copy_of(name);
        narrow_to_bf16(&folder.path().join("model.safetensors"));
        compare(
            engine,
            engine.load_request(folder.path()),
            &committed(name).join("expected.json"),
            tolerance,
        )
        .await;
    }
}

/// The tiny models' weights lose nothing by this.
fn narrow_to_bf16(path: &Path) {
    let (wide, mut header, mut data) = (fs::read(path).expect("weights"), Map::new(), Vec::new());
    for (name, tensor) in Weights::open_file(path).expect("a header").tensors {
        let start = data.len();
        data.extend(
            wide[tensor.offset as usize..][..tensor.bytes as usize].chunks(4).flat_map(|number| &number[2..]),
        );
        header.insert(
            name,
            json!({"dtype": "BF16", "shape": tensor.shape, "data_offsets": [start, data.len()]}),
        );
    }
    let header = Value::Object(header).to_string();
    fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat())
        .expect("weights");
}

/// The last GPU has the embeddings and the head, with or without layers.
async fn split(engine: Engine) {
    for (name, split) in [
        ("gemma3", [1.0, 1.0]),
        ("qwen3_moe", [9.0, 1.0]),
        ("qwen2", [1.0, 9.0]),
        ("qwen3_5", [1.0, 1.0]),
        ("gemma4-e", [1.0, 1.0]),
    ] {
        let load =
            LoadRequest { gpus: 2, tensor_split: split.into(), ..engine.load_request(&committed(name)) };
        compare(engine, load, &committed(name).join("expected.json"), engine.tolerance()).await;
    }
}

async fn adapted(engine: Engine) {
    let adapter = committed("phi3/adapter");
    let load = LoadRequest {
        adapter: Some(adapter.display().to_string()),
        ..engine.load_request(&committed("phi3"))
    };
    compare(engine, load, &adapter.join("expected.json"), engine.tolerance()).await;
}

async fn quantized(engine: Engine, name: &str, tolerance: f32) {
    let folder = committed(name);
    compare(engine, engine.load_request(&folder), &folder.join("expected.json"), tolerance).await;
}

async fn compressed(engine: Engine, tolerance: f32) {
    for name in ["qwen3_moe-fp8", "qwen2-fp8", "gpt_oss-mxfp4"] {
        quantized(engine, name, tolerance).await;
    }
}

/// The logits that follow some prefixes of a text.
#[derive(Deserialize)]
struct Expected {
    context: u32,
    text: String,
    lengths: Vec<usize>,
    logits: Vec<Vec<f32>>,
}

/// Each prefix extends the cache of the one before, so this covers long steps and single tokens alike.
async fn compare(engine: Engine, load: LoadRequest, recorded: &Path, tolerance: f32) {
    let expected: Expected = read(recorded);
    let worker = engine.start(LoadRequest { context: expected.context, ..load.clone() }).await;
    let mut worst = 0f32;
    for (&length, logits) in expected.lengths.iter().zip(&expected.logits) {
        let answer = worker.generate(all_logprobs(&expected.text[..length])).await;
        worst = std::cmp::max_by(worst, error(&answer, logits), f32::total_cmp);
    }
    println!("{engine:?} is {worst:.1e} from {}", recorded.display());
    assert!(worst < tolerance, "{} is off by {worst}", load.path);
}

pub fn all_logprobs(text: &str) -> GenerateRequest {
    GenerateRequest { logprobs: Some(64), ..noise(text, 1) }
}

/// How far the first token's log probabilities are from those of `logits`.
pub fn error(answer: &Answer, logits: &[f32]) -> f32 {
    let tokenizer: Value = read(&committed("llama/tokenizer.json"));
    let id = |bytes: &[u8]| {
        tokenizer["model"]["vocab"][&*String::from_utf8_lossy(bytes)].as_u64().expect("a token")
    };
    let found = &answer.logprobs.first().unwrap_or_else(|| panic!("{answer:?}")).top;
    assert_eq!(found.len(), logits.len());
    let total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
    let differences = found.iter().map(|it| (it.logprob + total - logits[id(&it.bytes) as usize]).abs());
    differences.max_by(f32::total_cmp).expect("logits")
}

pub fn read<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).expect("a committed file")).expect("JSON")
}
