//! `/v1/models`, in one shape that both OpenAI's and Anthropic's SDKs read.

use axum::Json;
use axum::extract::State;
use drover_agent::ModelCard;
use drover_chat::{Error, ErrorKind};
use serde_json::{Value, json};

use super::json::quote;
use super::query::Id;
use crate::Service;
use crate::failure::Failure;

pub(super) async fn list(State(service): State<Service>) -> Json<Value> {
    let cards = service.agent().list_models().await;
    Json(json!({
        "object": "list",
        "data": cards.iter().map(model).collect::<Value>(),
        "has_more": false,
        "first_id": cards.first().map(|card| &card.name),
        "last_id": cards.last().map(|card| &card.name),
    }))
}

pub(super) async fn retrieve(State(service): State<Service>, Id(name): Id) -> Result<Json<Value>, Failure> {
    match service.agent().list_models().await.iter().find(|card| card.name == name) {
        Some(card) => Ok(Json(model(card))),
        None => {
            let error = Error::new(ErrorKind::NotFound, format!("there is no model named {}", quote(&name)));
            Err(Error { field: Some("model".into()), ..error }.hint("GET /v1/models lists them").into())
        }
    }
}

/// A model's release date is unknown, which both APIs write as the epoch.
fn model(card: &ModelCard) -> Value {
    json!({
        "id": card.name,
        "backend": card.backend,
        "context_length": card.context,
        "state": card.state,
        // Anthropic's SDKs read `capabilities` as an object of their own features.
        "supports": card.capabilities,

        "object": "model",
        "created": 0,
        "owned_by": "drover",

        "type": "model",
        "created_at": "1970-01-01T00:00:00Z",
        "display_name": card.name,
        "lifecycle": "active",
        "max_input_tokens": card.context,
    })
}
