//! `/api/tags`, `/api/ps`, `/api/show` and `/api/delete`.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::{Extension, Json};
use drover_chat::Error;
use drover_chat::units::show_count;
use drover_fleet::{ModelInfo, WorkerInfo};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::timestamp;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::http::body::JsonBody;
use crate::http::json::Object;

/// Ollama's clients read an expiry that is years away as none.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// Drover's names, and Ollama's.
const CAPABILITIES: [(&str, &str); 5] = [
    ("completion", "completion"),
    ("tools", "tools"),
    ("reasoning", "thinking"),
    ("vision", "vision"),
    ("embedding", "embedding"),
];
/// What a provider's model can do is unknown. These let a client try.
const ASSUMED: [&str; 2] = ["completion", "tools"];

pub(super) async fn tags(State(service): State<Service>) -> Result<Json<Value>, Failure> {
    let (local, cards) = (service.fleet().models(&[]).await?, service.agent().list_models().await);
    let models =
        cards.iter().map(|card| listed(&card.name, local.iter().find(|info| info.name == card.name)));
    Ok(Json(json!({"models": Value::from_iter(models)})))
}

pub(super) async fn ps(State(service): State<Service>) -> Result<Json<Value>, Failure> {
    let fleet = service.fleet();
    let (workers, models) = (fleet.workers().await, fleet.models(&[]).await?);
    let mut replicas = BTreeMap::<&str, Vec<&WorkerInfo>>::new();
    for worker in workers.iter().filter(|worker| worker.state != "stopping") {
        replicas.entry(&worker.model).or_default().push(worker);
    }
    let running = replicas.into_iter().map(|(name, workers)| {
        let mut entry = listed(name, models.iter().find(|info| info.name == name));
        let stays =
            workers.iter().map(|worker| worker.expires_in.unwrap_or(FOREVER)).max().unwrap_or_default();
        entry["expires_at"] = timestamp(SystemTime::now() + stays).into();
        entry["size"] = workers.iter().map(|worker| worker.memory_bytes).sum::<u64>().into();
        entry["size_vram"] = workers.iter().map(|worker| worker.gpu_bytes).sum::<u64>().into();
        entry["context_length"] = workers.iter().map(|worker| worker.context).min().into();
        entry
    });
    Ok(Json(json!({"models": Value::from_iter(running)})))
}

pub(super) async fn show(State(service): State<Service>, body: JsonBody) -> Result<Json<Value>, Failure> {
    let (model, fleet) = (service.agent().find_model(name(&body.root())?, None).await?, service.fleet());
    let info = fleet.model(model.name(), &fleet.workers().await).await?;
    let (info, files) = (info.as_ref(), info.as_ref().and_then(|info| info.files.as_deref()));
    let (architecture, context) =
        (files.map_or("unknown", |it| &it.architecture), info.and_then(|it| it.context));
    let mut facts = json!({"general.architecture": architecture, "general.basename": model.name()});
    if let Some(files) = files {
        facts["general.parameter_count"] = files.parameters.into();
    }
    if let Some(context) = context {
        facts[format!("{architecture}.context_length")] = context.into();
    }
    Ok(Json(json!({
        "modified_at": modified(info), "details": details(info), "model_info": facts, "capabilities": capabilities(info),
        "template": info.and_then(|info| info.template.as_ref()).map_or("", |(text, _)| text),
        "system": model.defaults().system.as_deref().unwrap_or_default(),
        "parameters": context.map(|context| format!("num_ctx {context}")).unwrap_or_default(),
        "modelfile": "",
    })))
}

pub(super) async fn delete(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<(), Failure> {
    service.remove(&permit, name(&body.root())?, false).await?;
    Ok(())
}

/// Older clients send `name`.
pub(super) fn name<'a>(body: &Object<'a>) -> Result<&'a str, Error> {
    let names = [body.optional::<&str>("model")?, body.optional("name")?];
    names
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
        .ok_or_else(|| body.invalid("model", "is required"))
}

/// Without `info`, it is a provider's model.
fn listed(name: &str, info: Option<&ModelInfo>) -> Value {
    let name = if info.is_some() && !name.contains(':') { format!("{name}:latest") } else { name.to_owned() };
    let (size, modified_at) = (info.map_or(0, |info| info.size_bytes), modified(info));
    json!({
        "name": name, "model": name, "modified_at": modified_at, "size": size,
        // Clients use it as an id. Hashing the files would take minutes.
        "digest": hex::encode(Sha256::digest(format!("{name} {size} {modified_at}"))),
        "details": details(info), "capabilities": capabilities(info),
    })
}

fn modified(info: Option<&ModelInfo>) -> String {
    timestamp(info.and_then(|info| info.modified).unwrap_or(SystemTime::UNIX_EPOCH))
}

/// Some clients need every one of these to be text.
fn details(info: Option<&ModelInfo>) -> Value {
    let files = info.and_then(|info| info.files.as_deref());
    let family = files.map(|files| files.architecture.as_str());
    json!({
        "parent_model": "",
        "format": files.map(|files| files.format.to_string()).unwrap_or_default(),
        "family": family.unwrap_or_default(), "families": family.as_slice(),
        "parameter_size": files.map(|files| show_count(files.parameters)).unwrap_or_default(),
        "quantization_level": files.and_then(|files| files.quantization.as_deref()).unwrap_or_default(),
    })
}

fn capabilities(info: Option<&ModelInfo>) -> Vec<&'static str> {
    let Some(info) = info.filter(|info| info.files.is_some()) else { return ASSUMED.into() };
    CAPABILITIES
        .iter()
        .filter(|(ours, _)| info.capabilities.contains(ours))
        .map(|(_, theirs)| *theirs)
        .collect()
}
