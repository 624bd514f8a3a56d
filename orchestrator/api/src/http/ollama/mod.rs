//! Ollama's API, under `/api`.

mod embed;
mod messages;
mod models;
mod options;
mod pull;
mod reply;
mod request;

use std::time::SystemTime;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get, post};
use axum::{Extension, Json, Router};
use drover_chat::{Error, ErrorKind, KeepAlive};
use serde_json::{Value, json};

use self::reply::Reply;
use super::body::JsonBody;
use super::exchange::{self, Dialect};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

/// The release whose API this follows. Clients switch features on by it.
const VERSION: &str = "0.32.0";

pub(super) fn routes() -> Router<Service> {
    Router::new()
        .route("/api/chat", post(answer::<true>))
        .route("/api/generate", post(answer::<false>))
        .route("/api/embed", post(embed::several))
        .route("/api/embeddings", post(embed::one))
        .route("/api/tags", get(models::tags))
        .route("/api/ps", get(models::ps))
        .route("/api/show", post(models::show))
        .route("/api/delete", delete(models::delete))
        .route("/api/pull", post(pull::pull))
        .route("/api/version", get(Json(json!({"version": VERSION, "drover": env!("CARGO_PKG_VERSION")}))))
        .route("/api/{*other}", any(lacking))
}

pub(super) fn error(error: &Error) -> Value {
    json!({"error": error.to_string()})
}

async fn answer<const IS_CHAT: bool>(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    mut body: JsonBody,
) -> Result<Response, Failure> {
    let streams = body.root().optional("stream")?.unwrap_or(true);
    body.0.insert("stream".into(), streams.into());
    let (mut request, reply) = Reply::<IS_CHAT>::read(&body.root())?;
    let num_ctx = options::num_ctx(&body.root())?;
    drop(body);
    if request.messages.is_empty() && request.raw_prompt.is_none() {
        let reason = load_or_unload(&service, &permit, &request.model, request.keep_alive).await?;
        // A line, since a client that asked for a stream reads it as one.
        return Ok(
            ([("content-type", "application/json")], format!("{}\n", reply.at_once(reason))).into_response()
        );
    }
    if let Some(wanted) = num_ctx {
        check_context(&service, &request.model, wanted).await?;
    }
    request.keep_alive = allowed(&permit, request.keep_alive);
    exchange::answer(&service, &permit, request, reply, streams).await
}

/// What a request without a prompt means. Gives its `done_reason`.
async fn load_or_unload(
    service: &Service,
    permit: &Permit,
    model: &str,
    keep_alive: Option<KeepAlive>,
) -> Result<&'static str, Error> {
    let model = service.agent().find_model(model, None).await?;
    if matches!(keep_alive, Some(KeepAlive::For(time)) if time.is_zero()) {
        if service.fleet().model(model.name(), &[]).await?.is_some() {
            service.unload(permit, model.name()).await?;
        }
        return Ok("unload");
    }
    service.warm(permit, model.name(), allowed(permit, keep_alive)).await.map(|()| "load")
}

/// Clients send `keep_alive` unasked, so a key that may not change models has it ignored, and is not refused.
fn allowed(permit: &Permit, keep_alive: Option<KeepAlive>) -> Option<KeepAlive> {
    keep_alive.filter(|_| permit.access().admin)
}

/// Drover cuts no conversation, so a smaller window than the model's changes nothing.
async fn check_context(service: &Service, model: &str, wanted: u32) -> Result<(), Error> {
    let model = service.agent().find_model(model, None).await?;
    match service.fleet().model(model.name(), &[]).await?.and_then(|info| info.context) {
        Some(context) if wanted > context => {
            let message = format!(
                "`options.num_ctx` is {wanted}, but model '{}' has a context of {context}",
                model.name()
            );
            Err(Error::invalid("options.num_ctx", message)
                .hint("lower it or leave it out, or raise the model's `context` in the config"))
        }
        _ => Ok(()),
    }
}

async fn lacking() -> Failure {
    let message = "of Ollama's routes, Drover has chat, generate, embed, embeddings, tags, show, ps, pull, delete and version";
    Error::new(ErrorKind::NotFound, message)
        .hint("to create or copy a model, add a `[models.NAME]` table to the config")
        .into()
}

fn timestamp(time: SystemTime) -> String {
    // A file's time can be anything, and the format has only these years.
    let latest = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1 << 37);
    humantime::format_rfc3339_micros(time.clamp(SystemTime::UNIX_EPOCH, latest)).to_string()
}
