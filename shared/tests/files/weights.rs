use drover_shared::{CacheType, Cost, LayerWeights, Plan, Size, inspect};

use crate::write::Gguf;

#[test]
fn a_gguf_file_tells_experts_embeddings_and_heads_apart() {
    let model = Gguf::model("qwen3moe")
        .tensor("blk.0.ffn_up_exps.weight", 960)
        .tensor("blk.0.ffn_up_shexp.weight", 64);
    let read = |model: &Gguf| inspect(&model.save(tempfile::tempdir().unwrap().path(), "m.gguf")).unwrap();
    let files = read(&model);
    assert_eq!(files.weights.layers[0], LayerWeights { bytes: 1024, experts: 960 });
    assert_eq!(
        (files.weights.input, files.weights.output, files.tied_bytes, files.heads),
        (6400, 0, 6400, 0)
    );
    let files = read(&model.tensor("output.weight", 640).tensor("blk.3.nextn.eh_proj.weight", 32));
    assert_eq!((files.weights.input, files.weights.output, files.tied_bytes, files.heads), (6400, 640, 0, 1));
}

#[test]
fn absurd_sizes_saturate() {
    let mut plan = Plan::opaque(u64::MAX);
    plan.on_cpu.cache = Cost { per_batch_and_cache_token: 1e18, ..Cost::default() };
    plan.add_draft(&plan.clone());
    let size = Size { context: u32::MAX, cache_tokens: u32::MAX, parallel: u32::MAX, batch_tokens: u32::MAX };
    assert_eq!((plan.on_cpu.weights.total(), plan.on_cpu.cache_bytes(size)), (u64::MAX, u64::MAX));
}

#[test]
fn a_mistyped_cache_type_lists_the_known_ones() {
    let error = serde_json::from_str::<CacheType>("\"q8\"").unwrap_err();
    assert!(error.to_string().contains("q8_0, q5_1"), "{error}");
}
