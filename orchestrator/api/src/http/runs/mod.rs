//! `/v1/runs`.

mod write;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::{Extension, Json};
use drover_runs::RunId;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::frames::{self, Frames, KEEP_ALIVE};
use super::query::{self, Id, Query};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

/// Events in one piece of the body.
const BATCH: usize = 256;

pub(super) async fn list(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    query: Query,
) -> Result<Json<Value>, Failure> {
    let limit = query.limit(100, 1..=drover_runs::MAX_LISTED)?;
    let after = query.text("after").map(RunId::parse).transpose()?;
    let runs = service.0.runs.list(permit.caller(), after, limit as u32 + 1).await?;
    Ok(Json(query::list(runs.iter().map(write::run).collect(), limit)))
}

pub(super) async fn retrieve(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    Ok(Json(write::run(&service.0.runs.get(permit.caller(), &RunId::parse(&id)?).await?)))
}

pub(super) async fn cancel(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    Ok(Json(write::run(&service.0.runs.cancel(permit.caller(), &RunId::parse(&id)?).await?)))
}

pub(super) async fn delete(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    let id = RunId::parse(&id)?;
    service.0.runs.delete(permit.caller(), &id).await?;
    Ok(Json(json!({"id": id.to_string(), "object": "run.deleted", "deleted": true})))
}

pub(super) async fn events(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
    headers: HeaderMap,
    query: Query,
) -> Result<Response, Failure> {
    let last_seen = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let after: Option<i64> = last_seen.or(query.parse("after", "the number of an event")?);
    let first = after.map_or(0, |after| after.saturating_add(1).max(0) as u64);
    let subscription = service.0.runs.attach(permit.caller(), &RunId::parse(&id)?, first).await?;
    let mut batches = subscription.ready_chunks(BATCH);
    Ok(frames::response(
        frames::SSE,
        async_stream::stream! {
            let mut out = Frames::streamed();
            while let Some(batch) = timeout(KEEP_ALIVE, batches.next()).await.transpose() {
                match batch {
                    Ok(batch) => batch.iter().for_each(|event| match event {
                        Ok(event) => out.numbered(event.number, &write::event(event)),
                        Err(error) => out.data(&write::detached(error)),
                    }),
                    Err(_quiet) => out.comment(),
                }
                yield out.take().unwrap_or_default();
            }
        },
    ))
}
