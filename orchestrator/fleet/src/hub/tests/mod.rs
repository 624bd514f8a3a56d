mod cache;
mod names;
mod plan;
mod pull;
mod remove;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use futures::TryStreamExt;
use tempfile::TempDir;

use self::server::Server;
use super::{Error, Hub, HubName, Progress, Settings};

const CONFIG: &str = r#"{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8}"#;

/// A loopback hub with the one repository `owner/repo`, and an empty cache.
struct World {
    server: Server,
    cache: TempDir,
}

impl World {
    async fn new(files: &[(&str, Vec<u8>)]) -> Self {
        Self { server: Server::start(files).await, cache: tempfile::tempdir().unwrap() }
    }

    fn settings(&self) -> Settings {
        Settings { retry_delay: Duration::ZERO, ..Settings::new(self.cache.path(), &self.server.endpoint) }
    }

    /// A new one each time, as after a restart.
    fn hub(&self) -> Hub {
        Hub::new(self.settings()).unwrap()
    }

    async fn pull(&self, text: &str) -> Result<Vec<Progress>, Error> {
        pull(&self.hub(), text).await
    }

    fn cached(&self, text: &str) -> Option<PathBuf> {
        self.hub().cached(&name(text)).map(|(_, path)| path)
    }

    fn contents(&self, text: &str) -> Vec<u8> {
        std::fs::read(self.cached(text).unwrap()).unwrap()
    }

    fn listed(&self) -> Vec<String> {
        self.hub().list().iter().map(|(name, _)| name.to_string()).collect()
    }
}

async fn pull(hub: &Hub, text: &str) -> Result<Vec<Progress>, Error> {
    hub.pull(hub.plan(&name(text)).await?).try_collect().await
}

fn name(text: &str) -> HubName {
    HubName::parse(text).unwrap()
}

/// A valid file with `size` random bytes of weights, as shard `index` of `count`.
fn shard(size: usize, index: u16, count: u16) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let short = |key, number: u16| [text(key), vec![2, 0, 0, 0], number.to_le_bytes().to_vec()].concat();
    let mut bytes = [
        b"GGUF\x03\0\0\0".to_vec(),
        [1u64, 3].map(u64::to_le_bytes).concat(),
        [text("general.architecture"), vec![8, 0, 0, 0], text("qwen3")].concat(),
        short("split.no", index),
        short("split.count", count),
        [text("w"), vec![1, 0, 0, 0], (size as u64).to_le_bytes().to_vec(), vec![24, 0, 0, 0], vec![0; 8]]
            .concat(),
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    let mut random = fastrand::Rng::with_seed(size as u64);
    bytes.extend((0..size).map(|_| random.u8(..)));
    bytes
}

fn gguf(size: usize) -> Vec<u8> {
    shard(size, 0, 1)
}

fn safetensors(tensor: &str) -> Vec<u8> {
    let header = format!(r#"{{"{tensor}": {{"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}}}"#);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat()
}

fn transformers() -> Vec<(&'static str, Vec<u8>)> {
    vec![
        ("config.json", CONFIG.into()),
        ("tokenizer.json", "{}".into()),
        ("model.safetensors", safetensors("w")),
    ]
}
