//! The `[fleet]` and `[models.NAME]` tables of the config file.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use drover_chat::{Error, ErrorKind, KeepAlive, Options, ToolFormat, units};
use drover_shared::{CacheType, Format, ModelFiles, gguf};
use serde::de::{self, Deserialize, Deserializer};

use crate::hub::HubName;
use crate::ollama;

/// llama.cpp has 256 sequence ids, and cached prefixes need some of them.
const MAX_PARALLEL: u32 = 128;
const BATCH_TOKENS: RangeInclusive<u32> = 16..=16_384;
const MAX_REPLICAS: u32 = 64;
const MAX_THREADS: u32 = 1024;
const MIN_CONTEXT: u32 = 16;
const MAX_TOKENS: u32 = 1 << 24;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    pub source: Source,
    pub backend: Option<Format>,
    /// A worker program to run in place of the one beside `drover`.
    pub worker: Option<PathBuf>,
    pub adapter: Option<PathBuf>,
    /// `false` leaves a model's vision unloaded.
    pub vision: Option<bool>,
    /// A GGUF model's vision file. Unset means the one beside it.
    pub projector: Option<PathBuf>,
    #[serde(default)]
    pub aliases: Vec<String>,
    pub chat_template: Option<PathBuf>,
    pub context: Option<u32>,
    pub cache_tokens: Option<u32>,
    pub parallel: Option<u32>,
    pub batch_tokens: Option<u32>,
    pub threads: Option<u32>,
    pub speculation: Option<bool>,
    /// A smaller model that proposes tokens.
    pub draft: Option<Source>,
    /// The GPUs that it may use. An empty list means the CPU.
    pub devices: Option<Vec<usize>>,
    pub cache_type: Option<CacheType>,
    pub flash_attention: Option<bool>,
    pub gpu_layers: Option<u32>,
    #[serde(default)]
    pub cpu_moe: bool,
    pub tensor_split: Option<Vec<f32>>,
    pub replicas: Option<u32>,
    pub keep_alive: Option<KeepAlive>,
    #[serde(default)]
    pub preload: bool,
    pub tool_format: Option<ToolFormat>,
    #[serde(default)]
    pub defaults: Options,
    /// It was found in Ollama's store.
    #[serde(skip)]
    pub is_ollamas: bool,
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FleetSettings {
    pub keep_alive: KeepAlive,
    /// Turns that may wait for a worker.
    pub max_queue: usize,
    /// The most system memory that all workers together may take.
    #[serde(deserialize_with = "units::size")]
    pub memory_limit: Option<u64>,
    /// System memory for all workers' idle prefixes. Unset means a part of what there is.
    #[serde(deserialize_with = "units::size_or_zero")]
    pub prompt_cache_memory: Option<u64>,
    #[serde(deserialize_with = "units::size_or_zero")]
    pub prompt_cache_disk: u64,
    #[serde(skip)]
    pub prompt_cache_folder: PathBuf,
    /// How long a worker may show no sign of progress.
    #[serde(deserialize_with = "units::timeout")]
    pub stall_timeout: Duration,
    #[serde(deserialize_with = "units::timeout")]
    pub load_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Path(PathBuf),
    Hub(HubName),
}

impl ModelConfig {
    pub(crate) fn of(source: Source) -> Self {
        Self { source, ..Self::default() }
    }

    pub(crate) fn replicas(&self) -> usize {
        self.replicas.unwrap_or(1) as usize
    }

    /// Whether a worker that was started for one serves the other as well.
    pub(crate) fn loads_like(&self, other: &Self) -> bool {
        *other == Self { aliases: other.aliases.clone(), defaults: other.defaults.clone(), ..self.clone() }
    }

