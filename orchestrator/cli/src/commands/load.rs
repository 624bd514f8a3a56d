//! `drover load` and `drover unload`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use drover_proto::v1::{LoadRequest, PullRequest, UnloadRequest, Worker};
use indicatif::{ProgressBar, ProgressFinish};

use super::pull;
use crate::client::{Client, Refusal};
use crate::config::Config;
use crate::terminal;

pub async fn load(config: &Config, typed: &str) -> Result<()> {
    let client = Client::connect_to_service(config).await?;
    let name = make_ready(&client, &client.model_name(typed).await?, false).await?;
    Ok(writeln!(io::stdout(), "{}", terminal::plain(&name))?)
}

pub async fn unload(config: &Config, typed: &str) -> Result<()> {
    let client = Client::connect_to_service(config).await?;
    let model = client.model_name(typed).await?;
    let stopped = client.models().unload(UnloadRequest { model }).await.map_err(Refusal)?.get_ref().stopped;
    terminal::notice(if stopped == 0 {
        format!("{typed} was not loaded.")
    } else {
        format!("Unloaded {typed}.")
    });
    Ok(())
}

/// Pulls and loads a model, shows its warnings, and gives the name that requests should use.
pub async fn make_ready(client: &Client, model: &str, wants_tools: bool) -> Result<String> {
    let model =
        pull::fetch(client, PullRequest { model: model.into(), ..PullRequest::default() }).await?.model;
    let message = format!("Loading {}", terminal::plain(&model));
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    let loaded = client.models().load(LoadRequest { model }).await.map_err(Refusal)?.into_inner();
    spinner.finish_and_clear();
    if let Some(Worker { warnings, tool_warnings, .. }) = loaded.workers.first() {
        let general = warnings.iter().filter(|warning| !tool_warnings.contains(warning));
        general.chain(tool_warnings.iter().filter(|_| wants_tools)).for_each(terminal::warning);
    }
    Ok(loaded.model)
}
