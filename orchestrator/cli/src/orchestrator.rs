//! Wiring: the config becomes a fleet, a toolbox, providers and the loop over them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drover_agent::{Agent, AgentConfig};
use drover_api::{Policy, Service, Setup};
use drover_fleet::{Fleet, FleetConfig, FleetSettings};
use drover_providers::{ProviderConfig, Providers};
use drover_tools::{Files, Toolbox, ToolboxConfig};

use crate::config::Config;

pub struct Orchestrator {
    pub service: Service,
    parts: Parts,
}

/// What has state of its own, with the config that it was made from. A reload keeps it unless that has changed.
struct Parts {
    toolbox: (ToolboxConfig, Arc<Toolbox>),
    providers: (BTreeMap<String, ProviderConfig>, Arc<Providers>),
}

impl Orchestrator {
    /// Only the holder of the state folder may have a `journal`.
    pub fn start(config: Config, policy: Policy, journal: Option<PathBuf>) -> Result<Self> {
        crate::state::check(&config.server.state_dir)?;
        if let Some(file) = config.server.models_dir.as_ref().filter(|path| path.is_file()) {
            bail!("{} is a file\nhint: set `models_dir` under [server] to a folder", file.display());
        }
        let fleet = Fleet::new(config.server.models_dir.clone(), workers_dir()?)?;
        let (setup, parts) = wire(config, policy, &fleet, None)?;
        Ok(Self { service: Service::new(setup, journal), parts })
    }

    /// After an error, nothing has changed.
    pub fn reconfigure(&mut self, config: Config, policy: Policy) -> Result<()> {
        let (setup, parts) = wire(config, policy, &self.service.fleet(), Some(self))?;
        self.service.reconfigure(setup);
        self.parts = parts;
        Ok(())
    }

    /// Returns once no worker or tool server is left.
    pub async fn stop(&self) {
        let fleet = self.service.fleet();
        tokio::join!(fleet.shutdown(), self.parts.toolbox.1.shutdown());
    }
}

fn wire(config: Config, policy: Policy, fleet: &Fleet, old: Option<&Orchestrator>) -> Result<(Setup, Parts)> {
    let Config { default_model, server, fleet: settings, models, mut tools, skills, mcp, providers } = config;
    let fleet = fleet.successor(FleetConfig {
        models,
        default_model,
        providers: providers.keys().cloned().collect(),
    })?;
    let approve = std::mem::take(&mut tools.approve);
    let settings =
        FleetSettings { prompt_cache_folder: server.state_dir.join(crate::state::PROMPT_CACHE), ..settings };
    let storage = drover_runs::Settings {
        retention: server.run_retention,
        max_storage: server.max_run_storage,
        files: Files::new(&server.state_dir, &tools),
    };
    let tools = ToolboxConfig { tools, skills, mcp, state_dir: server.state_dir };
    let parts = Parts {
        providers: keep_or_make(old.map(|old| &old.parts.providers), providers, Providers::new)?,
        toolbox: keep_or_make(old.map(|old| &old.parts.toolbox), tools, Toolbox::new)?,
    };
    let agent = AgentConfig {
        // A provider wins over a hub owner of the same name.
        models: vec![Arc::clone(&parts.providers.1) as _, Arc::new(fleet.clone())],
        default_model: fleet.default_model().map(str::to_owned),
        tools: Arc::clone(&parts.toolbox.1) as _,
        approve,
    };
    let agent = match old {
        Some(old) => old.service.agent().successor(agent)?,
        None => Agent::new(agent)?,
    };
    fleet.apply(settings);
    Ok((Setup { agent, fleet, policy: Arc::new(policy), storage }, parts))
}

fn keep_or_make<C: Clone + PartialEq, T>(
    old: Option<&(C, Arc<T>)>,
    config: C,
    make: fn(C) -> Result<T, drover_chat::Error>,
) -> Result<(C, Arc<T>)> {
    match old {
        Some((same, part)) if *same == config => Ok((config, Arc::clone(part))),
        _ => Ok((config.clone(), Arc::new(make(config)?))),
    }
}

/// Through any link, since the workers are beside the real file.
pub fn own_file() -> Result<PathBuf> {
    std::env::current_exe().and_then(std::fs::canonicalize).context("cannot find drover's own file")
}

pub fn workers_dir() -> Result<PathBuf> {
    Ok(own_file()?.with_file_name(""))
}
