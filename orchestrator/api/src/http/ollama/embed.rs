//! `/api/embed`, and the older `/api/embeddings`.

use std::time::Instant;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use drover_chat::{EmbedInput, EmbedRequest, Error};
use serde::Serialize;

use super::{allowed, load_or_unload, options};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::http::body::JsonBody;
use crate::http::embeddings::respond;
use crate::http::json::Object;

/// Not a `Value`, which would write each number with the digits of an `f64`.
#[derive(Serialize)]
struct Several {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: u64,
    prompt_eval_count: u32,
}

#[derive(Serialize)]
struct One {
    embedding: Vec<f32>,
}

pub(super) async fn several(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Response, Failure> {
    let texts = match body.root().get("input") {
        Some(input) if input.value.is_array() => input.parse()?,
        _ => unless_empty(&body.root(), "input")?,
    };
    let several = embed(&service, &permit, body, texts).await?;
    respond(move || serde_json::to_vec(&several)).await
}

pub(super) async fn one(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Response, Failure> {
    let texts = unless_empty(&body.root(), "prompt")?;
    let embedding = embed(&service, &permit, body, texts).await?.embeddings.pop().unwrap_or_default();
    respond(move || serde_json::to_vec(&One { embedding })).await
}

fn unless_empty(body: &Object, key: &str) -> Result<Vec<String>, Error> {
    Ok(Vec::from_iter(body.optional::<String>(key)?.filter(|text| !text.is_empty())))
}

/// Without texts, it loads the model.
async fn embed(
    service: &Service,
    permit: &Permit,
    body: JsonBody,
    texts: Vec<String>,
) -> Result<Several, Error> {
    let (began, root) = (Instant::now(), body.root());
    let (model, keep_alive): (String, _) = (root.or_default("model")?, options::keep_alive(&root)?);
    let request = EmbedRequest {
        model: model.clone(),
        inputs: texts.into_iter().map(EmbedInput::Text).collect(),
        dimensions: root.optional("dimensions")?.filter(|count| *count > 0),
        truncate: root.optional("truncate")?.unwrap_or(true),
        keep_alive: allowed(permit, keep_alive),
        ..EmbedRequest::default()
    };
    drop(body);
    let (embeddings, prompt_eval_count) = if request.inputs.is_empty() {
        load_or_unload(service, permit, &model, keep_alive).await.map(|_| (Vec::new(), 0))?
    } else {
        let done = service.embed(permit, request).await?;
        let tokens = done.tokens();
        (done.vectors.into_iter().map(|vector| vector.values).collect(), tokens)
    };
    Ok(Several { model, embeddings, total_duration: began.elapsed().as_nanos() as u64, prompt_eval_count })
}
