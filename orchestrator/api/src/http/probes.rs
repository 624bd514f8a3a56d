//! `/health`, `/ready` and `/metrics`, which answer even while the service is full or stopping.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::{Service, telemetry};

pub(super) async fn health() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

pub(super) async fn ready(State(service): State<Service>) -> (StatusCode, Json<Value>) {
    let (code, status) =
        match (service.0.lifecycle.started.is_cancelled(), service.0.lifecycle.draining.is_cancelled()) {
            (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            (false, _) => (StatusCode::SERVICE_UNAVAILABLE, "starting"),
            (true, _) => (StatusCode::OK, "ready"),
        };
    (code, Json(json!({"status": status})))
}

pub(super) async fn metrics(State(service): State<Service>, request: Request) -> Result<Response, Failure> {
    let policy = service.policy();
    if !policy.keyless_metrics {
        policy.check(&request)?;
    }
    let text = service.0.metrics.encode(&service.fleet().usage().await);
    Ok(([(header::CONTENT_TYPE, telemetry::CONTENT_TYPE)], text).into_response())
}
