//! What a GGUF file's tensors and keys say of its weights and its purpose.

use super::header::{Header, within};
use crate::{LayerWeights, MAX_LAYERS, Problem, Task, Weights, sum};

const EMBEDDINGS: &str = "token_embd.weight";
const OTHER_TABLES: [&str; 3] = ["per_layer_token_embd.weight", "position_embd.weight", "token_types.weight"];

/// llama.cpp's `LLAMA_POOLING_TYPE_RANK`.
const RANK_POOLING: u64 = 4;

/// The architectures that cannot generate text.
const ENCODERS: [&str; 9] = [
    "bert",
    "eurobert",
    "gemma-embedding",
    "jina-bert-v2",
    "jina-bert-v3",
    "modern-bert",
    "neo-bert",
    "nomic-bert",
    "nomic-bert-moe",
];

pub(super) fn of(header: &Header, architecture: &str) -> Result<Weights, Problem> {
    let count = header.number(&format!("{architecture}.block_count")).unwrap_or(0);
    let layers = vec![LayerWeights::default(); within(count, "layers", MAX_LAYERS.into())? as usize];
    let mut weights = Weights { layers, ..Weights::default() };
    for tensor in &header.tensors {
        let name = tensor.name.as_str();
        if name == EMBEDDINGS || OTHER_TABLES.contains(&name) {
            weights.input = sum([weights.input, tensor.bytes]);
        } else {
            let layer = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')?.0.parse().ok());
            weights.add(layer, name.contains("_exps") || name.contains("_chexps"), tensor.bytes);
        }
    }
    Ok(weights)
}

/// The bytes of embeddings that also serve as the output head.
pub(super) fn tied_bytes(header: &Header) -> u64 {
    let find = |name: &str| header.tensors.iter().find(|tensor| tensor.name == name);
    find(EMBEDDINGS).filter(|_| find("output.weight").is_none()).map_or(0, |tensor| tensor.bytes)
}

/// Layers that are trained to guess further tokens. Some files count them, and leave their weights out.
pub(super) fn heads(header: &Header) -> usize {
    header.tensors.iter().filter(|tensor| tensor.name.ends_with(".nextn.eh_proj.weight")).count()
}

/// A decoder that was tuned to embed differs from its chat sibling only by stating a pooling.
pub(super) fn task(header: &Header, architecture: &str) -> Task {
    let is_encoder = ENCODERS.contains(&architecture);
    let has_classifier = || header.tensors.iter().any(|tensor| tensor.name.starts_with("cls."));
    match header.number(&format!("{architecture}.pooling_type")).unwrap_or(0) {
        RANK_POOLING => Task::Rerank,
        // llama.cpp's converter states no pooling for most cross-encoders.
        0 if is_encoder && has_classifier() => Task::Rerank,
        0 if !is_encoder => Task::Generate,
        _ => Task::Embed,
    }
}
