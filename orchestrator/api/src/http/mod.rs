//! The HTTP routes. Each dialect has a module that reads its request and one that writes its reply.

mod anthropic;
mod approvals;
mod body;
mod chat;
mod completions;
mod embeddings;
mod exchange;
mod failure;
mod fields;
mod guard;
mod json;
mod models;
mod openai;
mod responses;
mod sse;
mod tool_event;
mod transcript;

use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use drover_agent::Agent;
use drover_chat::{Error, ErrorKind};
use drover_fleet::Fleet;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::exchange::exchange;
use self::failure::Failure;
use self::json::quote;
use crate::Service;
use crate::serving::{Stop, check_exposure};

const ROUTES_HINT: &str = "POST to /v1/chat/completions, /v1/completions, /v1/responses, /v1/embeddings, \
    /v1/messages or /v1/messages/count_tokens, or GET /v1/models; \
    OpenAI's base URL ends in /v1, and Anthropic's does not";

#[derive(Clone)]
struct App {
    agent: Agent,
    fleet: Fleet,
    cutoff: CancellationToken,
}

/// Serves HTTP until `shutdown`, then gives the requests in flight a few seconds to end.
pub async fn serve_http(
    service: Service,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Error> {
    check_exposure(listener.local_addr(), &service.keys)?;
    let stop = Stop::default();
    let listener = listener.tap_io(|connection| {
        if let Err(error) = connection.set_nodelay(true) {
            tracing::debug!(%error, "could not set TCP_NODELAY");
        }
    });
    let server = axum::serve(listener, router(service, &stop))
        .with_graceful_shutdown(stop.closing.clone().cancelled_owned());
    stop.run(server.into_future(), shutdown).await
}

fn router(service: Service, stop: &Stop) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(exchange::<chat::Reply>))
        .route("/v1/completions", post(exchange::<completions::Reply>))
        .route("/v1/responses", post(exchange::<responses::Reply>))
        .route("/v1/messages", post(exchange::<anthropic::Reply>))
        .route("/v1/messages/count_tokens", post(anthropic::count_tokens))
        .route("/v1/embeddings", post(embeddings::create))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::retrieve))
        .route("/v1/approvals/{id}", post(approvals::answer))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(service.keys, guard::admit))
        .layer(middleware::from_fn(failure::in_dialect))
        // Routes added after the guard need no key.
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .with_state(App { agent: service.agent, fleet: service.fleet, cutoff: stop.cutoff.clone() })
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
