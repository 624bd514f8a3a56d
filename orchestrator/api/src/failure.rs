//! An error as an HTTP response's status and headers.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use drover_chat::{Error, ErrorKind};

use crate::status::codes;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub error: Box<Error>,
    pub status: StatusCode,
    /// The SDKs resend a request after a 429 or a 5xx, unless they are told not to.
    retry: bool,
}

impl Failure {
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
    /// Leaves the body to a middleware, so that handlers and shared routes need not know the dialect.
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        let headers = response.headers_mut();
        if !self.retry {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        } else if self.error.kind == ErrorKind::Overloaded {
            headers.insert(header::RETRY_AFTER, self.error.retry_after.unwrap_or(1).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response.extensions_mut().insert(self);
        response
    }
}

pub(crate) fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, format!("the server failed: {error}"))
}
