//! `/v1/rerank`, in the shape that Jina, Cohere, vLLM and llama-server share.

use axum::extract::State;
use axum::{Extension, Json};
use drover_chat::{Error, Ranked, RerankRequest};
use serde_json::{Value, json};

use super::body::JsonBody;
use super::json::{Field, FromField, Object};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;

struct Document(String);

pub(super) async fn create(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Json<Value>, Failure> {
    let (request, returns_documents) = read(&body.root())?;
    drop(body);
    let documents = if returns_documents { request.documents.clone() } else { Vec::new() };
    let ranking = service.rerank(&permit, request).await?;
    let result = |&Ranked { index, score, truncated }: &Ranked| {
        let mut result = json!({"index": index, "relevance_score": score});
        if let Some(text) = documents.get(index as usize) {
            result["document"] = json!({"text": text});
        }
        if truncated {
            result["truncated"] = true.into();
        }
        result
    };
    Ok(Json(json!({
        "object": "list",
        "model": ranking.model,
        "results": ranking.results.iter().map(result).collect::<Vec<_>>(),
        "usage": {"prompt_tokens": ranking.tokens, "total_tokens": ranking.tokens},
    })))
}

fn read(body: &Object) -> Result<(RerankRequest, bool), Error> {
    let documents: Vec<Document> = body.required("documents")?;
    let request = RerankRequest {
        model: body.or_default("model")?,
        query: body.required("query")?,
        documents: documents.into_iter().map(|Document(text)| text).collect(),
        top_n: body.optional("top_n")?,
        truncate: body.or_default("truncate")?,
        ..RerankRequest::default()
    };
    Ok((request, body.or_default("return_documents")?))
}

impl FromField<'_> for Document {
    fn from_field(field: Field) -> Result<Self, Error> {
        match field.value {
            Value::String(text) => Ok(Self(text.clone())),
            Value::Object(_) => field.parse::<Object>()?.required("text").map(Self),
            _ => Err(field.expected("a string, or an object with `text`")),
        }
    }
}
