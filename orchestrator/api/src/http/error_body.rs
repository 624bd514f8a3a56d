//! An error's body, in the shape that the client's SDK reads.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{anthropic, openai};
use crate::failure::Failure;

/// Writes a [`Failure`]'s body. Anthropic's clients show themselves by their route or their version header.
pub(super) async fn in_dialect(request: Request, next: Next) -> Response {
    let is_anthropic = request.uri().path().starts_with("/v1/messages")
        || request.headers().contains_key("anthropic-version");
    let mut response = next.run(request).await;
    let Some(Failure { error, status, .. }) = response.extensions_mut().remove() else { return response };
    let body = if is_anthropic { anthropic::error(&error, status) } else { openai::error(&error) };
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, Json(body)).into_response()
}
