use std::path::PathBuf;
use std::time::Duration;

use super::Error;

/// Where a [`Hub`](super::Hub) keeps and finds models. Not `Debug`, because of the token.
#[derive(Clone)]
pub struct Settings {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    /// Read at each use when there is no `token`, so that logging in needs no restart.
    pub token_file: Option<PathBuf>,
    pub offline: bool,
    /// The wait before the first retry. It doubles with each failure in a row.
    pub retry_delay: Duration,
    /// How long a connection may stay silent before it counts as dropped.
    pub stall: Duration,
}

impl Settings {
    pub fn new(cache: impl Into<PathBuf>, endpoint: impl Into<String>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: endpoint.into(),
            token: None,
            token_file: None,
            offline: false,
            retry_delay: Duration::from_millis(250),
            stall: Duration::from_secs(30),
        }
    }

    /// Follows the environment variables of `huggingface_hub`. `models_dir` replaces its cache folder.
    pub fn from_env(models_dir: Option<PathBuf>) -> Result<Self, Error> {
        Self::resolve(models_dir, |name| std::env::var(name).ok(), std::env::home_dir())
    }

    pub(super) fn resolve(
        models_dir: Option<PathBuf>,
        env: impl Fn(&str) -> Option<String>,
        home: Option<PathBuf>,
    ) -> Result<Self, Error> {
        let text = |name| env(name).filter(|value| !value.trim().is_empty());
        // A service's environment has not been through a shell.
        let path = |name| {
            text(name).map(|value| match (value.strip_prefix("~/"), &home) {
                (Some(rest), Some(home)) => home.join(rest),
                _ => PathBuf::from(value),
            })
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(home.as_ref()?.join(".cache")));
        let hf_home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let within = |name| Some(hf_home.as_ref()?.join(name));
        let cache = models_dir
            .or_else(|| path("HF_HUB_CACHE"))
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| within("hub"))
            .ok_or(Error::NoHome)?;

        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str());
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|value| value.parse::<u32>().ok());
        let defaults =
            Self::new(cache, text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()));
        Ok(Self {
            token: text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")),
            token_file: path("HF_TOKEN_PATH").or_else(|| within("token")),
            offline: text("HF_HUB_OFFLINE").is_some_and(is_on),
            stall: seconds.map_or(defaults.stall, |seconds| Duration::from_secs(seconds.max(1).into())),
            ..defaults
        })
    }
}
