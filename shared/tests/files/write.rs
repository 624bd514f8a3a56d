//! Writers of small model files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

#[derive(Default)]
pub struct Gguf {
    prefix: String,
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: u64,
}

impl Gguf {
    /// Four layers of width 64, with eight heads that share two cached ones.
    pub fn model(architecture: &str) -> Self {
        Self { prefix: format!("{architecture}."), ..Self::default() }
            .text("general.architecture", architecture)
            .set("block_count", 4)
            .set("context_length", 2048)
            .set("embedding_length", 64)
            .set("attention.head_count", 8)
            .set("attention.head_count_kv", 2)
            .tensor("token_embd.weight", 6400)
    }

    /// A number under the architecture's prefix.
    pub fn set(self, key: &str, number: u32) -> Self {
        let key = format!("{}{key}", self.prefix);
        self.number(&key, number)
    }

    pub fn list(self, key: &str, numbers: &[u32]) -> Self {
        let mut value = [&4u32.to_le_bytes()[..], &(numbers.len() as u64).to_le_bytes()].concat();
        value.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
        let key = format!("{}{key}", self.prefix);
        self.raw(&key, 9, &value)
    }

    pub fn shard(self, index: u32, count: u32) -> Self {
        self.number("split.no", index).number("split.count", count)
    }

    pub fn number(self, key: &str, number: u32) -> Self {
        self.raw(key, 4, &number.to_le_bytes())
    }

    pub fn text(self, key: &str, text: &str) -> Self {
        self.raw(key, 8, &string(text))
    }

    pub fn raw(mut self, key: &str, kind: u32, value: &[u8]) -> Self {
        self.keys.push([&string(key)[..], &kind.to_le_bytes(), value].concat());
        self
    }

    /// A tensor of one-byte numbers.
    pub fn tensor(self, name: &str, bytes: u64) -> Self {
        let mut with = self.claim(name, 24, bytes);
        with.data += bytes;
        with
    }

    /// Lists a tensor without writing its data.
    pub fn claim(mut self, name: &str, kind: u32, values: u64) -> Self {
        let (rank, offset) = (1u32.to_le_bytes(), self.data.to_le_bytes());
        self.tensors
            .push([&string(name)[..], &rank, &values.to_le_bytes(), &kind.to_le_bytes(), &offset].concat());
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let counts = [self.tensors.len() as u64, self.keys.len() as u64].map(u64::to_le_bytes).concat();
        let mut bytes =
            [b"GGUF\x03\0\0\0".to_vec(), counts, self.keys.concat(), self.tensors.concat()].concat();
        bytes.resize(bytes.len().next_multiple_of(32) + self.data as usize, 0);
        bytes
    }

    pub fn save(&self, folder: &Path, name: &str) -> PathBuf {
        file(folder, name, self.bytes())
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

pub fn file(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

/// BF16 vectors, by name and length.
pub fn safetensors(tensors: &[(&str, usize)]) -> Vec<u8> {
    let mut header = Map::from_iter([("__metadata__".to_owned(), json!({"format": "pt"}))]);
    let mut end = 0;
    for &(name, values) in tensors {
        let entry = json!({"dtype": "BF16", "shape": [values], "data_offsets": [end, end + values * 2]});
        header.insert(name.to_owned(), entry);
        end += values * 2;
    }
    [string(&Value::Object(header).to_string()), vec![0; end]].concat()
}

/// The text of a small Llama's config, with `changes` applied.
pub fn config(changes: Value) -> String {
    let mut config = json!({
        "model_type": "llama", "num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 8,
        "num_key_value_heads": 2, "vocab_size": 100, "max_position_embeddings": 2048,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config.to_string()
}

pub fn folder(changes: Value) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let tensors = [("model.embed_tokens.weight", 6400), ("model.layers.0.mlp.up_proj.weight", 500)];
    file(folder.path(), "config.json", config(changes));
    file(folder.path(), "tokenizer.json", "{}");
    file(folder.path(), "model.safetensors", safetensors(&tensors));
    folder
}
