//! A `[providers.NAME]` table of the config file.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use drover_chat::{Error, Options, ToolFormat, units};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    pub kind: ProviderKind,
    /// Up to and including `/v1`. Defaults to the vendor's own service.
    pub base_url: Option<String>,
    /// The environment variable that holds the key.
    pub api_key_env: Option<String>,
    /// Read at each request, so that a key can be rotated.
    pub api_key_file: Option<PathBuf>,
    /// Kind `openai`: also parse calls and reasoning out of the text.
    pub tool_format: Option<ToolFormat>,
    /// Shown in listings. Requests may name other models too.
    #[serde(default)]
    pub models: Vec<String>,
    /// Fills the fields that a request leaves unset.
    #[serde(default)]
    pub defaults: Options,
    /// Kind `anthropic`: other versions of the hosted tools, by name.
    #[serde(default)]
    pub hosted_tools: BTreeMap<String, HostedToolConfig>,
    /// The longest silence.
    #[serde(default, deserialize_with = "units::timeout")]
    pub idle_timeout: Option<Duration>,
    /// The longest that one request to the provider may take.
    #[serde(default, deserialize_with = "units::timeout")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Anthropic,
    OpenAi,
    Responses,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostedToolConfig {
    /// The tool's `type`, such as `web_search_20250305`.
    #[serde(rename = "type")]
    pub version: String,
    /// The `anthropic-beta` flag that this version needs, if any.
    pub beta: Option<String>,
}

impl ProviderConfig {
    pub(crate) fn validate(&self, name: &str) -> Result<(), Error> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            return Err(Error::invalid("providers", format!("{name:?} cannot be a provider's name"))
                .hint("use letters, digits, `_`, `-` and `.`"));
        }
        match self.kind {
            ProviderKind::Anthropic | ProviderKind::Responses if self.tool_format.is_some() => {
                Err(bad_setting(name, "tool_format", "applies only to kind `openai`").hint("remove it"))
            }
            ProviderKind::OpenAi | ProviderKind::Responses if !self.hosted_tools.is_empty() => {
                Err(bad_setting(name, "hosted_tools", "applies only to kind `anthropic`").hint("remove it"))
            }
            _ => self.defaults.validate().map_err(|error| {
                let problem = format!("is wrong: {}", error.message);
                Error { hint: error.hint, ..bad_setting(name, "defaults", &problem) }
            }),
        }
    }
}

pub(crate) fn bad_setting(provider: &str, key: &str, problem: &str) -> Error {
    Error::invalid(format!("providers.{provider}.{key}"), format!("`[providers.{provider}] {key}` {problem}"))
}
