//! The one place that maps an error's kind to gRPC and HTTP statuses.

use axum::http::StatusCode;
use drover_chat::{Error, ErrorKind};
use tonic::{Code, Status};

// A status travels percent-encoded in a header, and common gRPC clients drop headers beyond 8 KiB.
const MAX_MESSAGE_BYTES: usize = 1700;
const MAX_HINT_BYTES: usize = 700;
const MAX_FIELD_BYTES: usize = 200;

pub(crate) fn codes(kind: ErrorKind) -> (Code, StatusCode) {
    match kind {
        ErrorKind::InvalidRequest | ErrorKind::ContextOverflow { .. } => {
            (Code::InvalidArgument, StatusCode::BAD_REQUEST)
        }
        ErrorKind::Unauthenticated => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
        ErrorKind::PermissionDenied => (Code::PermissionDenied, StatusCode::FORBIDDEN),
        ErrorKind::NotFound => (Code::NotFound, StatusCode::NOT_FOUND),
        ErrorKind::Cancelled => (Code::Cancelled, StatusCode::CONFLICT),
        ErrorKind::Overloaded => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS),
        ErrorKind::NoRoom => (Code::ResourceExhausted, StatusCode::SERVICE_UNAVAILABLE),
        ErrorKind::LoadFailed => (Code::FailedPrecondition, StatusCode::INTERNAL_SERVER_ERROR),
        ErrorKind::WorkerDied | ErrorKind::Unavailable => {
            (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
        }
        ErrorKind::Upstream => (Code::Unavailable, StatusCode::BAD_GATEWAY),
        ErrorKind::Internal => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// The message and its `hint:` line, with the kind's label and the field in the metadata.
pub(crate) fn status(mut error: Error) -> Status {
    shorten(&mut error.message, MAX_MESSAGE_BYTES);
    if let Some(hint) = &mut error.hint {
        shorten(hint, MAX_HINT_BYTES);
    }
    let mut status = Status::new(codes(error.kind).0, error.to_string());
    let field = error.field.as_deref().filter(|field| field.is_ascii() && field.len() <= MAX_FIELD_BYTES);
    let wait = error.retry_after.map(|seconds| seconds.to_string());
    let label = Some(error.kind.label());
    for (key, value) in [("drover-error", label), ("drover-field", field), ("retry-after", wait.as_deref())] {
        if let Some(Ok(value)) = value.map(str::parse) {
            status.metadata_mut().insert(key, value);
        }
    }
    status
}

fn shorten(text: &mut String, limit: usize) {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text.push_str("...");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_and_keeps_its_hint() {
        let status = status(Error::invalid("stop", "é".repeat(9000)).hint("send less"));
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().len() < 2000 && status.message().ends_with("...\nhint: send less"));
        assert_eq!(status.metadata().get("drover-error").unwrap(), "invalid_request");
        assert_eq!(status.metadata().get("drover-field").unwrap(), "stop");
    }

    #[test]
    fn a_full_queue_asks_the_client_to_back_off() {
        assert_eq!(codes(ErrorKind::Overloaded), (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS));
    }
}
