//! `/api/pull`.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use drover_fleet::{PullOptions, PullProgress};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::models;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::http::body::JsonBody;
use crate::http::frames::{self, NDJSON};

pub(super) async fn pull(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Response, Failure> {
    let (model, streams) = (models::name(&body.root())?, body.root().optional("stream")?.unwrap_or(true));
    let mut pull = service.pull(&permit, model.into(), PullOptions { dry_run: false, refresh: true })?;
    // Before the headers, so that a wrong name has its status.
    let first = pull.try_next().await?;
    if !streams {
        while pull.try_next().await?.is_some() {}
        return Ok(Json(json!({"status": "success"})).into_response());
    }
    // Clients draw a bar for each digest, and these counts cover the whole model.
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(model)));
    let lines = stream::iter(first.map(Ok)).chain(pull).map(move |progress| {
        format!("{}\n", progress.map_or_else(|error| super::error(&error), |it| line(&it, &digest)))
    });
    Ok(frames::response(NDJSON, lines))
}

fn line(progress: &PullProgress, digest: &str) -> Value {
    match progress {
        PullProgress { done: Some(_), .. } => json!({"status": "success"}),
        PullProgress { file, completed_bytes, total_bytes, .. } => json!({
            "status": format!("pulling {file}"), "digest": digest, "total": total_bytes, "completed": completed_bytes,
        }),
    }
}
