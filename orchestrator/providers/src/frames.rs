//! Reads server-sent events as JSON, in bounded memory.

use std::convert::Infallible;

use bytes::Bytes;
use drover_chat::Error;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use crate::endpoint::Response;

/// A fetched document arrives in one frame.
const MAX_FRAME_BYTES: usize = 32 << 20;
/// A token takes some 300 bytes, so this is far beyond any model's output.
const MAX_STREAM_BYTES: usize = 256 << 20;

pub(crate) struct Frames<'a> {
    response: Response<'a>,
    /// What goes in here comes out of `events`.
    lines: UnboundedSender<Result<Bytes, Infallible>>,
    events: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// Bytes since the last event, and in all.
    pending: usize,
    received: usize,
    ended: bool,
    /// Whether OpenAI's `[DONE]` ended the stream.
    pub(crate) done: bool,
}

impl<'a> Frames<'a> {
    pub(crate) async fn new(mut response: Response<'a>) -> Result<Self, Error> {
        if ["application/json", "text/html"].iter().any(|kind| response.content_type().starts_with(kind)) {
            let body = response.text().await?;
            let hint = "that is not an event stream: check `base_url`, and that the server can stream";
            return Err(response.complaint(&body).hint(hint));
        }
        let (lines, receiver) = unbounded();
        let events = SseStream::from_bytes_stream(receiver).boxed();
        Ok(Self { response, lines, events, pending: 0, received: 0, ended: false, done: false })
    }

    /// The next object. An error frame, in either API's form, is an error.
    pub(crate) async fn next(&mut self) -> Result<Option<Value>, Error> {
        while !self.done {
            match self.events.next().now_or_never().flatten() {
                Some(Ok(Sse { event, data, .. })) => {
                    self.pending = 0;
                    match data.as_deref().unwrap_or_default().trim() {
                        "" => {}
                        "[DONE]" => self.done = true,
                        data => return self.parse(&event.unwrap_or_default(), data).map(Some),
                    }
                }
                Some(Err(sse_stream::Error::Utf8Parse(_))) => return Err(self.malformed()),
                // The standard has a client skip a line that it does not know.
                Some(Err(_)) => {}
                None if self.ended => break,
                None => self.receive().await?,
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<(), Error> {
        let mut piece = Vec::new();
        self.ended = !self.response.read(&mut piece).await?;
        (self.pending, self.received) = (self.pending + piece.len(), self.received + piece.len());
        // Some servers leave out the last blank line.
        let piece = if self.ended { Bytes::from_static(b"\n\n") } else { piece.into() };
        // Line by line, since the parser drops the rest of a piece after one that it does not know.
        for line in piece.split_inclusive(|&byte| byte == b'\n') {
            let _ = self.lines.unbounded_send(Ok(piece.slice_ref(line)));
        }
        if self.pending > MAX_FRAME_BYTES || self.received > MAX_STREAM_BYTES {
            return Err(self
                .response
                .endpoint()
                .failed("sent more than 32 MiB in an event, or 256 MiB in all"));
        }
        Ok(())
    }

    fn parse(&self, event: &str, data: &str) -> Result<Value, Error> {
        match serde_json::from_str(data) {
            _ if event == "error" => Err(self.response.complaint(data)),
            Ok(Value::Object(mut object)) => {
                let kind = object.entry("type").or_insert_with(|| event.into());
                if *kind == "error" || object.get("error").is_some_and(|error| !error.is_null()) {
                    return Err(self.response.complaint(data));
                }
                if let Some(failed) = object.get("response").filter(|response| response["status"] == "failed")
                {
                    return Err(self.response.complaint(&failed.to_string()));
                }
                Ok(Value::Object(object))
            }
            _ => Err(self.malformed()),
        }
    }

    fn malformed(&self) -> Error {
        let endpoint = self.response.endpoint();
        if self.ended {
            endpoint.cut_short()
        } else {
            endpoint.failed("sent an event that is not a JSON object")
        }
    }
}
