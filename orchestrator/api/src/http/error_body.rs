//! An error's body, in the shape that the client's SDK reads.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{anthropic, ollama, openai};
use crate::failure::Failure;

/// Writes a [`Failure`]'s body. Anthropic's clients show themselves by their route or their version header.
pub(super) async fn in_dialect(request: Request, next: Next) -> Response {
    let is_anthropic = request.uri().path().starts_with("/v1/messages")
        || request.headers().contains_key("anthropic-version");
    let is_ollama = request.uri().path().starts_with("/api/");
    let mut response = next.run(request).await;
    let Some(Failure { error, status, .. }) = response.extensions_mut().remove() else { return response };
    let body = match (is_anthropic, is_ollama) {
        (true, _) => anthropic::error(&error, status),
        (_, true) => ollama::error(&error),
        _ => openai::error(&error),
    };
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, Json(body)).into_response()
}
