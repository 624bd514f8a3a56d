//! What a request takes from stored responses: `previous_response_id`, and items by reference.

use std::collections::HashMap;

use drover_chat::units::show_size;
use drover_chat::{Error, ErrorKind};
use drover_runs::RunId;
use serde_json::{Map, Value};

use super::stored::Stored;
use crate::Service;
use crate::admission::{COPIES, Permit};
use crate::http::json::{Object, quote};

const KEY: &str = "previous_response_id";
const CUT_SHORT: &str =
    "Error: this call was cut short, because its response ended. It may have had some effect.";
/// Of a conversation's items as JSON, images included.
const MAX_BYTES: usize = 64 << 20;
/// Responses that one request's references may lead to.
const MAX_REFERRED: usize = 2000;

#[derive(Default)]
pub(super) struct History {
    pub items: Vec<Value>,
    /// The run in whose folder the tools go on working.
    pub chain: Option<RunId>,
}

/// Also gives `body` the folder that the previous response worked in, unless it names its own.
pub(super) async fn previous(
    service: &Service,
    permit: &Permit,
    body: &mut Map<String, Value>,
) -> Result<History, Error> {
    let Some(id) = Object::root(body).optional::<String>(KEY)?.filter(|id| !id.is_empty()) else {
        return Ok(History::default());
    };
    let loaded = async { Stored::load(service, permit, &RunId::parse(&id)?).await }.await;
    let stored = loaded.map_err(|error| about(error, KEY, &id))?;
    if !stored.run.has_ended() {
        return Err(Error::invalid(KEY, format!("`{KEY}` names a response that has not ended"))
            .hint("wait for it, or cancel it"));
    }
    if stored.input_bytes() > MAX_BYTES {
        let message = format!("the conversation of `{KEY}` is larger than {}", show_size(MAX_BYTES as u64));
        return Err(Error::invalid(KEY, message).hint("start a new one, with a summary"));
    }
    permit.charge(stored.input_bytes() * COPIES)?;
    let (mut items, mut response) = (stored.input(permit)?, stored.response(service).await?);
    // `_messages` is what the model saw, and so what is cached. A response that was cut off has only its output.
    if let Value::Array(appended) = response["_messages"].take() {
        items.extend(appended);
    } else if let Value::Array(output) = response["output"].take() {
        items.extend(output.into_iter().map(|mut item| {
            if item["type"] == "mcp_call" && item["output"].is_null() {
                item["output"] = CUT_SHORT.into();
            }
            item
        }));
    }
    let is_set = |body: &Map<String, Value>, key: &str| body.get(key).is_some_and(|value| !value.is_null());
    let inherited: &[&str] =
        if is_set(body, "workdir") { &["session_id"] } else { &["session_id", "workdir", "read_only"] };
    for &key in inherited {
        if let Some(value) = stored.body.get(key).filter(|_| !is_set(body, key)) {
            body.insert(key.into(), value.clone());
        }
    }
    Ok(History { items, chain: Some(stored.run.chain) })
}

/// Puts each item that `input` refers to in the place of its reference.
pub(super) async fn resolve_references(
    service: &Service,
    permit: &Permit,
    body: &mut Map<String, Value>,
) -> Result<(), Error> {
    let Some(Value::Array(input)) = body.get_mut("input") else { return Ok(()) };
    let (mut known, mut bytes) = (HashMap::new(), 0);
    for (index, item) in input.iter_mut().enumerate().filter(|(_, item)| is_reference(item)) {
        let (field, id) = (format!("input[{index}].id"), item["id"].as_str().unwrap_or_default());
        let found = find(service, permit, id, &mut known).await.map_err(|error| about(error, &field, id))?;
        let size = found.to_string().len();
        bytes += size;
        if bytes > MAX_BYTES || known.len() > MAX_REFERRED {
            let message = format!(
                "`input` refers to more than {MAX_REFERRED} responses, or {} of items",
                show_size(MAX_BYTES as u64)
            );
            return Err(Error::invalid("input", message).hint("shorten the conversation"));
        }
        permit.charge(size * COPIES)?;
        *item = found;
    }
    Ok(())
}

/// The API lets a reference leave its `type` out.
fn is_reference(item: &Value) -> bool {
    item["type"] == "item_reference"
        || item["type"].is_null() && item["role"].is_null() && item["id"].is_string()
}

/// `known` keeps each response's output.
async fn find(
    service: &Service,
    permit: &Permit,
    id: &str,
    known: &mut HashMap<RunId, Vec<Value>>,
) -> Result<Value, Error> {
    // Only a server tool's call has an id without its run's.
    let run = match service.0.runs.find_call(permit.caller(), id).await {
        Ok(run) => run,
        Err(_) => RunId::parse(id)?,
    };
    let with_id = |items: &[Value]| items.iter().find(|item| item["id"] == id).cloned();
    if let Some(item) = known.get(&run).and_then(|items| with_id(items)) {
        return Ok(item);
    }
    let stored = Stored::load(service, permit, &run).await?;
    let response = stored.response(service).await?;
    let lists = ["output", "_messages"].into_iter().filter_map(|key| response[key].as_array());
    let mut items = Vec::from_iter(lists.flatten().cloned());
    permit.charge(items.iter().map(|item| item.to_string().len()).sum())?;
    if with_id(&items).is_none() {
        items.extend(stored.input(permit)?);
    }
    let item = with_id(&items);
    known.insert(run, items);
    item.ok_or_else(|| Error::new(ErrorKind::NotFound, "its response has no such item"))
}

fn about(error: Error, field: &str, id: &str) -> Error {
    if error.kind != ErrorKind::NotFound {
        return error;
    }
    let message = format!("`{field}` is {}, and {}", quote(id), error.message);
    Error { message, field: Some(field.into()), ..error }
}
