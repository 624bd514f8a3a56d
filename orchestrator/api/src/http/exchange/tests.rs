use axum::http::StatusCode;
use drover_chat::{Arguments, Finish, FinishReason, ToolCall, Usage};
use serde_json::json;

use super::*;
use crate::http::{anthropic, chat, completions, responses};

fn dialect<D: Dialect>(stream: bool) -> D {
    let read = |(key, value): (&str, Value)| {
        let body = json!({key: value, "stream": stream});
        D::read(&Object::root(body.as_object()?)).ok()
    };
    let bodies = [("messages", json!([{"role": "user", "content": "Hi"}])), ("prompt", json!("Hi"))];
    bodies.into_iter().find_map(read).unwrap().1
}

/// Each item comes this many seconds after the one before it.
fn timed(items: Vec<(u64, Result<Event, Error>)>) -> Events {
    let wait = |(seconds, item)| async move {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        item
    };
    stream::iter(items).then(wait).boxed()
}

fn started() -> Result<Event, Error> {
    Ok(Event::Started { model: "m".into(), prompt_tokens: 1 })
}

fn finish() -> Result<Event, Error> {
    Ok(Event::Finish(Finish {
        reason: FinishReason::Stop,
        usage: Usage::default(),
        timings: Default::default(),
        messages: Vec::new(),
    }))
}

async fn frames<D: Dialect>(events: Events) -> Vec<String> {
    let body = streamed(dialect::<D>(true), events).await.unwrap().into_body();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    str::from_utf8(&bytes).unwrap().split_terminator("\n\n").map(Into::into).collect()
}

#[tokio::test(start_paused = true)]
async fn a_refusal_within_ten_seconds_has_its_status() {
    let events = timed(vec![(9, Err(Error::context_overflow(9, 8)))]);
    let failure = streamed(dialect::<chat::Reply>(true), events).await.unwrap_err();
    assert_eq!(failure.into_response().status(), StatusCode::BAD_REQUEST);
}

#[tokio::test(start_paused = true)]
async fn a_later_refusal_is_the_last_frame() {
    async fn check<D: Dialect>(start: &str) {
        let frames = frames::<D>(timed(vec![(11, Err(Error::context_overflow(9, 8))), (0, finish())])).await;
        let last = frames.last().unwrap();
        assert!(
            last.starts_with(start) && last.contains("prompt is too long: 9 tokens > 8 maximum"),
            "{last}"
        );
    }
    check::<chat::Reply>(r#"data: {"error":"#).await;
    check::<completions::Reply>(r#"data: {"error":"#).await;
    check::<responses::Reply>("event: response.failed\n").await;
    check::<anthropic::Reply>("event: error\n").await;
}

#[tokio::test(start_paused = true)]
async fn keep_alives_flow_while_the_model_loads_and_while_it_prefills() {
    async fn count<D: Dialect>(keep_alive: &str) -> usize {
        let frames = frames::<D>(timed(vec![(31, started()), (30, finish())])).await;
        frames.iter().filter(|frame| frame.starts_with(keep_alive)).count()
    }
    assert_eq!(count::<chat::Reply>(": keep-alive").await, 10);
    assert_eq!(count::<completions::Reply>(": keep-alive").await, 10);
    assert_eq!(count::<anthropic::Reply>("event: ping\n").await, 10);
    assert_eq!(count::<responses::Reply>("event: response.in_progress\n").await, 1 + 10);
}

#[tokio::test(start_paused = true)]
async fn events_that_the_client_never_sees_do_not_hold_keep_alives_back() {
    let output = (2, Ok(Event::ToolOutput { tool_call_id: "c".into(), text: ".".into() }));
    let events = [vec![(0, started())], vec![output; 11], vec![(0, finish())]].concat();
    let frames = frames::<anthropic::Reply>(timed(events)).await;
    assert_eq!(frames.iter().filter(|frame| frame.starts_with("event: ping\n")).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_sdks_may_retry_only_before_a_tool_has_run() {
    async fn advice(before: Vec<Result<Event, Error>>, kind: ErrorKind) -> Option<String> {
        let items = before.into_iter().chain([Err(Error::new(kind, "failed"))]);
        let failure = whole(dialect::<chat::Reply>(false), stream::iter(items).boxed()).await.unwrap_err();
        Some(failure.into_response().headers().get("x-should-retry")?.to_str().unwrap().into())
    }
    let tool = Ok(Event::ToolStart(ToolCall::new("python", Arguments::new())));
    for kind in [ErrorKind::WorkerDied, ErrorKind::Overloaded, ErrorKind::Upstream, ErrorKind::Internal] {
        assert_eq!(advice(vec![started()], kind).await, None);
        assert_eq!(advice(vec![started(), tool.clone()], kind).await.as_deref(), Some("false"));
    }
}
