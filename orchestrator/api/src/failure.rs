//! An error as an HTTP response, in the shape that the client's SDK reads.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use drover_chat::{Error, ErrorKind};

use super::{anthropic, openai};
use crate::status::codes;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    error: Box<Error>,
    status: StatusCode,
    /// The SDKs resend a request after a 429 or a 5xx, unless they are told not to.
    retry: bool,
}

impl Failure {
    pub fn error(&self) -> &Error {
        &self.error
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn forbid_retry(self, forbid: bool) -> Self {
        Self { retry: self.retry && !forbid, ..self }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = codes(error.kind).1;
        // Loading the same files again would fail again, and slowly.
        let transient = status.is_server_error() && error.kind != ErrorKind::LoadFailed;
        Self { retry: transient || error.kind == ErrorKind::Overloaded, status, error: Box::new(error) }
    }
}

impl IntoResponse for Failure {
    /// Leaves the body to [`in_dialect`], so that handlers and shared routes need not know the dialect.
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        let headers = response.headers_mut();
        if !self.retry {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        } else if self.error.kind == ErrorKind::Overloaded {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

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
