use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::Value;

use crate::{FileError, read};

/// How a model's authors mean it to be sampled, and where its turns end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GenerationConfig {
    /// From every file that names one: they often disagree, and a missed one makes the model run on.
    pub end_tokens: BTreeSet<u32>,
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

impl GenerationConfig {
    /// Reads a model's folder and then any adapter's, whose values win. Values out of range are left out.
    pub fn read<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Result<Self, FileError> {
        let mut found = Self::default();
        for folder in folders {
            if let Some(config) = read::json(&folder.join("config.json"))? {
                found.add_end_tokens(&config);
                found.add_end_tokens(&config["text_config"]);
            }
            if let Some(config) = read::json(&folder.join("generation_config.json"))? {
                found.add_end_tokens(&config);
                found.set_sampling(&config);
            }
        }
        Ok(found)
    }

    fn add_end_tokens(&mut self, config: &Value) {
        let ids = &config["eos_token_id"];
        let ids = ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice);
        self.end_tokens.extend(ids.iter().filter_map(whole));
    }

    fn set_sampling(&mut self, config: &Value) {
        let number = |key: &str, range: RangeInclusive<f32>| {
            config[key].as_f64().map(|number| number as f32).filter(|number| range.contains(number))
        };
        self.temperature = number("temperature", 0.0..=2.0).or(self.temperature);
        self.top_k = whole(&config["top_k"]).or(self.top_k);
        self.top_p = number("top_p", f32::MIN_POSITIVE..=1.0).or(self.top_p);
        self.min_p = number("min_p", 0.0..=1.0).or(self.min_p);
        self.repetition_penalty = number("repetition_penalty", 0.1..=2.0).or(self.repetition_penalty);
    }
}

fn whole(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
