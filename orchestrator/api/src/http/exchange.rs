//! One request and its reply, streamed or whole, in any dialect.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use drover_chat::{Error, ErrorKind, Event, Request};
use drover_runs::Run;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::body::JsonBody;
use super::frames::{self, Frames, KEEP_ALIVE};
use super::json::Object;
use crate::Service;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::relay::{Events, unfinished};
use crate::service::events_of;

/// How long a stream's headers wait for the model to accept the request, so that a refusal can be a 4xx.
const HOLD_HEADERS: Duration = Duration::from_secs(10);

/// Writes one API's reply. A whole reply is the same writer with its frames discarded, so the two agree.
pub(super) trait Dialect: Sized + Send + 'static {
    /// Names the API in a stored run.
    const API: &str;
    /// Of a stream.
    const CONTENT_TYPE: &str = frames::SSE;

    fn read(body: &Object) -> Result<(Request, Self), Error>;

    /// This API's name for one of [`Request`]'s fields, where it has its own.
    fn spelling(&self, field: &str) -> Option<&'static str>;

    /// The model has accepted the request. This comes before [`open`](Self::open), unless the wait was long.
    fn started(&mut self, model: String, prompt_tokens: u32);

    /// How often it holds all of the reply's log probabilities as JSON, at most.
    fn logprob_copies(&self) -> usize {
        0
    }

    fn open(&mut self, out: &mut Frames);

    fn event(&mut self, event: Event, out: &mut Frames);

    fn keep_alive(&mut self, out: &mut Frames) {
        out.comment();
    }

    /// Ends a stream that has been opened.
    fn fail(&mut self, error: &Error, out: &mut Frames);

    fn error(error: &Error) -> Value {
        super::openai::error(error)
    }

    /// The body, after `Finish`.
    fn whole(self) -> Value;
}

pub(super) async fn exchange<D: Dialect>(
    State(service): State<Service>,
    Extension(permit): Extension<Permit>,
    body: JsonBody,
) -> Result<Response, Failure> {
    let streams = body.root().or_default("stream")?;
    let (request, dialect) = D::read(&body.root())?;
    drop(body);
    answer(&service, &permit, request, dialect, streams).await
}

pub(super) async fn answer<D: Dialect>(
    service: &Service,
    permit: &Permit,
    request: Request,
    dialect: D,
    streams: bool,
) -> Result<Response, Failure> {
    if !request.background {
        let events = service.respond(permit, request, dialect.logprob_copies());
        return reply(dialect, events, streams).await;
    }
    let stored = (Run::new(D::API, &request), String::new());
    let started = service.start(permit, request, stored, dialect.logprob_copies()).await;
    let (run, subscription) = started.map_err(|error| respell(&dialect, error))?;
    let events = events_of(subscription);
    let response = if streams { streamed(dialect, events).await } else { whole_later(dialect, events).await };
    // The run exists, so sending the request again would make a second.
    Ok((run_header(&run), response.map_err(|failure| failure.forbid_retry(true))).into_response())
}

pub(super) fn run_header(run: &Run) -> [(&'static str, String); 1] {
    [("x-run-id", run.id.to_string())]
}

pub(super) async fn reply(dialect: impl Dialect, events: Events, streams: bool) -> Result<Response, Failure> {
    if streams {
        streamed(dialect, events).await
    } else {
        Ok(Json(whole(dialect, events).await?).into_response())
    }
}

/// The headers wait for the end, so that any error has its status.
async fn whole(mut dialect: impl Dialect, mut events: Events) -> Result<Value, Failure> {
    let mut tool_ran = false;
    loop {
        let event = events.next().await.unwrap_or_else(|| Err(unfinished()));
        let event = event.map_err(|error| Failure::from(respell(&dialect, error)).forbid_retry(tool_ran))?;
        tool_ran |= matches!(event, Event::ToolStart(_));
        if write(&mut dialect, event, &mut Frames::discarded()) {
            return Ok(dialect.whole());
        }
    }
}

/// The headers come early, so that a client whose connection breaks knows its run.
async fn whole_later<D: Dialect>(mut dialect: D, events: Events) -> Result<Response, Failure> {
    let events = accepted(&mut dialect, events).await?;
    let body = whole(dialect, events).map(|body| body.unwrap_or_else(|failure| D::error(&failure.error)));
    let body = Body::from_stream(body.map(|body| body.to_string()).never_error().into_stream());
    Ok(([("content-type", "application/json")], body).into_response())
}

async fn streamed(mut dialect: impl Dialect, events: Events) -> Result<Response, Failure> {
    let events = accepted(&mut dialect, events).await?;
    Ok(stream_at_once(dialect, events))
}

async fn accepted(dialect: &mut impl Dialect, mut events: Events) -> Result<Events, Failure> {
    match timeout(HOLD_HEADERS, events.try_next()).await {
        Ok(Err(error)) => return Err(respell(dialect, error).into()),
        Ok(Ok(Some(Event::Started { model, prompt_tokens }))) => dialect.started(model, prompt_tokens),
        Ok(Ok(other)) => events = stream::iter(other.map(Ok)).chain(events).boxed(),
        Err(_still_waiting) => {}
    }
    Ok(events)
}

pub(super) fn stream_at_once<D: Dialect>(mut dialect: D, mut events: Events) -> Response {
    frames::response(
        D::CONTENT_TYPE,
        async_stream::stream! {
            let mut out = Frames::streamed();
            dialect.open(&mut out);
            let mut due = Instant::now() + KEEP_ALIVE;
            let mut ended = false;
            loop {
                // The clock runs from the last frame, because a dialect drops some events.
                if let Some(frames) = out.take() {
                    yield frames;
                    due = Instant::now() + KEEP_ALIVE;
                }
                if ended {
                    break;
                }
                match timeout_at(due, events.next()).await.map(|next| next.unwrap_or_else(|| Err(unfinished()))) {
                    Ok(Ok(event)) => ended = write(&mut dialect, event, &mut out),
                    Ok(Err(error)) => {
                        dialect.fail(&respell(&dialect, error), &mut out);
                        ended = true;
                    }
                    Err(_quiet) => dialect.keep_alive(&mut out),
                }
            }
        },
    )
}

/// Returns whether the event was the last.
pub(super) fn write(dialect: &mut impl Dialect, event: Event, out: &mut Frames) -> bool {
    let last = matches!(event, Event::Finish(_));
    if let Event::Started { model, prompt_tokens } = &event {
        dialect.started(model.clone(), *prompt_tokens);
    }
    dialect.event(event, out);
    last
}

/// Names the field at fault as the client spelled it.
pub(super) fn respell(dialect: &impl Dialect, mut error: Error) -> Error {
    if let ErrorKind::ContextOverflow { .. } = error.kind {
        // Clients match on this message, so it stays as it is.
        error.field = Some(dialect.spelling("messages").unwrap_or("messages").into());
    } else if let Some(field) = error.field.take() {
        let spelled = dialect.spelling(&field).unwrap_or(&field);
        error.message = error.message.replace(&format!("`{field}`"), &format!("`{spelled}`"));
        // Anthropic's errors have no place for the field but the message.
        if !error.message.contains(spelled) {
            error.message = format!("`{spelled}`: {}", error.message);
        }
        error.field = Some(spelled.into());
    }
    error
}

#[cfg(test)]
mod tests;
