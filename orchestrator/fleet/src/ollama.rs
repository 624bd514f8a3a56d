//! The models in Ollama's own store, which is only ever read.
//!
//! ```text
//! manifests/HOST/NAMESPACE/MODEL/TAG   JSON that lists the model's layers
//! blobs/sha256-DIGEST                  a layer: the weights, a projector, a system prompt, parameters
//! ```

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use drover_chat::{Error, ErrorKind, Options};
use drover_shared::{ModelFiles, gguf};
use serde::Deserialize;
use walkdir::WalkDir;

use crate::config::{ModelConfig, Source};

/// Where Ollama's installer for Linux keeps its service's models.
const SYSTEM_STORE: &str = "/usr/share/ollama/.ollama/models";
/// Of a manifest, a system prompt or parameters.
const MAX_TEXT_BYTES: u64 = 1 << 20;
pub(crate) const LATEST: &str = ":latest";
/// Ollama's own conversions of several families need patches that only its llama.cpp has.
pub(crate) const HINT: &str = "some of Ollama's files can be read by Ollama alone; \
    pull a GGUF build from Hugging Face, with `drover pull owner/repo`";

pub(crate) struct Store(Vec<PathBuf>);

pub(crate) struct Manifest {
    /// As `ollama ls` shows it.
    pub name: String,
    path: PathBuf,
    blobs: PathBuf,
}

#[derive(Deserialize)]
struct Layers {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// Those of a Modelfile that Drover has too. It chooses the context itself.
#[derive(Default, Deserialize)]
struct Parameters {
    temperature: Option<f32>,
    top_k: Option<i32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repeat_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<Vec<String>>,
    num_predict: Option<i32>,
}

impl Store {
    pub fn from_env() -> Self {
        Self(match std::env::var_os("OLLAMA_MODELS").filter(|folder| !folder.is_empty()) {
            Some(folder) => Vec::from_iter(std::path::absolute(folder)),
            None => {
                let own = std::env::home_dir().map(|home| home.join(".ollama/models"));
                own.into_iter().chain([SYSTEM_STORE.into()]).collect()
            }
        })
    }

    /// By name. The first store wins a name.
    pub fn manifests(&self) -> Vec<Manifest> {
        let mut all = Vec::from_iter(self.0.iter().flat_map(|store| {
            let root = store.join("manifests");
            let files =
                WalkDir::new(&root).follow_links(true).min_depth(4).max_depth(4).into_iter().flatten();
            files.filter(|file| file.file_type().is_file()).filter_map(move |file| {
                let name = short_name(file.path().strip_prefix(&root).ok()?.to_str()?)?;
                Some(Manifest { name, path: file.into_path(), blobs: store.join("blobs") })
            })
        }));
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all.dedup_by(|a, b| a.name == b.name);
        all
    }

    /// Ollama ignores case, and a missing tag means `latest`. No part of `name` becomes a path.
    pub fn find(&self, name: &str) -> Option<Manifest> {
        let name = name.trim_start_matches("registry.ollama.ai/").trim_start_matches("library/");
        let is_meant = |known: &str| known.eq_ignore_ascii_case(name);
        self.manifests()
            .into_iter()
            .find(|it| is_meant(&it.name) || it.name.strip_suffix(LATEST).is_some_and(is_meant))
    }
}

impl Manifest {
    /// `None` unless it is a GGUF model. Ollama also lists cloud models and its own MLX format.
    pub fn config(&self) -> Option<ModelConfig> {
        let Layers { layers } = serde_json::from_str(&read(&self.path)?).ok()?;
        let layer = |kind: &str| {
            let is_wanted =
                |it: &&Layer| it.media_type.strip_prefix("application/vnd.ollama.image.") == Some(kind);
            let digest = layers.iter().find(is_wanted)?.digest.strip_prefix("sha256:")?;
            digest
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit())
                .then(|| self.blobs.join(format!("sha256-{digest}")))
        };
        let parameters =
            layer("params").and_then(|path| serde_json::from_str::<Parameters>(&read(&path)?).ok());
        let sampling = parameters.map(Parameters::into_options).filter(|options| options.validate().is_ok());
        Some(ModelConfig {
            projector: layer("projector"),
            adapter: layer("adapter"),
            defaults: Options {
                system: layer("system").and_then(|path| read(&path)),
                ..sampling.unwrap_or_default()
            },
            is_ollamas: true,
            ..ModelConfig::of(Source::Path(layer("model")?))
        })
    }
}

impl Parameters {
    fn into_options(self) -> Options {
        Options {
            temperature: self.temperature,
            top_k: self.top_k.map(|count| count.max(0) as u32),
            top_p: self.top_p,
            min_p: self.min_p,
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            repetition_penalty: self.repeat_penalty,
            seed: self.seed.and_then(|seed| seed.try_into().ok()),
            stop: self.stop,
            max_tokens: self.num_predict.filter(|count| *count > 0).map(|count| count as u32),
            ..Options::default()
        }
    }
}

/// Why llama.cpp would refuse a model from the store, where its header shows that. Reads the disk.
pub(crate) fn problem(files: &ModelFiles) -> Option<Error> {
    let cause = match files.architecture.as_str() {
        "gptoss" | "glm4moelite" => "has Ollama's own name for its architecture",
        _ if gguf::has_tensor(&files.path, |name| name.starts_with("v.")) => "holds its vision weights too",
        _ => return None,
    };
    Some(Error::new(ErrorKind::LoadFailed, format!("its file {cause}, which llama.cpp refuses")).hint(HINT))
}

/// `path` is `HOST/NAMESPACE/MODEL/TAG`.
fn short_name(path: &str) -> Option<String> {
    let (model, tag) = path.rsplit_once('/').filter(|(_, tag)| !tag.starts_with('.'))?;
    let own = model.strip_prefix("registry.ollama.ai/").map(|it| it.strip_prefix("library/").unwrap_or(it));
    Some(format!("{}:{tag}", own.unwrap_or(model)))
}

fn read(path: &Path) -> Option<String> {
    path.is_file().then(|| io::read_to_string(File::open(path).ok()?.take(MAX_TEXT_BYTES)).ok())?
}
