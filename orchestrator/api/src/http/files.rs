//! `/v1/files`.

use axum::body::Body;
use axum::extract::multipart::MultipartRejection;
use axum::extract::{Multipart, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use drover_chat::{Error, ErrorKind};
use drover_tools::StoredFile;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::query::{Id, Query};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

pub(super) const MAX_BODY_BYTES: usize = 256 << 20;
/// As it was received, in the form's parser, and as the file.
pub(super) const COPIES: usize = 3;
const MAX_FIELDS: usize = 32;
const MAX_LISTED: usize = 10_000;
const CHUNK_BYTES: usize = 256 << 10;
/// No browser finds a script in these. Every other file is served as plain bytes.
const HARMLESS_TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];

pub(super) async fn upload(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    query: Query,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Json<Value>, Failure> {
    let mut form = form.map_err(|error| bad_form(&error.body_text()))?;
    let (mut session, mut purpose) = (query.text("session_id").map(String::from), "user_data".to_owned());
    let mut file = None;
    for _ in 0..MAX_FIELDS {
        let Some(field) = form.next_field().await.map_err(|it| bad_form(&it.body_text()))? else { break };
        let (key, name) = (field.name().unwrap_or_default().to_owned(), field.file_name().map(String::from));
        let bytes = field.bytes().await.map_err(|error| bad_form(&error.body_text()))?;
        match key.as_str() {
            "file" if file.is_some() => return Err(bad_form("it has several files").into()),
            "file" => file = Some((name.unwrap_or_default(), bytes)),
            "session_id" => session = Some(String::from_utf8_lossy(&bytes).into()),
            "purpose" => purpose = String::from_utf8_lossy(&bytes).into(),
            _ => {}
        }
    }
    let (name, content) = file.ok_or_else(|| bad_form("it has no `file`"))?;
    let session = session.ok_or_else(|| {
        Error::invalid(
            "session_id",
            "`session_id` is required, since a file goes into a session's work folder",
        )
        .hint("choose any name, and send it with the requests too; in OpenAI's SDKs it goes in `extra_body`")
    })?;
    let file = service
        .files(&permit, move |files, caller| files.upload(caller, &session, &name, &purpose, &content));
    Ok(Json(object(&file.await?)))
}

pub(super) async fn list(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    query: Query,
) -> Result<Json<Value>, Failure> {
    let (limit, session) =
        (query.limit(MAX_LISTED, 1..=MAX_LISTED)?, query.text("session_id").map(String::from));
    let files =
        service.files(&permit, move |files, caller| Ok(files.list(caller, session.as_deref()))).await?;
    let is_wanted = |file: &Value| query.text("purpose").is_none_or(|purpose| file["purpose"] == purpose);
    Ok(Json(query.page(files.iter().map(object).filter(is_wanted).collect(), limit)?))
}

pub(super) async fn retrieve(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    Ok(Json(object(&service.files(&permit, move |files, caller| files.open(caller, &id)).await?.0)))
}

pub(super) async fn delete(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    let id = service.files(&permit, move |files, caller| files.delete(caller, &id).map(|()| id)).await?;
    Ok(Json(json!({"id": id, "object": "file", "deleted": true})))
}

/// A model wrote it, so it must never run as a page of the service's origin.
pub(super) async fn content(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Response, Failure> {
    let (StoredFile { card, .. }, file) =
        service.files(&permit, move |files, caller| files.open(caller, &id)).await?;
    let name = utf8_percent_encode(card.name.rsplit('/').next().unwrap_or_default(), NON_ALPHANUMERIC);
    let media_type = HARMLESS_TYPES.into_iter().find(|it| *it == card.media_type);
    let headers = [
        ("content-type", media_type.unwrap_or("application/octet-stream").to_owned()),
        ("content-length", card.bytes.to_string()),
        ("content-disposition", format!("attachment; filename*=UTF-8''{name}")),
        ("content-security-policy", "default-src 'none'; sandbox".into()),
        ("x-content-type-options", "nosniff".into()),
        ("cache-control", "no-store".into()),
    ];
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
    Ok((headers, Body::from_stream(chunks)).into_response())
}

fn object(StoredFile { card, created_ms, purpose, .. }: &StoredFile) -> Value {
    json!({
        "id": card.id, "object": "file", "filename": card.name, "bytes": card.bytes, "media_type": card.media_type,
        "created_at": created_ms / 1000, "status": "processed",
        "purpose": if purpose.is_empty() { "assistants_output" } else { purpose },
    })
}

fn bad_form(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, format!("the request body is not a form with one file: {problem}"))
        .hint("send multipart/form-data, as `curl -F file=@data.csv -F session_id=mine` does")
}
