//! The `[server]` table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use drover_api::{Keys, Policy, Tls, Web};
use drover_chat::{Error, units};
use serde::Deserialize;

use super::file;
use crate::log;

const MAX_CONNECTIONS: usize = 1 << 20;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    pub http: String,
    pub grpc: String,
    api_keys: Vec<String>,
    pub api_keys_file: Option<PathBuf>,
    admin_keys: Vec<String>,
    pub admin_keys_file: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    allowed_hosts: Vec<String>,
    allowed_origins: Vec<String>,
    keyless_metrics: bool,
    max_connections: usize,
    #[serde(deserialize_with = "units::size")]
    max_request_memory: u64,
    #[serde(deserialize_with = "units::duration")]
    pub drain_timeout: Duration,
    pub log_format: log::Format,
    log_prompts: bool,
    pub state_dir: PathBuf,
    pub models_dir: Option<PathBuf>,
}

impl ServerConfig {
    /// Checks what needs no other file. An error's field is the key at fault.
    pub(super) fn validate(&self) -> Result<(), Error> {
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            let key = if self.tls_cert.is_some() { "tls_cert" } else { "tls_key" };
            return Err(
                Error::invalid(key, "TLS needs both `tls_cert` and `tls_key`").hint("set both, or neither")
            );
        }
        if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            let message = format!("`max_connections` must be from 1 to {MAX_CONNECTIONS}");
            return Err(Error::invalid("max_connections", message));
        }
        Web::new(&self.allowed_hosts, &self.allowed_origins).map(drop)
    }

    /// Reads the files of keys and certificates.
    pub fn policy(&self) -> Result<Policy> {
        let key = self.tls_key.as_deref().map(|path| read("tls_key", path)).transpose()?;
        Ok(Policy {
            keys: Keys::new(self.api_keys()?, self.admin_keys()?),
            web: Web::new(&self.allowed_hosts, &self.allowed_origins)?,
            tls: self.certificates()?.zip(key).map(|(chain, key)| Tls::new(&chain, &key)).transpose()?,
            keyless_metrics: self.keyless_metrics,
            log_prompts: self.log_prompts,
            max_connections: self.max_connections,
            max_request_memory: self.max_request_memory,
        })
    }

    pub fn certificates(&self) -> Result<Option<String>> {
        self.tls_cert.as_deref().map(|path| read("tls_cert", path)).transpose()
    }

    /// Gives the keys that differ from those of the `running` service, but that only a restart can change.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<&'static str> {
        let state_dir = std::mem::replace(&mut self.state_dir, running.state_dir.clone());
        let differences = [
            ("http", self.http != running.http),
            ("grpc", self.grpc != running.grpc),
            ("state_dir", state_dir != running.state_dir),
            ("models_dir", self.models_dir != running.models_dir),
            ("log_format", self.log_format != running.log_format),
        ];
        differences.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }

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
            tls_cert: None,
            tls_key: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            keyless_metrics: false,
            max_connections: 1024,
            max_request_memory: 2 << 30,
            drain_timeout: Duration::from_secs(30),
            log_format: log::Format::Text,
            log_prompts: false,
            state_dir: "~/.local/state/drover".into(),
            models_dir: None,
        }
    }
}

fn read(setting: &str, path: &Path) -> Result<String> {
    file::read(path).map_err(|error| {
        anyhow!("cannot read {}: {error}\nhint: correct `{setting}` under [server]", path.display())
    })
}

/// A file holds one key a line, and `#` starts a comment line.
fn keys(setting: &str, listed: &[String], path: Option<&Path>) -> Result<Vec<String>> {
    let mut keys: Vec<String> = listed.iter().map(|key| key.trim().to_owned()).collect();
    if let Some(path) = path {
        let text = read(&format!("{setting}_file"), path)?;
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
