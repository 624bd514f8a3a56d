//! Admits a call, and checks its rights.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use drover_chat::{Error, ErrorKind};
use drover_proto::MAX_MESSAGE_BYTES;
use tonic::{Request, Status};

use super::weight;
use crate::Service;
use crate::admission::{COPIES, Permit, Rules};
use crate::status::status;

pub(super) async fn admit(
    State(service): State<Service>,
    request: axum::extract::Request,
    next: Next,
) -> Response {
    let kind = request.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        let remedy = "This is Drover's gRPC port. The HTTP APIs are on another, which is 7430 by default.\n";
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, remedy).into_response();
    }
    let path = request.uri().path();
    // Health and reflection need no key: probes cannot send one, and the protos are public.
    if path.starts_with("/grpc.") {
        return next.run(request).await;
    }
    let rules = Rules {
        max_body_bytes: MAX_MESSAGE_BYTES + weight::PREFIX_BYTES,
        copies: COPIES,
        is_urgent: matches!(path, "/drover.v1.Inference/Approve" | "/drover.v1.Runs/Cancel"),
        // A file's bytes are never parsed, whatever they look like.
        weigh: if path == "/drover.v1.Files/Upload" { |_| Ok(0) } else { weight::fields },
    };
    let admitted = service.admit(rules, request, next).await;
    admitted.unwrap_or_else(|failure| status(*failure.error).into_http())
}

/// Fails closed on a call that did not come through [`admit`].
pub(super) fn permit<T>(request: &Request<T>) -> Result<Permit, Status> {
    let unchecked = || status(Error::new(ErrorKind::Internal, "the call's key was not checked"));
    request.extensions().get().cloned().ok_or_else(unchecked)
}
