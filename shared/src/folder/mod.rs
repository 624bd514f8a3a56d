//! Folders in the layout of `transformers`: a config, safetensors weights and tokenizer files.

mod chat;
mod config;
mod defaults;
mod embedding;
mod family;
mod fields;
mod generation;
mod quantization;
mod rope;
mod sizes;
mod summary;
mod tower;
mod weights;

use std::path::Path;

pub use self::chat::Chat;
pub use self::config::{Config, LayerType};
pub use self::embedding::{Classifier, Embedding, Pooling};
pub use self::family::{
    ARCHITECTURES, Activation, Bidirectional, Block, Delta, Experts, Family, FeedForward, Heads, Keys, Mixer,
    Shared,
};
pub use self::generation::GenerationConfig;
pub use self::quantization::Quantization;
pub use self::rope::{Rope, Scaling};
pub use self::tower::{PROCESSOR_FILES, Tower, TowerKind};
pub use self::weights::{Dtype, INDEX, Tensor, Weights, shards_in_index, shards_to_use};
use crate::{FileError, Problem, read};

pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const TOKENIZER: &str = "tokenizer.json";

/// A folder's config, and where each of its tensors lies.
#[derive(Clone, Debug)]
pub struct Model {
    pub config: Config,
    pub weights: Weights,
    pub tower: Option<Tower>,
}

impl Model {
    pub fn open(folder: &Path) -> Result<Self, FileError> {
        let has_own_weights = || {
            let names = read::names(folder).unwrap_or_default();
            names.iter().any(|name| name.ends_with(".safetensors") && !name.starts_with("adapter"))
        };
        if let Some(adapter) = adapter_config(folder)?.filter(|_| !has_own_weights()) {
            let base = adapter["base_model_name_or_path"].as_str().map(str::to_owned);
            return Err(Problem::Adapter { base }.at(folder));
        }
        let path = folder.join("config.json");
        let text = read::text(&path)?.ok_or_else(|| Problem::Lacks("config.json").at(folder))?;
        let config = Config::parse(&text).map_err(|problem| match problem {
            Problem::BadConfig(_) => problem.at(&path),
            _ => problem.at(folder),
        })?;
        let weights = Weights::open(folder)?;
        // mlx-lm drops a tower's weights, and keeps its config.
        let has_tower = weights.tensors.keys().any(|name| sizes::is_vision(name));
        let tower = if has_tower { Tower::read(folder, &config)? } else { None };
        let tokenizer = folder.join(TOKENIZER);
        match read::open(&tokenizer) {
            Err(error) if error.is_missing() => Err(Problem::Lacks(TOKENIZER).at(folder)),
            opened => read::check_length(&tokenizer, opened?.1).map(|()| Self { config, weights, tower }),
        }
    }
}

/// A PEFT folder's config, if `folder` is one.
pub fn adapter_config(folder: &Path) -> Result<Option<serde_json::Value>, FileError> {
    read::json(&folder.join(ADAPTER_CONFIG))
}
