//! What a unit or a plist must say, as checked text with absolute paths.

use std::env;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result};

use super::account::Account;
use crate::config::{Config, ENVIRONMENT_FILE, SYSTEM_FILE, read_text};
use crate::orchestrator::own_file;

/// A service has no shell profile, and would not find MCP servers or CUDA's libraries without these.
const PROGRAM_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
/// A user's service shares the models that the user's commands have downloaded.
const MODEL_PATHS: [&str; 4] = ["HF_HOME", "HF_HUB_CACHE", "OLLAMA_MODELS", "XDG_CACHE_HOME"];

pub struct Plan {
    pub is_user: bool,
    pub account: Account,
    pub program: String,
    /// `None` is the account's own, which need not exist.
    pub config: Option<String>,
    pub environment: Vec<(&'static str, String)>,
    pub environment_file: String,
}

impl Plan {
    pub fn new(is_user: bool, run_as: Option<&str>, config: Option<&Path>) -> Result<Self> {
        let account = match run_as {
            _ if is_user => Account::current()?,
            Some(name) => Account::named(name)?,
            None => Account::own()?,
        };
        let config = match config {
            Some(path) => Some(text(Config::path(Some(path))?)?),
            None => account.is_own.then(|| SYSTEM_FILE.into()),
        };
        let mut environment = vec![("HOME", text(&account.home)?)];
        for name in PROGRAM_PATHS {
            let list = env::var_os(name).unwrap_or_default();
            // A relative entry would mean another folder there.
            let list = env::join_paths(env::split_paths(&list).filter(|folder| folder.is_absolute()))?;
            environment.push((name, text(list)?));
        }
        for name in MODEL_PATHS.into_iter().filter(|_| is_user) {
            environment.push((name, text(env::var_os(name).unwrap_or_default())?));
        }
        environment.retain(|(_, value)| !value.is_empty());
        let usual_config = if is_user { Config::path(None)? } else { SYSTEM_FILE.into() };
        let environment_file = text(usual_config.with_file_name(ENVIRONMENT_FILE))?;
        Ok(Self { is_user, account, program: text(own_file()?)?, config, environment, environment_file })
    }

    pub fn config_arguments(&self) -> impl Iterator<Item = &str> {
        self.config.iter().flat_map(|path| ["--config", path])
    }

    pub fn command(&self) -> impl Iterator<Item = &str> {
        [&*self.program, "serve"].into_iter().chain(self.config_arguments())
    }

    /// Those of the environment file's settings that move the models.
    pub fn saved_environment(&self) -> Vec<(String, String)> {
        let saved = read_text(Path::new(&self.environment_file)).unwrap_or_default();
        let settings = saved.lines().filter_map(|line| line.trim().split_once('='));
        let moves_models = settings.filter(|(name, _)| MODEL_PATHS.contains(name));
        moves_models.map(|(name, value)| (name.into(), value.trim_matches(['\'', '"']).into())).collect()
    }
}

/// Neither format can spell the rest.
fn text(path: impl AsRef<OsStr>) -> Result<String> {
    let path = path.as_ref();
    path.to_str().filter(|text| !text.contains(char::is_control)).map(str::to_owned).with_context(|| {
        format!(
            "{path:?} has a control character or is not Unicode, so a service cannot use it\nhint: rename it"
        )
    })
}
