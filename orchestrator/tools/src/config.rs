//! The `[tools]`, `[skills]` and `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

/// The folder that agents share by convention. Nobody asked for it, so its absence is not a fault.
pub(crate) const USUAL_SKILLS: &str = ".agents/skills";

const BYTES: RangeInclusive<usize> = 1 << 10..=2 << 20;
const TIME: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, Default)]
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
    #[serde(deserialize_with = "duration")]
    pub session_idle: Duration,
    /// Drover's own config and key files, which stay unreadable inside a folder that code may read.
    #[serde(skip)]
    pub secret_files: Vec<PathBuf>,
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
    #[serde(deserialize_with = "duration")]
    pub startup_timeout: Duration,
    /// A limit on each call, besides the request's `tool_call_timeout`.
    #[serde(deserialize_with = "some_duration")]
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

fn some_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    struct Time;
    impl Visitor<'_> for Time {
        type Value = Duration;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a time above zero and up to a year, in seconds or as text such as \"90s\" or \"2h\"")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
            let seconds = || Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
            let time = humantime::parse_duration(text).ok().or_else(seconds);
            time.filter(|time| TIME.contains(time))
                .ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
        }

        fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Duration, E> {
            self.visit_str(&seconds.to_string())
        }

        fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Duration, E> {
            self.visit_str(&seconds.to_string())
        }

        fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Duration, E> {
            self.visit_str(&seconds.to_string())
        }
    }
    deserializer.deserialize_any(Time)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn times_are_seconds_or_text() {
        for (time, seconds) in [(json!(90), 90.0), (json!(0.5), 0.5), (json!("2m"), 120.0), (json!("7"), 7.0)]
        {
            let config: ToolsConfig = from_value(json!({"session_idle": time})).unwrap();
            assert_eq!(config.session_idle, Duration::from_secs_f64(seconds));
        }
        for time in [json!(0), json!(-1), json!("soon"), json!(1e30), json!(true)] {
            let error = from_value::<ToolsConfig>(json!({"session_idle": time})).unwrap_err();
            assert!(error.to_string().contains("such as \"90s\""), "{error}");
        }
    }

    #[test]
    fn a_size_out_of_range_names_the_range() {
        let error = from_value::<ToolsConfig>(json!({"max_result_bytes": 0})).unwrap_err();
        assert_eq!(error.to_string(), "expected 1024 to 2097152 bytes, not 0");
    }
}
