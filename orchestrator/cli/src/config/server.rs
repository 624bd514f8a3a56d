//! The `[server]` table.

use std::io::ErrorKind;
use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use drover_api::{ImageHosts, Keys, Policy, Tls, Web};
use drover_chat::{Error, units};
use serde::Deserialize;

use super::file;
use crate::{log, state};

const MAX_CONNECTIONS: usize = 1 << 20;
const MIN_SIZE: u64 = 1 << 20;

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
    image_hosts: Vec<String>,
    console: bool,
    keyless_metrics: bool,
    max_connections: usize,
    #[serde(deserialize_with = "units::size")]
    max_request_memory: u64,
    max_requests_per_key: Option<u32>,
    max_tokens_per_minute_per_key: Option<u64>,
    #[serde(deserialize_with = "units::duration")]
    pub drain_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    pub run_retention: Duration,
    #[serde(deserialize_with = "units::size")]
    pub max_run_storage: u64,
    pub log_format: log::Format,
    log_prompts: bool,
    pub state_dir: PathBuf,
    pub models_dir: Option<PathBuf>,
}

impl ServerConfig {
    /// Checks what needs no other file. An error's field is the key at fault.
    pub(super) fn validate(&self) -> Result<(), Error> {
        for (key, address) in [("http", &self.http), ("grpc", &self.grpc)] {
            if !address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
            {
                return Err(Error::invalid(key, format!("`{key}` is {address:?}, which is not an address"))
                    .hint("write it as HOST:PORT, such as 127.0.0.1:7430"));
            }
        }
        for (key, size) in
            [("max_request_memory", self.max_request_memory), ("max_run_storage", self.max_run_storage)]
        {
            if size < MIN_SIZE {
                return Err(Error::invalid(key, format!("`{key}` must be at least 1 MiB"))
                    .hint("a bare number is bytes; write it like \"2GiB\""));
            }
        }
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
        for (key, limit) in [
            ("max_requests_per_key", self.max_requests_per_key.map(u64::from)),
            ("max_tokens_per_minute_per_key", self.max_tokens_per_minute_per_key),
        ] {
            if limit == Some(0) {
                return Err(Error::invalid(key, format!("`{key}` must be at least 1"))
                    .hint("leave it out for no limit"));
            }
        }
        ImageHosts::new(&self.image_hosts)?;
        Web::new(&self.allowed_hosts, &self.allowed_origins).map(drop)
    }

    /// Reads the files of keys and certificates.
    pub fn policy(&self) -> Result<Policy> {
        let key = self.tls_key.as_deref().map(|path| read("tls_key", path)).transpose()?;
        Ok(Policy {
            keys: Keys::new(self.api_keys()?, self.admin_keys()?),
            web: Web::new(&self.allowed_hosts, &self.allowed_origins)?,
            image_hosts: ImageHosts::new(&self.image_hosts)?,
            tls: self.certificates()?.zip(key).map(|(chain, key)| Tls::new(&chain, &key)).transpose()?,
            console: self.console,
            keyless_metrics: self.keyless_metrics,
            log_prompts: self.log_prompts,
            max_connections: self.max_connections,
            max_request_memory: self.max_request_memory,
            max_requests_per_key: self.max_requests_per_key,
            max_tokens_per_minute_per_key: self.max_tokens_per_minute_per_key,
        })
    }

    /// What `serve` would refuse, found without taking its ports or its state folder.
    pub fn preflight(&self) -> Result<Policy> {
        let policy = self.policy()?;
        for (key, address) in [("http", &self.http), ("grpc", &self.grpc)] {
            let mut found = host_and_port(address).to_socket_addrs().map_err(|error| {
                anyhow!("cannot listen on {address}: {error}\nhint: correct `{key}` under [server]")
            })?;
            found.try_for_each(|address| policy.check_exposure(address))?;
        }
        state::inspect(&self.state_dir)?;
        Ok(policy)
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
            image_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            console: true,
            keyless_metrics: false,
            max_connections: 1024,
            max_request_memory: 2 << 30,
            max_requests_per_key: None,
            max_tokens_per_minute_per_key: None,
            drain_timeout: Duration::from_secs(30),
            run_retention: Duration::from_secs(7 * 24 * 3600),
            max_run_storage: 10 << 30,
            log_format: log::Format::Text,
            log_prompts: false,
            state_dir: "~/.local/state/drover".into(),
            models_dir: None,
        }
    }
}

/// People paste an address to listen on as a URL.
pub fn host_and_port(address: &str) -> &str {
    address.trim_start_matches("http://")
}

fn read(setting: &str, path: &Path) -> Result<String> {
    file::read(path).map_err(|error| {
        let hint = match error.kind() == ErrorKind::InvalidData && setting.starts_with("tls") {
            true => {
                "convert it to PEM, as with `openssl x509 -inform der` or `openssl pkey -inform der`".into()
            }
            false => format!("correct `{setting}` under [server]"),
        };
        anyhow!("cannot read {}: {error}\nhint: {hint}", path.display())
    })
}

/// A file holds one key a line, and `#` starts a comment line.
fn keys(setting: &str, listed: &[String], path: Option<&Path>) -> Result<Vec<String>> {
    let listed_key =
        |key: &String| checked(key).with_context(|| format!("one of the `{setting}` is unusable"));
    let mut keys = listed.iter().map(listed_key).collect::<Result<Vec<_>>>()?;
    let Some(path) = path else { return Ok(keys) };
    let text = read(&format!("{setting}_file"), path)?;
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if !line.is_empty() && !line.starts_with('#') {
            keys.push(checked(line).with_context(|| format!("{}, line {number}", path.display()))?);
        }
    }
    // An emptied file must not open the service to everyone.
    ensure!(keys.len() > listed.len(), "{} holds no keys\nhint: write one key on each line", path.display());
    Ok(keys)
}

fn checked(key: &str) -> Result<String> {
    let key = key.trim();
    ensure!(
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "the key is empty or cannot be sent in a header\n\
         hint: use ASCII without spaces, and give a comment a line of its own"
    );
    // Taken as it stands, it would be a key that anyone could guess.
    let name = key.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    ensure!(
        !name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')),
        "the key looks like a variable, and the config has none\nhint: write the key itself, or use a key file"
    );
    Ok(key.to_owned())
}
