//! Creating a response, and what can be done with a stored one.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use drover_chat::{Error, ErrorKind};
use drover_runs::{Run, RunId};
use serde_json::{Value, json};

use super::history::{self, History};
use super::reply::{Reply, response_id};
use super::request;
use super::stored::{self, Stored};
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::http::body::JsonBody;
use crate::http::exchange::{self, Dialect, respell, run_header, stream_at_once};
use crate::http::json::Object;
use crate::http::query::{Id, Query};
use crate::service::events_of;

pub(in crate::http) async fn create(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    JsonBody(mut map): JsonBody,
) -> Result<Response, Failure> {
    history::resolve_references(&service, &permit, &mut map).await?;
    let History { items, chain } = history::previous(&service, &permit, &mut map).await?;
    let (body, earlier) = (Object::root(&map), items.iter().filter_map(Value::as_object).map(Object::root));
    let (streams, store) = (body.or_default("stream")?, body.optional("store")?.unwrap_or(true));
    let (mut request, toolset) = request::read(&body, &Vec::from_iter(earlier))?;
    if !toolset.warnings.is_empty() {
        tracing::warn!("/v1/responses: {}", toolset.warnings.join("; "));
    }
    let mut run = Run { is_brief: !store, ..Run::new(Reply::API, &request) };
    let is_stored = request.background || store && service.0.runs.stores();
    let mut reply = Reply::new(&body, toolset, &run, is_stored)?;
    request.sees_approvals = reply.sees_approvals();
    request.storage.chain = chain.as_ref().map(|chain| chain.digits().into());
    run.chain = chain.unwrap_or(run.chain);

    let copies = reply.logprob_copies();
    if !is_stored {
        drop((map, items));
        return exchange::reply(reply, service.respond(&permit, request, copies), streams).await;
    }
    let (context, header) = (stored::context(map, items, &run.id), run_header(&run));
    if !request.background {
        let events = service.respond_and_store(&permit, request, (run, context), copies);
        return Ok((header, exchange::reply(reply, events, streams).await?).into_response());
    }
    let started = service.start(&permit, request, (run, context), copies).await;
    let (run, subscription) = started.map_err(|error| respell(&reply, error))?;
    reply.started(run.model, 0);
    let body = if streams {
        stream_at_once(reply, events_of(subscription))
    } else {
        Json(reply.whole()).into_response()
    };
    Ok((header, body).into_response())
}

pub(in crate::http) async fn retrieve(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
    query: Query,
) -> Result<Response, Failure> {
    let stored = Stored::load(&service, &permit, &RunId::parse(&id)?).await?;
    if query.parse("stream", "true or false")? != Some(true) {
        return Ok(Json(stored.response(&service).await?).into_response());
    }
    only_background(&stored.run, "streamed again")?;
    let after: Option<i64> = query.parse("starting_after", "a sequence number")?;
    let mut reply = stored.reply()?;
    reply.skip_to(after.map_or(0, |after| after.saturating_add(1).max(0) as u64));
    let subscription = service.0.runs.attach(permit.caller(), &stored.run.id, 0).await?;
    Ok(stream_at_once(reply, events_of(subscription)))
}

pub(in crate::http) async fn cancel(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    let mut stored = Stored::load(&service, &permit, &RunId::parse(&id)?).await?;
    only_background(&stored.run, "cancelled here")?;
    stored.run = service.0.runs.cancel(permit.caller(), &stored.run.id).await?;
    Ok(Json(stored.response(&service).await?))
}

pub(in crate::http) async fn delete(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
) -> Result<Json<Value>, Failure> {
    let run = Stored::find(&service, permit.caller(), &RunId::parse(&id)?).await?;
    service.0.runs.delete(permit.caller(), &run.id).await?;
    Ok(Json(json!({"id": response_id(&run.id), "object": "response.deleted", "deleted": true})))
}

pub(in crate::http) async fn input_items(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    Id(id): Id,
    query: Query,
) -> Result<Json<Value>, Failure> {
    let limit = query.limit(20, 1..=100)?;
    let items = Stored::load(&service, &permit, &RunId::parse(&id)?).await?.input(&permit)?;
    Ok(Json(query.page(items.into_iter().map(in_full).collect(), limit)?))
}

/// A request may abbreviate a message, and a list may not.
fn in_full(mut item: Value) -> Value {
    if item["type"].is_null() {
        item["type"] = "message".into();
    }
    if let (true, Some(text)) = (item["type"] == "message", item["content"].as_str()) {
        item["content"] = match item["role"] == "assistant" {
            true => json!([{"type": "output_text", "text": text, "annotations": []}]),
            false => json!([{"type": "input_text", "text": text}]),
        };
    }
    if item["status"].is_null() {
        item["status"] = "completed".into();
    }
    item
}

fn only_background(run: &Run, done: &str) -> Result<(), Error> {
    let error = Error::new(ErrorKind::InvalidRequest, format!("only a background response can be {done}"));
    if run.background { Ok(()) } else { Err(error.hint("create it with `background: true`")) }
}
