//! Which model a run uses.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use drover_proto::v1::PullRequest;
use indicatif::DecimalBytes;
use tonic::Code;

use super::input::Input;
use crate::client::{Client, Refusal};
use crate::commands::{load, pull};
use crate::terminal;

/// Apache-2.0, good at tool calls for its size, quick without a thinking phase, and at home in 8 GB.
const SUGGESTED: &str = "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M";
/// For when the hub does not say.
const SUGGESTED_SIZE: &str = "about 2.5 GB";

/// Downloads and loads the model, and gives the name that requests should use.
pub async fn ready_model(client: &Client, typed: Option<&str>, input: &mut Input) -> Result<String> {
    let model = match typed {
        Some(typed) => client.model_name(typed).await?,
        None => match client.list().await? {
            listed if !listed.default_model.is_empty() => listed.default_model,
            listed if listed.models.iter().any(|model| model.name == SUGGESTED) => {
                terminal::notice(format!("Using {SUGGESTED}."));
                SUGGESTED.to_owned()
            }
            _ => offer(client, input).await?,
        },
    };
    match load::make_ready(client, &model).await {
        // A key that may not pull or load can still ask a model that the service has.
        Err(error) if lacks_admin(&error) && !model.starts_with('/') => Ok(model),
        result => result,
    }
}

async fn offer(client: &Client, input: &mut Input) -> Result<String> {
    let planned =
        pull::fetch(client, PullRequest { model: SUGGESTED.into(), dry_run: true, refresh: false }).await;
    let size = planned.map_or(SUGGESTED_SIZE.to_owned(), |plan| DecimalBytes(plan.total_bytes).to_string());
    let remedy =
        "name a model with -m, or set `default_model` in the config; `drover ls` shows those that you have";
    if !std::io::stdin().is_terminal() {
        bail!(
            "no model is named or configured\nhint: `drover pull {SUGGESTED}` downloads a good first one ({size}); or {remedy}"
        );
    }
    terminal::notice(format!("No model is named or configured. A good first one is {SUGGESTED} ({size})."));
    if !input.confirm("Download it?", true).await? {
        bail!("there is no model to run\nhint: {remedy}");
    }
    Ok(SUGGESTED.to_owned())
}

fn lacks_admin(error: &anyhow::Error) -> bool {
    let is_ours = |refusal: &Refusal| refusal.0.message().contains("admin_keys");
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.0.code() == Code::PermissionDenied && is_ours(refusal))
}
