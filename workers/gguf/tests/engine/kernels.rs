//! Drover's Q4_K and Q6_K products against ggml's. This also shows if ggml changes how it rearranges weights.

use std::ffi::CString;
use std::path::Path;

use drover_runtime::{Engine, LoadRequest, Token};
use drover_worker_gguf::Gguf;
use llama_cpp_sys_2 as sys;

use crate::{chunk, distance, tiny};

/// Wide enough for two blocks.
fn wide_model() -> tiny::Gguf {
    let mut file = tiny::Gguf::default();
    file.text("general.architecture", "llama");
    file.float("llama.attention.layer_norm_rms_epsilon", 1e-5);
    let sizes = [
        ("block_count", 1),
        ("context_length", 512),
        ("embedding_length", 256),
        ("feed_forward_length", 512),
    ];
    for (name, value) in sizes.into_iter().chain([("attention.head_count", 4)]) {
        file.number(&format!("llama.{name}"), value);
    }
    file.add_tokenizer();
    let tensors: [(&str, &[u64]); 5] = [
        ("token_embd output", &[256, 274]),
        ("output_norm blk.0.attn_norm blk.0.ffn_norm", &[256]),
        ("blk.0.attn_q blk.0.attn_k blk.0.attn_v blk.0.attn_output", &[256, 256]),
        ("blk.0.ffn_gate blk.0.ffn_up", &[256, 512]),
        ("blk.0.ffn_down", &[512, 256]),
    ];
    for (names, shape) in tensors {
        names.split(' ').for_each(|name| file.tensor(&format!("{name}.weight"), shape));
    }
    file
}

#[allow(unsafe_code)]
fn quantize(from: &Path, to: &Path, ftype: sys::llama_ftype) {
    let [from, to] = [from, to].map(|path| CString::new(path.display().to_string()).expect("a path"));
    // SAFETY: the strings and the parameters outlive the call.
    let status = unsafe {
        let parameters = sys::llama_model_quantize_params {
            ftype,
            pure_: true,
            ..sys::llama_model_quantize_default_params()
        };
        sys::llama_model_quantize(from.as_ptr(), to.as_ptr(), &parameters)
    };
    assert_eq!(status, 0);
}

#[test]
fn any_number_of_tokens_on_any_number_of_threads_gives_ggmls_logits() {
    let _alone = crate::LLAMA.lock();
    let folder = tempfile::tempdir().unwrap();
    let (whole, mut random) = (folder.path().join("whole.gguf"), fastrand::Rng::with_seed(1));
    wide_model().write(&whole);
    Gguf::probe(Some("llama"));
    for ftype in [sys::LLAMA_FTYPE_MOSTLY_Q4_K_M, sys::LLAMA_FTYPE_MOSTLY_Q6_K] {
        let path = folder.path().join(format!("{ftype}.gguf"));
        quantize(&whole, &path, ftype);
        for (threads, len) in [(1, 1), (2, 3), (3, 8), (5, 65), (2, 150)] {
            let tokens: Vec<Token> = (0..len).map(|_| random.u32(6..260)).collect();
            let [ours, theirs] = [None, Some(false)].map(|flash_attention| {
                let request = LoadRequest {
                    path: path.display().to_string(),
                    threads,
                    flash_attention,
                    ..LoadRequest::default()
                };
                let mut engine = Gguf::load(&request).unwrap().engine;
                engine.step(&chunk(0, 0, &tokens, len.min(8))).unwrap();
                (0..len.min(8)).flat_map(|row| engine.logits(row).unwrap().to_vec()).collect::<Vec<f32>>()
            });
            // The logits span about eight, and rounding the input to bytes magnifies the least difference.
            assert!(distance(&ours, &theirs) < 0.2, "{ftype}, {len} tokens: {}", distance(&ours, &theirs));
        }
    }
}
