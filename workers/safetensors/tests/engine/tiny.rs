//! The tiny reference model, written out in whatever form a test needs.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use candle_core::{DType, Device, Tensor, safetensors};
use drover_runtime::{Engine, LoadRequest, Token};
use drover_worker_safetensors::Safetensors;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{reference, request, run};

#[derive(Deserialize)]
pub struct Recorded {
    pub tokens: Vec<Token>,
    positions: Vec<usize>,
    pub cases: BTreeMap<String, Case>,
}

#[derive(Deserialize)]
pub struct Case {
    pub config: Value,
    pub logits: Vec<Vec<f32>>,
}

impl Recorded {
    pub fn read() -> Self {
        serde_json::from_slice(&fs::read(reference("tiny.json")).unwrap()).unwrap()
    }

    /// The engine's logits at the recorded positions.
    pub fn logits_of(&self, mut engine: Safetensors) -> Vec<Vec<f32>> {
        let all = run(&mut engine, 0, 0, &self.tokens);
        self.positions.iter().map(|&position| all[position].clone()).collect()
    }
}

pub struct Tiny(TempDir);

impl Tiny {
    pub fn new(case: &str) -> Self {
        let tiny = Self(tempfile::tempdir().unwrap());
        tiny.write("config.json", &Recorded::read().cases[case].config);
        tiny.write("tokenizer.json", &json!({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}));
        tiny.save("model.safetensors", DType::BF16, |_| true);
        tiny
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, json: &Value) {
        fs::write(self.path().join(name), json.to_string()).unwrap();
    }

    /// Sets some keys of a JSON file.
    pub fn edit(&self, name: &str, changes: &Value) {
        let mut json: Value = serde_json::from_slice(&fs::read(self.path().join(name)).unwrap()).unwrap();
        json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(name, &json);
    }

    /// Writes the tensors whose names pass `keep`.
    pub fn save(&self, file: &str, dtype: DType, keep: impl Fn(&str) -> bool) {
        let all = safetensors::load(reference("tiny.safetensors"), &Device::Cpu).unwrap();
        let kept = all.into_iter().filter(|(name, _)| keep(name));
        let kept: HashMap<String, Tensor> =
            kept.map(|(name, it)| (name, it.to_dtype(dtype).unwrap())).collect();
        safetensors::save(&kept, self.path().join(file)).unwrap();
    }

    /// Copies the reference adapter into `adapter/`, and returns a request that uses it.
    pub fn with_adapter(&self) -> LoadRequest {
        let folder = self.path().join("adapter");
        fs::create_dir(&folder).unwrap();
        for name in ["adapter_config.json", "adapter_model.safetensors"] {
            fs::copy(reference("adapter").join(name), folder.join(name)).unwrap();
        }
        LoadRequest { adapter: Some(folder.display().to_string()), ..request(self.path()) }
    }

    pub fn load(&self) -> Safetensors {
        Safetensors::load(&request(self.path())).unwrap().engine
    }
}
