//! Which model a run uses.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use drover_proto::v1::{Model, PullRequest};
use indicatif::DecimalBytes;
use tonic::Code;

use super::suggest::{self, Memory};
use crate::client::{Client, Refusal};
use crate::commands::{load, pull};
use crate::input::Input;
use crate::orchestrator::workers_dir;
use crate::terminal;

/// Earlier releases offered this one, and then used it without asking.
const ONCE_SUGGESTED: &str = "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M";

/// Downloads and loads the model, and gives the name that requests should use.
pub async fn ready_model(
    client: &Client,
    typed: Option<&str>,
    wants_tools: bool,
    memory_limit: Option<u64>,
    input: &mut Input,
) -> Result<String> {
    let model = match typed {
        Some(typed) => client.model_name(typed).await?,
        None => match client.list().await? {
            listed if !listed.default_model.is_empty() => listed.default_model,
            listed => match earlier_choice(&listed.models) {
                Some(name) => {
                    terminal::notice(format!("Using {name}."));
                    name.to_owned()
                }
                None => {
                    let survey = drover_fleet::survey(&workers_dir()?, memory_limit).await?;
                    offer(client, &listed.models, Memory::of(&survey), input).await?
                }
            },
        },
    };
    make_ready(client, model, wants_tools).await
}

/// Whether a prompt is a model's name. With a default model, a script may have meant it as a prompt, so it stays one.
pub async fn is_meant_as_model(client: &Client, word: &str) -> Result<bool> {
    let listed = client.list().await?;
    let short = |name: &str| name.trim_start_matches("hf.co/").trim_end_matches(":latest").to_lowercase();
    let is_meant = |model: &Model| {
        // A download also goes by its repository alone.
        let repo = model.source.split_once(':').map(|(repo, _)| repo).filter(|_| model.source == model.name);
        let mut names = model.aliases.iter().map(String::as_str).chain([model.name.as_str()]).chain(repo);
        names.any(|name| short(name) == short(word))
    };
    let is_model = listed.models.iter().any(is_meant);
    if is_model && !listed.default_model.is_empty() {
        terminal::notice(format!(
            "Asking the default model. To chat with {word}, use `drover run -m {word}`."
        ));
    }
    let looks_like_a_name = !word.contains(char::is_whitespace)
        && word.contains(|c: char| c.is_ascii_digit() || ":/".contains(c));
    if !is_model && looks_like_a_name && listed.default_model.is_empty() {
        terminal::notice(format!(
            "{word} is no model that `drover ls` shows, so it is taken as the prompt. \
             `drover run -m owner/repo` downloads a model from Hugging Face."
        ));
    }
    Ok(is_model && listed.default_model.is_empty())
}

pub fn can_chat(model: &Model) -> bool {
    model.downloaded && !model.capabilities.iter().any(|it| it == "embedding" || it == "reranking")
}

pub async fn make_ready(client: &Client, model: String, wants_tools: bool) -> Result<String> {
    match load::make_ready(client, &model, wants_tools).await {
        // A key that may not pull or load can still ask a model that the service has.
        Err(error) if lacks_admin(&error) && !model.starts_with('/') => Ok(model),
        result => result,
    }
}

fn earlier_choice(models: &[Model]) -> Option<&'static str> {
    let mut names = suggest::SUGGESTIONS.iter().map(|it| it.name).chain([ONCE_SUGGESTED]);
    names.find(|name| models.iter().any(|model| model.name == *name))
}

async fn offer(client: &Client, models: &[Model], memory: Memory, input: &mut Input) -> Result<String> {
    let is_person = std::io::stdin().is_terminal();
    let remedy =
        "name a model with -m, or set `default_model` in the config; `drover ls` shows those that you have";
    if let Some(Model { name, size_bytes, .. }) = suggest::on_disk(models, memory) {
        let shown = terminal::plain(name);
        ensure!(is_person, "no model is named or configured\nhint: {shown} is on disk; {remedy}");
        terminal::notice(format!(
            "No model is named or configured, but {shown} ({}) is on disk.",
            DecimalBytes(*size_bytes)
        ));
        if input.confirm("Use it?", true).await? {
            return Ok(name.clone());
        }
    }
    let suggested = suggest::to_download(memory);
    let name = suggested.name;
    let planned =
        pull::fetch(client, PullRequest { model: name.into(), dry_run: true, refresh: false }).await;
    let size = planned.map_or(suggested.size.to_owned(), |plan| DecimalBytes(plan.total_bytes).to_string());
    ensure!(
        is_person,
        "no model is named or configured\nhint: `drover pull {name}` downloads a good first one ({size}); or {remedy}"
    );
    terminal::notice(format!("A good first model for this machine is {name} ({size})."));
    ensure!(input.confirm("Download it?", true).await?, "there is no model to run\nhint: {remedy}");
    Ok(name.to_owned())
}

fn lacks_admin(error: &anyhow::Error) -> bool {
    let is_ours = |refusal: &Refusal| refusal.0.message().contains("admin_keys");
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.0.code() == Code::PermissionDenied && is_ours(refusal))
}
