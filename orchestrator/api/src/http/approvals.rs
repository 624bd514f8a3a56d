//! `/v1/approvals/{id}`.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::body::JsonBody;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

pub(super) async fn answer(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    id: Result<Path<String>, PathRejection>,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    // An id that is not even text is as unknown as any other.
    let id = id.map(|Path(id)| id).unwrap_or_default();
    let approve = body.root().required("approve")?;
    service.agent().approve(permit.caller(), &id, approve)?;
    Ok(Json(json!({"approval_id": id, "approve": approve})))
}
