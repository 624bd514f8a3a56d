//! A stored response: its run's events, and the context that they are shown in.

use drover_chat::{Caller, Error, ErrorKind};
use drover_runs::{Run, RunId};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::reply::Reply;
use super::{input, items, request};
use crate::Service;
use crate::admission::Permit;
use crate::failure::failed;
use crate::http::exchange::{Dialect, respell, write};
use crate::http::frames::Frames;
use crate::http::json::Object;

/// The text, and the values that are parsed from it.
const COPIES: usize = 4;

/// Part of the state folder's format.
#[derive(Serialize, Deserialize)]
struct Context<Input> {
    /// Its `input` has only the items that declare tools, so that the output can be shown without parsing the rest.
    body: Map<String, Value>,
    /// The whole conversation, so that a response lasts whether or not the earlier ones do.
    input: Input,
}

pub(super) struct Stored {
    pub run: Run,
    pub body: Map<String, Value>,
    input: Box<RawValue>,
}

/// What [`Stored::load`] reads. `history` comes before the body's own `input`.
pub(super) fn context(mut body: Map<String, Value>, mut input: Vec<Value>, run: &RunId) -> String {
    match body.remove("input") {
        Some(Value::Array(own)) => input.extend(own),
        Some(Value::String(text)) => input.push(json!({"role": "user", "content": text})),
        _ => {}
    }
    for (index, item) in input.iter_mut().enumerate().filter(|(_, item)| !item["id"].is_string()) {
        item["id"] = items::id(item, run, format_args!("i{index}"));
    }
    let declares = |item: &&Value| input::DECLARING.iter().any(|kind| item["type"] == *kind);
    body.insert("input".into(), input.iter().filter(declares).cloned().collect());
    serde_json::to_string(&Context { body, input }).unwrap_or_default()
}

impl Stored {
    pub async fn find(service: &Service, caller: &Caller, id: &RunId) -> Result<Run, Error> {
        let run = service.0.runs.get(caller, id).await?;
        if run.api == Reply::API {
            return Ok(run);
        }
        Err(Error::new(ErrorKind::NotFound, "that run did not come through /v1/responses")
            .hint(format!("find it at /v1/runs/{id}")))
    }

    pub async fn load(service: &Service, permit: &Permit, id: &RunId) -> Result<Self, Error> {
        let run = Self::find(service, permit.caller(), id).await?;
        let Context { body, input } =
            serde_json::from_str(&service.0.runs.context(&run).await?).map_err(failed)?;
        Ok(Self { run, body, input })
    }

    pub fn input_bytes(&self) -> usize {
        self.input.get().len()
    }

    pub fn input(&self, permit: &Permit) -> Result<Vec<Value>, Error> {
        permit.charge(self.input_bytes() * COPIES)?;
        serde_json::from_str(self.input.get()).map_err(failed)
    }

    /// Before its first event.
    pub fn reply(&self) -> Result<Reply, Error> {
        let body = Object::root(&self.body);
        Reply::new(&body, request::read(&body, &[])?.1, &self.run, true)
    }

    /// The response as it stood when it was loaded.
    pub async fn response(&self, service: &Service) -> Result<Value, Error> {
        let (mut reply, out) = (self.reply()?, &mut Frames::discarded());
        let subscription = service.0.runs.attach(&self.run.caller, &self.run.id, 0).await?;
        let mut events = subscription.take(self.run.events as usize);
        while let Some(event) = events.next().await {
            match event?.item {
                Ok(event) => drop(write(&mut reply, event, out)),
                Err(error) => reply.fail(&respell(&reply, error), out),
            }
        }
        Ok(reply.whole())
    }
}
