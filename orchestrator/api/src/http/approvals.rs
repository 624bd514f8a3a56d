//! `/v1/approvals/{id}`.

use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::body::JsonBody;
use super::query::Id;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

pub(super) async fn answer(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    let approve = body.root().required("approve")?;
    service.approve(permit.caller(), &id, approve).await?;
    Ok(Json(json!({"approval_id": id, "approve": approve})))
}
