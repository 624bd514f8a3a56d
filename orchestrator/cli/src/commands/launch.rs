//! `drover launch`. An agent is set up by its flags and environment alone, so none of its files change.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, bail};
use drover_proto::v1::ShowRequest;
use serde_json::{Map, Value, json};

use super::run::ready_model;
use crate::args::{Agent, Launch};
use crate::client::{self, Client};
use crate::config::Config;
use crate::input::Input;
use crate::terminal;

/// An agent's instructions and tools alone fill most of a smaller context.
const AMPLE_CONTEXT: u32 = 32_768;
/// Each kind of model that Claude Code asks for.
const CLAUDE_MODELS: [&str; 6] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];
/// These would lead it to another service, or send a real key to this one.
const CLAUDE_UNSET: [&str; 4] =
    ["ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX"];

struct Target {
    url: String,
    key: String,
    model: String,
    context: Option<u32>,
}

pub async fn launch(config: &Config, args: &Launch) -> Result<()> {
    let client = Client::connect_to_service(config).await?;
    let model =
        ready_model(&client, args.model.as_deref(), true, config.fleet.memory_limit, &mut Input::new())
            .await?;
    let listed = client.list().await?;
    let listening = listed
        .http_address
        .parse()
        .ok()
        .context("the service does not tell its HTTP address\nhint: upgrade it")?;
    // Not from the list: a key that may not load models sees there what was trained, and not what fits.
    let shown = client.models().show(ShowRequest { model: model.clone() }).await.ok();
    let context = shown.map(tonic::Response::into_inner).and_then(|shown| match shown.model? {
        model if model.state == "unloaded" => Some(shown.placement?.context),
        model => Some(model.context),
    });
    let context = context.filter(|tokens| *tokens > 0);
    if let Some(context) = context.filter(|context| *context < AMPLE_CONTEXT) {
        terminal::warning(format!(
            "{model} has a context of {context} tokens, and an agent needs {AMPLE_CONTEXT} or more"
        ));
    }
    // An agent runs a model's commands, so it gets an admin key only if there is no other.
    let key =
        client::api_key([config.server.api_keys(), config.server.admin_keys()]).unwrap_or("none".into());
    let target = Target { url: client::http_url(config, listening), key, model, context };
    let (mut command, package) = match args.agent {
        Agent::Claude => (claude(&target), "@anthropic-ai/claude-code"),
        Agent::Codex => (codex(&target), "@openai/codex"),
    };
    let (error, program) = (command.args(&args.arguments).exec(), command.get_program().display());
    match error.kind() {
        ErrorKind::NotFound => {
            bail!("`{program}` is not on PATH\nhint: install it, as with `npm install -g {package}`")
        }
        _ => bail!("cannot start `{program}`: {error}\nhint: check that it runs by itself"),
    }
}

fn claude(Target { url, key, model, context }: &Target) -> Command {
    let variables: Map<String, Value> = (CLAUDE_MODELS.map(|name| (name, model.clone())).into_iter())
        .chain(CLAUDE_UNSET.map(|name| (name, String::new())))
        .chain([("ANTHROPIC_BASE_URL", url.clone())])
        .chain(context.map(|tokens| ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", tokens.to_string())))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let mut command = Command::new("claude");
    // As settings, since those of its files win over its environment. Not the key, which `ps` would show.
    command.arg("--settings").arg(json!({"env": variables}).to_string());
    command.env("ANTHROPIC_BASE_URL", url).env("ANTHROPIC_AUTH_TOKEN", key).env_remove("ANTHROPIC_API_KEY");
    command
}

fn codex(Target { url, key, model, context }: &Target) -> Command {
    let settings = [
        ("model", toml::Value::from(model.as_str())),
        ("model_provider", "drover".into()),
        ("model_providers.drover.name", "Drover".into()),
        ("model_providers.drover.base_url", format!("{url}/v1").into()),
        ("model_providers.drover.env_key", "DROVER_API_KEY".into()),
    ];
    let mut command = Command::new("codex");
    for (name, value) in
        settings.into_iter().chain(context.map(|tokens| ("model_context_window", tokens.into())))
    {
        command.arg("-c").arg(format!("{name}={value}"));
    }
    command.env("DROVER_API_KEY", key);
    command
}