    /// For an error that the files of a model from Ollama may have caused.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if !self.is_ollamas || error.kind != ErrorKind::LoadFailed {
            return error;
        }
        let hint = error
            .hint
            .as_ref()
            .map_or(ollama::HINT.into(), |hint| format!("{}. Or else: {hint}", ollama::HINT));
        error.hint(hint)
    }

    /// The vision file for the GGUF model in `files`. Reads the disk.
    pub(crate) fn projector_for(&self, files: &ModelFiles) -> Option<PathBuf> {
        let is_wanted = self.vision != Some(false) && files.format == Format::Gguf && files.task.generates();
        is_wanted.then(|| self.projector.clone().or_else(|| gguf::projector_beside(&files.path)))?
    }

    /// Gives the key at fault, and what is wrong with it.
    pub fn validate(&self) -> Result<(), (&'static str, String)> {
        for (key, value, range) in [
            ("context", self.context, MIN_CONTEXT..=MAX_TOKENS),
            ("cache_tokens", self.cache_tokens, self.context.unwrap_or(MIN_CONTEXT)..=MAX_TOKENS),
            ("parallel", self.parallel, 1..=MAX_PARALLEL),
            ("batch_tokens", self.batch_tokens, BATCH_TOKENS),
            ("threads", self.threads, 1..=MAX_THREADS),
            ("replicas", self.replicas, 1..=MAX_REPLICAS),
        ] {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return Err((key, format!("must be from {} to {}, not {value}", range.start(), range.end())));
            }
        }
        if self.draft.is_some() && self.speculation == Some(false) {
            return Err(("draft", "has no effect with `speculation = false`; remove one of the two".into()));
        }
        if self.projector.is_some() && self.vision == Some(false) {
            return Err(("projector", "has no effect with `vision = false`; remove one of the two".into()));
        }
        let devices = self.devices.as_deref().unwrap_or_default();
        if devices.iter().enumerate().any(|(at, device)| devices[..at].contains(device)) {
            return Err(("devices", "must name each GPU once".into()));
        }
        if let Some(split) = &self.tensor_split {
            if !split.iter().all(|share| share.is_finite() && *share >= 0.0)
                || split.iter().sum::<f32>() <= 0.0
            {
                return Err(("tensor_split", "must be shares of zero or more, such as [3, 1]".into()));
            }
            if self.devices.is_some() && devices.len() != split.len() {
                return Err((
                    "tensor_split",
                    format!("must have a share for each of {} `devices`", devices.len()),
                ));
            }
        }
        match self.aliases.iter().find_map(|alias| globset::Glob::new(alias).err()) {
            Some(error) => Err(("aliases", format!("must be names or globs: {error}"))),
            None => Ok(()),
        }
    }

    /// A key that is set although the GGUF worker can honour it and this one cannot.
    pub(crate) fn gguf_only_key(&self, format: Format) -> Option<&'static str> {
        [
            ("flash_attention", self.flash_attention.is_some() && format == Format::Mlx),
            ("cache_type", self.cache_type.is_some()),
            ("gpu_layers", self.gpu_layers.is_some()),
            ("projector", self.projector.is_some()),
            ("cpu_moe", self.cpu_moe),
            ("tensor_split", self.tensor_split.is_some()),
        ]
        .into_iter()
        .find_map(|(key, set)| set.then_some(key))
    }
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            keep_alive: KeepAlive::For(Duration::from_secs(600)),
            max_queue: 512,
            memory_limit: None,
            prompt_cache_memory: None,
            prompt_cache_disk: 0,
            prompt_cache_folder: PathBuf::new(),
            stall_timeout: Duration::from_secs(30),
            load_timeout: Duration::from_secs(900),
        }
    }
}

impl Source {
    /// Reads `owner/repo[:QUANT]` as a name on the hub, and anything else as a path.
    pub fn parse(text: &str) -> Self {
        let is_path =
            !text.starts_with("hf:") && (text.starts_with(['.', '/', '~']) || text.ends_with(".gguf"));
        HubName::parse(text).filter(|_| !is_path).map_or_else(|| Self::Path(text.into()), Self::Hub)
    }
}

impl Default for Source {
    fn default() -> Self {
        Self::Path(PathBuf::new())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(name) => name.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Source {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.trim() {
            "" => Err(de::Error::custom("it is empty: give a file, a folder or `owner/repo[:QUANT]`")),
            text => Ok(Self::parse(text)),
        }
    }
}
