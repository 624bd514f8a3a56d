//! The `[tools]`, `[skills]` and `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_chat::units;
use serde::Deserialize;
use serde::de::{self, Deserializer};

/// The folder that agents share by convention. Nobody asked for it, so its absence is not a fault.
pub(crate) const USUAL_SKILLS: &str = ".agents/skills";

const BYTES: RangeInclusive<usize> = 1 << 10..=2 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolboxConfig {
    pub tools: ToolsConfig,
    pub skills: SkillsConfig,
    pub mcp: BTreeMap<String, McpConfig>,
    pub state_dir: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolsConfig {
    /// Names or globs. `None` allows every tool that is available.
    pub allow: Option<Vec<String>>,
    /// Names or globs that wait for the client's approval.
    pub approve: Vec<String>,
    /// More folders that code may read.
    pub read: Vec<PathBuf>,
    /// Folders under which a request may put its `workdir`.
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// An interpreter, or a virtual environment.
    pub python: PathBuf,
    /// Runs code with no sandbox, and with all the rights of the service's account.
    pub unconfined: bool,
    #[serde(deserialize_with = "bytes")]
    pub max_result_bytes: usize,
    /// How long a session's folder outlasts its last request.
    #[serde(deserialize_with = "units::timeout")]
    pub session_idle: Duration,
    /// The most that a scratch or session folder may hold.
    #[serde(deserialize_with = "units::size")]
    pub max_folder_size: u64,
    /// Drover's own config and key files, which stay unreadable inside a folder that code may read.
    #[serde(skip)]
    pub secret_files: Vec<PathBuf>,
}

impl ToolsConfig {
    /// What no tool may read: the config, the key files and the state folder.
    pub(crate) fn private_paths(&self, state_dir: &Path) -> Vec<PathBuf> {
        self.secret_files.iter().cloned().chain([state_dir.to_owned()]).collect()
    }
}

impl Default for ToolsConfig {
    fn default() -> Self {
        Self {
            allow: None,
            approve: Vec::new(),
            read: Vec::new(),
            write: Vec::new(),
            network: false,
            python: "python3".into(),
            unconfined: false,
            max_result_bytes: 64 << 10,
            session_idle: Duration::from_secs(3600),
            max_folder_size: 16 << 30,
            secret_files: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SkillsConfig {
    /// Later paths win.
    pub paths: Vec<PathBuf>,
    /// The most that the catalog adds to the system prompt.
    #[serde(deserialize_with = "bytes")]
    pub max_catalog_bytes: usize,
}

impl Default for SkillsConfig {
    fn default() -> Self {
        let usual = std::env::home_dir().map(|home| home.join(USUAL_SKILLS));
        Self { paths: usual.into_iter().collect(), max_catalog_bytes: 16 << 10 }
    }
}

/// One server: a `command` to start, or a `url` to reach.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpConfig {
    pub command: Option<PathBuf>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Variables to copy from the service's own environment.
    pub pass_env: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The time to start and list its tools.
    #[serde(deserialize_with = "units::timeout")]
    pub startup_timeout: Duration,
    /// A limit on each call, besides the request's `tool_call_timeout`.
    #[serde(deserialize_with = "units::timeout")]
    pub call_timeout: Option<Duration>,
}

impl Default for McpConfig {
    fn default() -> Self {
        Self {
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            cwd: None,
            url: None,
            headers: BTreeMap::new(),
            startup_timeout: Duration::from_secs(60),
            call_timeout: None,
        }
    }
}

/// Any field but `command` may hold a key.
impl fmt::Debug for McpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpConfig").field("command", &self.command).finish_non_exhaustive()
    }
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let bytes = usize::deserialize(deserializer)?;
    let expected = || format!("expected {} to {} bytes, not {bytes}", BYTES.start(), BYTES.end());
    BYTES.contains(&bytes).then_some(bytes).ok_or_else(|| de::Error::custom(expected()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_size_out_of_range_names_the_range() {
        let error = from_value::<ToolsConfig>(json!({"max_result_bytes": 0})).unwrap_err();
        assert_eq!(error.to_string(), "expected 1024 to 2097152 bytes, not 0");
    }
}
