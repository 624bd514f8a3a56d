//! `drover ls` and `drover ps`.

use std::time::Duration;

use anyhow::Result;
use drover_proto::v1::{Model, Worker};
use indicatif::{BinaryBytes, DecimalBytes};
use serde_json::{Value, json};

use crate::client::{Client, no_service};
use crate::config::Config;
use crate::terminal;

pub async fn ls(client: &Client, as_json: bool) -> Result<()> {
    let listed = client.list().await?;
    if as_json {
        return Ok(terminal::json(&listed.models.iter().map(model_json).collect())?);
    }
    let row = |model: &Model| {
        let state = match (model.downloaded, model.problem.is_empty()) {
            (true, _) => &model.state,
            (false, true) => "not downloaded",
            (false, false) => "unusable",
        };
        let task =
            model.capabilities.iter().map(String::as_str).find(|it| ["embedding", "reranking"].contains(it));
        let marks = task.into_iter().chain((model.name == listed.default_model).then_some("default"));
        [
            marks.fold(model.name.clone(), |name, mark| format!("{name} ({mark})")),
            or_dash(!model.backend.is_empty(), &model.backend),
            or_dash(model.size_bytes > 0, DecimalBytes(model.size_bytes)),
            or_dash(model.context > 0, model.context),
            state.to_owned(),
            or_dash(model.source != model.name, &model.source),
        ]
    };
    terminal::table(
        ["NAME", "BACKEND", "SIZE", "CONTEXT", "STATE", "SOURCE"],
        listed.models.iter().map(row),
    )?;
    for model in listed.models.iter().filter(|model| !model.problem.is_empty()) {
        terminal::warning(format!("{}: {}", model.name, model.problem));
    }
    if listed.models.is_empty() {
        terminal::notice("No models yet. `drover pull owner/repo` downloads one from Hugging Face.");
    }
    Ok(())
}

pub async fn ps(config: &Config, as_json: bool) -> Result<()> {
    let workers = match Client::connect(config).await? {
        Some(client) => client.list().await?.workers,
        None => {
            terminal::notice(format!("{}.", no_service(config)));
            Vec::new()
        }
    };
    if as_json {
        return Ok(terminal::json(&workers.iter().map(worker_json).collect())?);
    }
    let row = |worker: &Worker| {
        let expires = match worker.expires_in_seconds {
            Some(seconds) => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
            None => or_dash(worker.active == 0 && worker.state == "ready", "never"),
        };
        [
            worker.model.clone(),
            worker.backend.clone(),
            or_dash(worker.pid > 0, worker.pid),
            worker.state.clone(),
            worker.devices.join(","),
            BinaryBytes(worker.memory_bytes).to_string(),
            worker.context.to_string(),
            format!("{}/{}", worker.active, worker.parallel),
            expires,
        ]
    };
    let header = ["MODEL", "BACKEND", "PID", "STATE", "DEVICES", "MEMORY", "CONTEXT", "LOAD", "EXPIRES"];
    terminal::table(header, workers.iter().map(row))?;
    for worker in &workers {
        worker.warnings.iter().for_each(|warning| terminal::warning(format!("{}: {warning}", worker.model)));
    }
    Ok(())
}

fn or_dash(known: bool, value: impl ToString) -> String {
    if known { value.to_string() } else { "-".into() }
}

pub fn model_json(model: &Model) -> Value {
    json!({
        "name": model.name,
        "source": model.source,
        "backend": model.backend,
        "downloaded": model.downloaded,
        "size_bytes": model.size_bytes,
        "context": model.context,
        "state": model.state,
        "aliases": model.aliases,
        "capabilities": model.capabilities,
        "problem": (!model.problem.is_empty()).then_some(&model.problem),
    })
}

fn worker_json(worker: &Worker) -> Value {
    json!({
        "model": worker.model,
        "backend": worker.backend,
        "pid": worker.pid,
        "state": worker.state,
        "devices": worker.devices,
        "memory_bytes": worker.memory_bytes,
        "context": worker.context,
        "cache_tokens": worker.cache_tokens,
        "active": worker.active,
        "parallel": worker.parallel,
        "expires_in_seconds": worker.expires_in_seconds,
        "warnings": worker.warnings,
    })
}
