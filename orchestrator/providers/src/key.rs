//! A provider's API key: where it is kept, and keeping it out of messages.

use std::path::{Path, PathBuf};

use drover_chat::{Error, ErrorKind};
use reqwest::header::HeaderValue;
use tokio::io::AsyncReadExt;

use crate::config::{ProviderConfig, ProviderKind, bad_setting};

const MAX_KEY_BYTES: usize = 16 << 10;

pub(crate) enum KeySource {
    None,
    Env(String),
    File(PathBuf),
}

/// Empty for a server without keys. It has no `Debug`, so that it cannot reach a log by accident.
#[derive(Clone, Default)]
pub(crate) struct Key(String);

impl KeySource {
    pub(crate) fn new(provider: &str, config: &ProviderConfig) -> Result<Self, Error> {
        match (&config.api_key_env, &config.api_key_file) {
            (Some(_), Some(_)) => {
                Err(bad_setting(provider, "api_key_file", "is set, and so is `api_key_env`").hint("keep one"))
            }
            // The value is not echoed, because it may be the key itself.
            (Some(name), _)
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') =>
            {
                Err(bad_setting(provider, "api_key_env", "is not the name of an environment variable")
                    .hint("put the key in a variable, and give that variable's name here"))
            }
            (Some(name), _) => Ok(Self::Env(name.clone())),
            (_, Some(path)) => Ok(Self::File(path.clone())),
            _ => Ok(Self::None),
        }
    }

    pub(crate) async fn read(&self, provider: &str) -> Result<Key, Error> {
        let text = match self {
            Self::None => return Ok(Key::default()),
            Self::Env(name) => std::env::var(name).map_err(|_| "is not set".to_owned()),
            Self::File(path) => read_file(path).await.map_err(|error| format!("cannot be read: {error}")),
        };
        let problem = match text.as_deref().map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Ok("") => "is empty",
            Ok(key) if key.len() < MAX_KEY_BYTES && key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Ok(Key(key.into()));
            }
            Ok(_) => "holds something other than one key",
            Err(problem) => problem,
        };
        let message = format!("provider `{provider}` has no API key: {} {problem}", self.describe(provider));
        Err(Error::new(ErrorKind::Upstream, message).hint(match self {
            Self::Env(_) => {
                "set it in the service's environment and restart the service, or use `api_key_file`"
            }
            _ => "put the key, and nothing else, in that file",
        }))
    }

    /// The remedy when the provider does not accept the key.
    pub(crate) fn remedy(&self, provider: &str) -> String {
        match self {
            Self::None => format!("set `api_key_env` or `api_key_file` under `[providers.{provider}]`"),
            _ => format!("check the key in {}", self.describe(provider)),
        }
    }

    fn describe(&self, provider: &str) -> String {
        match self {
            Self::None => String::new(),
            Self::Env(name) => format!("the variable {name} (`[providers.{provider}] api_key_env`)"),
            Self::File(path) => {
                format!("the file {} (`[providers.{provider}] api_key_file`)", path.display())
            }
        }
    }
}

async fn read_file(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    tokio::fs::File::open(path).await?.take(MAX_KEY_BYTES as u64).read_to_string(&mut text).await?;
    Ok(text)
}

impl Key {
    pub(crate) fn header(&self, kind: ProviderKind) -> Option<(&'static str, HeaderValue)> {
        let (name, value) = match kind {
            _ if self.0.is_empty() => return None,
            ProviderKind::Anthropic => ("x-api-key", self.0.clone()),
            ProviderKind::OpenAi | ProviderKind::Responses => ("authorization", format!("Bearer {}", self.0)),
        };
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((name, value))
    }

    /// Some servers quote the key in their complaints. A stand-in such as `x` would only garble them.
    pub(crate) fn scrub(&self, text: &str) -> String {
        if self.0.len() < 4 { text.into() } else { text.replace(&self.0, "[key]") }
    }
}
