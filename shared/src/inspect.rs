//! Finding the model that a path means.

use std::fs;
use std::path::{self, Path, PathBuf};

use crate::{FileError, Format, Problem, Shard, Weights, folder, gguf, read};

/// A model whose files are all present and as long as their headers say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelFiles {
    pub format: Format,
    /// What a worker loads: a GGUF file (the first, if sharded) or a folder. Absolute.
    pub path: PathBuf,
    /// GGUF's `general.architecture`, or the config's `model_type`.
    pub architecture: String,
    /// Of every shard.
    pub size_bytes: u64,
    pub parameters: u64,
    /// Such as `Q4_K_M`, `FP8` or `BF16`.
    pub quantization: Option<String>,
    pub trained_context: u32,
    pub weights: Weights,
    /// The part of `weights.input` that is the output head too.
    pub tied_bytes: u64,
    /// Layers for multi-token prediction.
    pub heads: usize,
    pub task: Task,
    /// Its own files hold a vision tower that Drover runs. A GGUF model's is in its projector.
    pub has_tower: bool,
}

/// What a model is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    #[default]
    Generate,
    /// Turns a text into a vector.
    Embed,
    /// Scores a document against a query.
    Rerank,
}

impl Task {
    /// The other two read each input whole, and keep no cache.
    pub fn generates(self) -> bool {
        self == Self::Generate
    }
}

impl ModelFiles {
    /// The backend that runs it unless the config names one.
    pub fn backend(&self) -> Format {
        let prefers_mlx = cfg!(all(target_os = "macos", target_arch = "aarch64"))
            && self.format == Format::Safetensors
            && self.task.generates()
            && folder::Family::unsupported(&self.architecture).is_none();
        if prefers_mlx { Format::Mlx } else { self.format }
    }
}

/// Reads the headers and configs of the model at `path`: a GGUF file or any of its shards, a folder with
/// one GGUF model, or a `transformers` folder or its weights.
pub fn inspect(path: &Path) -> Result<ModelFiles, FileError> {
    // Links are not followed: in the Hugging Face cache they lead away from a file's name and siblings.
    let path = path::absolute(path).map_err(|_| Problem::Missing.at(path))?;
    let metadata = fs::metadata(&path).map_err(|error| FileError::io(&path, &error))?;
    if metadata.is_dir() { inspect_folder(&path) } else { inspect_file(&path) }
}

fn inspect_file(path: &Path) -> Result<ModelFiles, FileError> {
    read::open(path)?;
    let start = read::start(path)?;
    let name = path.file_name().map(|name| name.to_string_lossy()).unwrap_or_default();
    if start.starts_with(gguf::MAGIC) || gguf::has_extension(&name) {
        return gguf::inspect(path);
    }
    if let Some(folder) = path.parent()
        && (name.ends_with(".safetensors") || name == "config.json" || name == folder::INDEX)
    {
        return inspect_transformers(folder);
    }
    let problem = match gguf::lookalike(&start) {
        _ if is_pytorch(&name) && (start.starts_with(b"PK") || start.starts_with(b"\x80")) => {
            Problem::PyTorch
        }
        Some(problem) => problem,
        None => Problem::NotAModel("it is neither GGUF nor safetensors".into()),
    };
    Err(problem.at(path))
}

fn inspect_folder(path: &Path) -> Result<ModelFiles, FileError> {
    let names = read::names(path)?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let has_safetensors = has(folder::INDEX) || names.iter().any(|name| name.ends_with(".safetensors"));
    if has_safetensors && has("config.json") {
        return inspect_transformers(path);
    }
    let mut models: Vec<String> = names
        .iter()
        .filter(|name| gguf::is_model_name(name))
        .map(|name| Shard::parse(name).and_then(|shard| shard.all().next()).unwrap_or_else(|| name.clone()))
        .collect();
    models.dedup();
    let problem = match models.as_slice() {
        [only] => return gguf::inspect(&path.join(only)),
        [_, _, ..] => Problem::SeveralModels(models),
        [] if has_safetensors || has(folder::ADAPTER_CONFIG) => return inspect_transformers(path),
        [] if names.iter().any(|name| is_pytorch(name)) => Problem::PyTorch,
        [] if has("config.json") => Problem::Lacks("model.safetensors"),
        [] => Problem::NotAModel("it holds no GGUF or safetensors files".into()),
    };
    Err(problem.at(path))
}

fn inspect_transformers(path: &Path) -> Result<ModelFiles, FileError> {
    let model = folder::Model::open(path)?;
    let embedding = folder::Embedding::read(path, &model.config)?;
    Ok(ModelFiles {
        format: model.config.format,
        path: path.to_owned(),
        architecture: model.config.architecture.clone(),
        size_bytes: model.weights.size_bytes,
        parameters: model.parameters(),
        quantization: model.quantization(),
        weights: model.sizes(),
        tied_bytes: 0,
        heads: 0,
        has_tower: model.tower.is_some(),
        task: match &embedding {
            None => Task::Generate,
            Some(embedding) if embedding.classifier.is_some() => Task::Rerank,
            Some(_) => Task::Embed,
        },
        trained_context: embedding.map_or(model.config.trained_context, |embedding| embedding.max_tokens),
    })
}

fn is_pytorch(name: &str) -> bool {
    [".bin", ".pt", ".pth", ".ckpt"].iter().any(|extension| name.ends_with(extension))
}
