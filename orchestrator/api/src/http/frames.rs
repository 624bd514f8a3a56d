//! A stream's frames, server-sent events or lines of JSON, gathered into the next piece of a response's body.

use std::convert::Infallible;
use std::fmt::{Arguments, Write};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use serde_json::Value;

pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub(super) const NDJSON: &str = "application/x-ndjson";
pub(super) const SSE: &str = "text/event-stream; charset=utf-8";

pub(super) fn response(
    content_type: &'static str,
    pieces: impl Stream<Item = String> + Send + 'static,
) -> Response {
    let headers = [
        ("content-type", content_type),
        ("cache-control", "no-cache"),
        // Or nginx holds the frames back.
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(pieces.map(Ok::<_, Infallible>))).into_response()
}

/// Compact JSON never holds a line break, so each frame's data is one line.
pub(super) struct Frames(Option<String>);

impl Frames {
    pub fn streamed() -> Self {
        Self(Some(String::new()))
    }

    /// For a reply that is sent whole, and built by the same code.
    pub fn discarded() -> Self {
        Self(None)
    }

    pub fn data(&mut self, data: &Value) {
        self.write(format_args!("data: {data}\n\n"));
    }

    /// A frame whose `event:` line repeats the `type` in its data.
    pub fn typed(&mut self, data: &Value) {
        let name = data["type"].as_str().unwrap_or_default();
        self.write(format_args!("event: {name}\ndata: {data}\n\n"));
    }

    /// A browser that reconnects sends the last id in `Last-Event-ID`.
    pub fn numbered(&mut self, number: u64, data: &Value) {
        self.write(format_args!("id: {number}\ndata: {data}\n\n"));
    }

    pub fn line(&mut self, data: &Value) {
        self.write(format_args!("{data}\n"));
    }

    pub fn done(&mut self) {
        self.write(format_args!("data: [DONE]\n\n"));
    }

    pub fn comment(&mut self) {
        self.write(format_args!(": keep-alive\n\n"));
    }

    /// What was written since the last call, if anything.
    pub fn take(&mut self) -> Option<String> {
        self.0.as_mut().filter(|text| !text.is_empty()).map(std::mem::take)
    }

    fn write(&mut self, frame: Arguments) {
        if let Some(text) = &mut self.0 {
            // Writing to a string cannot fail.
            let _ = text.write_fmt(frame);
        }
    }
}
