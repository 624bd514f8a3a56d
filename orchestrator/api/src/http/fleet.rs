//! `/v1/fleet` and `/v1/tools`.

use axum::extract::State;
use axum::{Extension, Json};
use drover_fleet::{DeviceInfo, ModelInfo, ModelUsage, WorkerInfo};
use serde_json::{Value, json};

use super::body::JsonBody;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

pub(super) async fn status(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
) -> Result<Json<Value>, Failure> {
    let fleet = service.fleet();
    let ((devices, workers), usage) = tokio::join!(fleet.devices_and_workers(), fleet.usage());
    let models = fleet.models(&workers).await?;
    let (first_tokens, waited) = service.0.metrics.first_tokens();
    Ok(Json(json!({
        "admin": permit.access().admin, "stores_runs": service.0.runs.stores(), "default_model": fleet.default_model(),
        "devices": Value::from_iter(devices.iter().map(device)),
        "workers": Value::from_iter(workers.iter().map(worker)),
        "queues": Value::from_iter(usage.iter().map(queue)),
        "models": Value::from_iter(models.iter().map(model)),
        "totals": {
            "output_tokens": fleet.output_tokens(),
            "first_tokens": first_tokens, "first_token_ms": waited.as_secs_f64() * 1000.0,
        },
    })))
}

pub(super) async fn load(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    let (model, workers) = service.load(&permit, body.root().required("model")?).await?;
    Ok(Json(json!({"model": model, "workers": Value::from_iter(workers.iter().map(worker))})))
}

pub(super) async fn unload(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    Ok(Json(json!({"stopped": service.unload(&permit, body.root().required("model")?).await?})))
}

pub(super) async fn tools(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
) -> Result<Json<Value>, Failure> {
    let offer = service.agent().list_tools(permit.caller()).await?;
    let tools = offer.tools.iter().map(|tool| tool.spec()).map(
        |spec| json!({"name": spec.name, "description": spec.description, "parameters": spec.parameters}),
    );
    Ok(Json(json!({"object": "list", "data": Value::from_iter(tools), "warnings": offer.warnings})))
}

fn device(info: &DeviceInfo) -> Value {
    let models =
        Value::from_iter(info.models.iter().map(|(model, bytes)| json!({"model": model, "bytes": bytes})));
    json!({"name": info.name, "total_bytes": info.total_bytes, "free_bytes": info.free_bytes, "models": models})
}

fn queue((model, usage): (&String, &ModelUsage)) -> Value {
    json!({"model": model, "waiting": usage.waiting, "running": usage.running, "deaths": usage.totals.deaths})
}

fn worker(info: &WorkerInfo) -> Value {
    json!({
        "model": info.model, "backend": info.backend.to_string(), "pid": info.pid.unwrap_or(0), "state": info.state,
        "devices": info.devices, "memory_bytes": info.memory_bytes, "context": info.context,
        "cache_tokens": info.cache_tokens, "active": info.active, "parallel": info.parallel,
        "expires_in_seconds": info.expires_in.map(|time| time.as_secs()), "warnings": info.warnings,
    })
}

fn model(info: &ModelInfo) -> Value {
    json!({
        "name": info.name, "source": info.source, "backend": info.backend.map(|it| it.to_string()).unwrap_or_default(),
        "downloaded": info.downloaded, "size_bytes": info.size_bytes, "context": info.context.unwrap_or(0),
        "state": info.state, "aliases": info.aliases, "capabilities": info.capabilities, "problem": info.problem,
        "removable": info.removable,
    })
}
