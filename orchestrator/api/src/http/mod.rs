//! The HTTP routes. Each dialect has a module that reads its request and one that writes its reply.

mod anthropic;
mod approvals;
mod body;
mod chat;
mod completions;
mod console;
mod embeddings;
mod error_body;
mod exchange;
mod fields;
mod files;
mod fleet;
mod frames;
mod json;
mod message_builder;
mod models;
mod ollama;
mod openai;
mod probes;
mod query;
mod rerank;
mod responses;
mod runs;
mod tool_event;

use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, middleware};
use drover_chat::{Error, ErrorKind};
use tokio::net::TcpListener;

use self::exchange::exchange;
use self::json::quote;
use crate::admission::{self, COPIES, Rules};
use crate::failure::{Failure, failed};
use crate::{Service, server};

const MAX_BODY_BYTES: usize = 32 << 20;
const ROUTES_HINT: &str = "POST to /v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings, \
    /v1/rerank, /v1/messages or /v1/messages/count_tokens, or GET /v1/models; \
    OpenAI's base URL ends in /v1, and Anthropic's and Ollama's do not";

/// Serves HTTP until the service has [stopped](Service::stop).
pub async fn serve_http(service: Service, listener: TcpListener) -> Result<(), Error> {
    let address = listener.local_addr().map_err(failed)?;
    service.policy().check_exposure(address)?;
    let _ = service.0.http_address.set(address);
    server::serve(&service, listener, router(service.clone())).await;
    Ok(())
}

fn router(service: Service) -> Router {
    let current = service.clone();
    let cors = crate::policy::cors(move || current.policy());
    Router::new()
        .route("/v1/chat/completions", post(exchange::<chat::Reply>))
        .route("/v1/completions", post(exchange::<completions::Reply>))
        .route("/v1/responses", post(responses::create))
        .route("/v1/responses/{id}", get(responses::retrieve).delete(responses::delete))
        .route("/v1/responses/{id}/cancel", post(responses::cancel))
        .route("/v1/responses/{id}/input_items", get(responses::input_items))
        .route("/v1/messages", post(exchange::<anthropic::Reply>))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/v1/embeddings", post(embeddings::create))
        .route("/v1/rerank", post(rerank::create))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::retrieve))
        .route("/v1/fleet", get(fleet::status))
        .route("/v1/fleet/load", post(fleet::load))
        .route("/v1/fleet/unload", post(fleet::unload))
        .route("/v1/tools", get(fleet::tools))
        .route("/v1/approvals/{id}", post(approvals::answer))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{id}", get(runs::retrieve).delete(runs::delete))
        .route("/v1/runs/{id}/events", get(runs::events))
        .route("/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/v1/files", get(files::list).post(files::upload).layer(DefaultBodyLimit::disable()))
        .route("/v1/files/{id}", get(files::retrieve).delete(files::delete))
        .route("/v1/files/{id}/content", get(files::content))
        .merge(ollama::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(service.clone(), admit))
        // Routes added after that skip admission.
        .route("/", get(console::home))
        .route("/assets/{*name}", get(console::asset))
        .route("/health", get(probes::health))
        .route("/ready", get(probes::ready))
        .route("/metrics", get(probes::metrics))
        .layer(middleware::from_fn(error_body::in_dialect))
        .layer(cors)
        .layer(middleware::from_fn(admission::identify))
        .with_state(service)
}

async fn admit(State(service): State<Service>, request: Request, next: Next) -> Result<Response, Failure> {
    let path = request.uri().path();
    let is_urgent = path.starts_with("/v1/approvals/") || path.ends_with("/cancel");
    let (max_body_bytes, copies) =
        if path == "/v1/files" { (files::MAX_BODY_BYTES, files::COPIES) } else { (MAX_BODY_BYTES, COPIES) };
    // The JSON is weighed as it is checked, off this thread if it is large.
    service.admit(Rules { max_body_bytes, copies, is_urgent, weigh: |_| Ok(0) }, request, next).await
}

async fn no_route(request: Request) -> Failure {
    let message = format!("there is no route {}", quote(request.uri().path()));
    Error::new(ErrorKind::NotFound, message).hint(ROUTES_HINT).into()
}

async fn wrong_method(request: Request) -> Failure {
    let message = format!("{} does not take {}", quote(request.uri().path()), request.method());
    let error = Error::new(ErrorKind::InvalidRequest, message).hint(ROUTES_HINT);
    Failure::from(error).with_status(StatusCode::METHOD_NOT_ALLOWED)
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4().simple())
}

fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}

#[cfg(test)]
mod tests;
