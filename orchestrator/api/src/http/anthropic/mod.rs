//! `/v1/messages` and `/v1/messages/count_tokens`.

mod appended;
mod conversation;
mod reply;
mod request;
mod tools;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use drover_chat::Error;
use serde_json::{Value, json};

pub(super) use self::reply::Reply;
use super::body::JsonBody;
use super::exchange::respell;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

/// Signs the thinking of a model that gives no signature. The SDKs need one, and it tells such a block, when
/// it comes back, from one that Anthropic would accept.
const UNSIGNED: &str = "unsigned";

pub(super) async fn count_tokens(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    let request = request::read(&body.root())?.0;
    let dialect = Reply::new(&body.root())?;
    drop(body);
    let tokens = service.count_tokens(&permit, request).await.map_err(|error| respell(&dialect, error))?;
    Ok(Json(json!({"input_tokens": tokens})))
}

pub(super) fn error(error: &Error, status: StatusCode) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        400..500 => "invalid_request_error",
        _ => "api_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.to_string()}})
}
