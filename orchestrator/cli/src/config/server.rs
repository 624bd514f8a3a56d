//! The `[server]` table.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::file;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub http: String,
    pub grpc: String,
    api_keys: Vec<String>,
    pub api_keys_file: Option<PathBuf>,
    admin_keys: Vec<String>,
    pub admin_keys_file: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub models_dir: Option<PathBuf>,
}

impl ServerConfig {
    pub fn api_keys(&self) -> Result<Vec<String>> {
        keys("api_keys", &self.api_keys, self.api_keys_file.as_deref())
    }

    pub fn admin_keys(&self) -> Result<Vec<String>> {
        keys("admin_keys", &self.admin_keys, self.admin_keys_file.as_deref())
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            http: "127.0.0.1:7430".into(),
            grpc: "127.0.0.1:7431".into(),
            api_keys: Vec::new(),
            api_keys_file: None,
            admin_keys: Vec::new(),
            admin_keys_file: None,
            state_dir: "~/.local/state/drover".into(),
            models_dir: None,
        }
    }
}

/// A file holds one key a line, and `#` starts a comment line.
fn keys(setting: &str, listed: &[String], path: Option<&Path>) -> Result<Vec<String>> {
    let mut keys: Vec<String> = listed.iter().map(|key| key.trim().to_owned()).collect();
    if let Some(path) = path {
        let text = file::read(path).map_err(|error| {
            anyhow!("cannot read {}: {error}\nhint: correct `{setting}_file` under [server]", path.display())
        })?;
        keys.extend(
            text.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(Into::into),
        );
        // An emptied file must not open the service to everyone.
        ensure!(
            keys.len() > listed.len(),
            "{} holds no keys\nhint: write one key on each line",
            path.display()
        );
    }
    ensure!(
        keys.iter().all(|key| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic())),
        "one of the `{setting}` is empty or cannot be sent in a header\nhint: use ASCII without spaces"
    );
    Ok(keys)
}
