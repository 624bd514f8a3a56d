//! OpenAI's `/v1/embeddings`.

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use drover_chat::{EmbedInput, EmbedRequest, Embeddings, Error};
use serde::Serialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::json::{Field, FromField, Object};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::failure::failed;

pub(super) async fn create(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Response, Failure> {
    let (request, as_base64) = read(&body.root())?;
    drop(body);
    let embeddings = service.embed(&permit, request).await?;
    respond(move || write(&embeddings, as_base64)).await
}

/// Writes on a blocking thread, since millions of numbers would hold up other streams.
pub(super) async fn respond(
    write: impl FnOnce() -> serde_json::Result<Vec<u8>> + Send + 'static,
) -> Result<Response, Failure> {
    let written = tokio::task::spawn_blocking(write).await.map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], written.map_err(failed)?).into_response())
}

fn read(body: &Object) -> Result<(EmbedRequest, bool), Error> {
    let as_base64 = match body.optional("encoding_format")? {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => return Err(body.unsupported("encoding_format", "float or base64")),
    };
    let input: Field = body.required("input")?;
    let inputs = match input.value {
        Value::Array(items) if !items.first().is_some_and(Value::is_number) => input.parse()?,
        _ => vec![input.parse()?],
    };
    let request = EmbedRequest {
        model: body.or_default("model")?,
        inputs,
        dimensions: body.optional("dimensions")?,
        truncate: body.or_default("truncate")?,
        ..EmbedRequest::default()
    };
    Ok((request, as_base64))
}

impl FromField<'_> for EmbedInput {
    fn from_field(field: Field) -> Result<Self, Error> {
        match field.value {
            Value::String(text) => Ok(Self::Text(text.clone())),
            Value::Array(_) => field.parse().map(Self::Tokens),
            _ => Err(field.expected("a string or an array")),
        }
    }
}

/// Not a [`Value`], which would write each number with the digits of an `f64`.
#[derive(Serialize)]
struct List<'a> {
    object: &'static str,
    data: Vec<Item<'a>>,
    model: &'a str,
    usage: Value,
}

#[derive(Serialize)]
struct Item<'a> {
    object: &'static str,
    index: usize,
    embedding: Vector<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    /// Of little-endian `f32`s.
    Base64(String),
}

fn write(embeddings: &Embeddings, as_base64: bool) -> serde_json::Result<Vec<u8>> {
    let data = embeddings.vectors.iter().enumerate().map(|(index, vector)| {
        let embedding = if as_base64 {
            let bytes: Vec<u8> = vector.values.iter().flat_map(|value| value.to_le_bytes()).collect();
            Vector::Base64(BASE64_STANDARD.encode(bytes))
        } else {
            Vector::Floats(&vector.values)
        };
        Item { object: "embedding", index, embedding, truncated: vector.truncated }
    });
    let usage = json!({"prompt_tokens": embeddings.tokens(), "total_tokens": embeddings.tokens()});
    serde_json::to_vec(&List { object: "list", data: data.collect(), model: &embeddings.model, usage })
}
