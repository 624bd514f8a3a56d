//! The config file, read once into checked values with absolute paths.

mod explain;
mod file;
mod paths;
mod server;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use drover_fleet::{FleetSettings, ModelConfig, Source};
use drover_providers::ProviderConfig;
use drover_tools::{McpConfig, SkillsConfig, ToolsConfig};
use serde::Deserialize;

pub use file::read as read_text;
pub use paths::Paths;
pub use server::{ServerConfig, host_and_port};

const DEFAULT_FILE: &str = "~/.config/drover/config.toml";
pub const SYSTEM_FILE: &str = "/etc/drover/config.toml";
/// A service's keys and tokens, beside its config.
pub const ENVIRONMENT_FILE: &str = "environment";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub default_model: Option<String>,
    pub server: ServerConfig,
    pub fleet: FleetSettings,
    pub models: BTreeMap<String, ModelConfig>,
    pub tools: ToolsConfig,
    pub skills: SkillsConfig,
    pub mcp: BTreeMap<String, McpConfig>,
    pub providers: BTreeMap<String, ProviderConfig>,
}

impl Config {
    /// The default file may be missing. One that was named may not.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let path = Self::path(named)?;
        let text = match file::read(&path) {
            Err(error) if named.is_none() && error.kind() == std::io::ErrorKind::NotFound => String::new(),
            result => result.map_err(|error| {
                anyhow!(
                    "cannot read the config {}: {error}\nhint: check --config and DROVER_CONFIG",
                    path.display()
                )
            })?,
        };
        Self::parse(&text, &path)
    }

    /// The models' files and folders on this machine.
    pub fn local_sources(&self) -> BTreeSet<PathBuf> {
        let path = |model: &ModelConfig| match &model.source {
            Source::Path(path) => Some(path.clone()),
            Source::Hub(_) => None,
        };
        self.models.values().filter_map(path).collect()
    }

    pub fn path(named: Option<&Path>) -> Result<PathBuf> {
        Paths::here()?.resolve(named.unwrap_or(Path::new(DEFAULT_FILE)))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let mut config: Self = file::parse(text, path)?;
        config.check(text, path)?;
        config.resolve(&Paths::beside(path)).with_context(|| path.display().to_string())?;
        let key_files = config.providers.values().map(|provider| &provider.api_key_file);
        let server = &config.server;
        let key_files = key_files.chain([&server.api_keys_file, &server.admin_keys_file, &server.tls_key]);
        // A unit reads its environment from the usual place, wherever the config is.
        let usual = [SYSTEM_FILE.into()].into_iter().chain(Self::path(None));
        let usual = usual.map(|config| config.with_file_name(ENVIRONMENT_FILE)).filter(|file| file.exists());
        let own = usual.chain([path.to_owned(), path.with_file_name(ENVIRONMENT_FILE)]);
        config.tools.secret_files = key_files.flatten().cloned().chain(own).collect();
        Ok(config)
    }

    fn check(&self, text: &str, path: &Path) -> Result<()> {
        if let Err(error) = self.server.validate() {
            let key = error.field.as_deref().unwrap_or_default();
            bail!("{}: {error}", file::locate(text, path, &["server", key]));
        }
        if let Err(error) = drover_agent::check_approval_rules(&self.tools.approve) {
            bail!("{}: {error}", file::locate(text, path, &["tools", "approve"]));
        }
        let mut owners = BTreeMap::new();
        for (name, model) in &self.models {
            let at = |keys: &[&str]| file::locate(text, path, &[&["models", name], keys].concat());
            if name.trim().is_empty() || name.contains(char::is_control) {
                bail!("{}: {name:?} cannot be a model's name", at(&[]));
            }
            if let Err((key, problem)) = model.validate() {
                bail!("{}: `{key}` of model '{name}' {problem}", at(&[key]));
            }
            if let Err(error) = model.defaults.validate() {
                let key = error.field.as_deref().unwrap_or_default();
                bail!("{}: in the defaults of model '{name}', {error}", at(&["defaults", key]));
            }
            for alias in &model.aliases {
                if let Some(other) = owners.insert(alias, name).filter(|other| *other != name) {
                    bail!(
                        "{}: '{alias}' is an alias of both '{other}' and '{name}'\nhint: keep one",
                        at(&["aliases"])
                    );
                }
            }
        }
        Ok(())
    }

    fn resolve(&mut self, paths: &Paths) -> Result<()> {
        let sources: BTreeMap<String, Source> =
            self.models.iter().map(|(name, model)| (name.clone(), model.source.clone())).collect();
        for model in self.models.values_mut() {
            // A draft may be another of the config's models.
            model.draft =
                model.draft.take().map(|draft| sources.get(&draft.to_string()).cloned().unwrap_or(draft));
            for source in std::iter::once(&mut model.source).chain(&mut model.draft) {
                // `models/small` reads like a name on the hub, but a folder beside the config wins.
                *source = match &*source {
                    Source::Path(path) => Source::Path(paths.resolve(path)?),
                    Source::Hub(name) => {
                        paths.existing(&name.to_string()).map_or_else(|| source.clone(), Source::Path)
                    }
                };
            }
        }
        if let Some(name) = self.default_model.as_mut().filter(|name| !self.models.contains_key(*name)) {
            *name = paths.model(name)?;
        }
        let Self { server, models, tools, skills, mcp, providers, .. } = self;
        let models = models
            .values_mut()
            .flat_map(|m| [&mut m.worker, &mut m.adapter, &mut m.projector, &mut m.chat_template]);
        let optional = models
            .chain(providers.values_mut().map(|provider| &mut provider.api_key_file))
            .chain([&mut server.models_dir, &mut server.api_keys_file, &mut server.admin_keys_file])
            .chain([&mut server.tls_cert, &mut server.tls_key]);
        let mut files: Vec<&mut PathBuf> = optional.flatten().collect();
        files.extend(tools.read.iter_mut().chain(&mut tools.write).chain(&mut skills.paths));
        files.push(&mut server.state_dir);
        let mut programs = vec![&mut tools.python];
        for server in mcp.values_mut() {
            files.extend(&mut server.cwd);
            programs.extend(&mut server.command);
        }
        // A bare name is looked up on PATH.
        files.extend(programs.into_iter().filter(|program| program.to_string_lossy().contains('/')));
        for path in files {
            ensure!(
                !path.to_string_lossy().starts_with('$'),
                "the path {path:?} starts with a variable, and the config has none\nhint: write it out, or use ~"
            );
            *path = paths.resolve(path)?;
        }
        Ok(())
    }
}
