//! Wiring: the config becomes a fleet, a toolbox, providers and the loop over them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use drover_agent::{Agent, AgentConfig};
use drover_api::{Keys, Service};
use drover_fleet::{Fleet, FleetConfig};
use drover_providers::Providers;
use drover_tools::{Toolbox, ToolboxConfig};

use crate::config::Config;

pub struct Orchestrator {
    pub service: Service,
    toolbox: Arc<Toolbox>,
}

impl Orchestrator {
    pub fn start(config: Config, keys: Keys) -> Result<Self> {
        let Config { default_model, server, fleet, models, tools, skills, mcp, providers } = config;
        let fleet = Fleet::new(FleetConfig {
            settings: fleet,
            models,
            default_model,
            providers: providers.keys().cloned().collect(),
            models_dir: server.models_dir,
            workers_dir: workers_dir()?,
        })?;
        let approve = tools.approve.clone();
        let toolbox =
            Arc::new(Toolbox::new(ToolboxConfig { tools, skills, mcp, state_dir: server.state_dir })?);
        let agent = Agent::new(AgentConfig {
            // A provider wins over a hub owner of the same name.
            models: vec![Arc::new(Providers::new(providers)?), Arc::new(fleet.clone())],
            default_model: fleet.default_model().map(str::to_owned),
            tools: Arc::clone(&toolbox) as _,
            approve,
        })?;
        Ok(Self { service: Service { agent, fleet, keys }, toolbox })
    }

    /// Returns once no worker or tool server is left.
    pub async fn stop(&self) {
        tokio::join!(self.service.fleet.shutdown(), self.toolbox.shutdown());
    }
}

/// Through any link, since the workers are beside the real file.
pub fn workers_dir() -> Result<PathBuf> {
    let program = std::env::current_exe().and_then(std::fs::canonicalize);
    Ok(program.context("cannot find drover's own file")?.with_file_name(""))
}
