//! Reads server-sent events as JSON, in bounded memory and linear time.

use std::collections::VecDeque;

use drover_chat::Error;
use serde_json::Value;

use crate::endpoint::Response;

/// A fetched document arrives in one frame.
const MAX_FRAME_BYTES: usize = 32 << 20;
/// A token takes some 300 bytes, so this is far beyond any model's output.
const MAX_STREAM_BYTES: usize = 256 << 20;

pub(crate) struct Frames<'a> {
    response: Response<'a>,
    decoder: Decoder,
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
        Ok(Self { response, decoder: Decoder::default(), received: 0, ended: false, done: false })
    }

    /// The next object. An error frame, in either API's form, is an error.
    pub(crate) async fn next(&mut self) -> Result<Option<Value>, Error> {
        while !self.done {
            match self.decoder.ready.pop_front() {
                Some(frame) if frame.data.trim_ascii() == b"[DONE]" => self.done = true,
                Some(frame) => return self.parse(&frame).map(Some),
                None if self.ended => break,
                None => self.receive().await?,
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<(), Error> {
        let mut piece = Vec::new();
        self.ended = !self.response.read(&mut piece).await?;
        // Some servers leave out the last blank line.
        self.decoder.push(if self.ended { b"\n\n" } else { &piece });
        self.received += piece.len();
        let frame = self.decoder.line.len() + self.decoder.frame.data.len();
        if frame > MAX_FRAME_BYTES || self.received > MAX_STREAM_BYTES {
            return Err(self
                .response
                .endpoint()
                .failed("sent more than 32 MiB in an event, or 256 MiB in all"));
        }
        Ok(())
    }

    fn parse(&self, frame: &Frame) -> Result<Value, Error> {
        let data = String::from_utf8_lossy(&frame.data);
        let endpoint = self.response.endpoint();
        match serde_json::from_str(&data) {
            _ if frame.event == "error" => Err(self.response.complaint(&data)),
            Ok(Value::Object(mut object)) => {
                let kind = object.entry("type").or_insert_with(|| frame.event.as_str().into());
                if *kind == "error" || object.get("error").is_some_and(|error| !error.is_null()) {
                    return Err(self.response.complaint(&data));
                }
                if let Some(failed) = object.get("response").filter(|response| response["status"] == "failed")
                {
                    return Err(self.response.complaint(&failed.to_string()));
                }
                Ok(Value::Object(object))
            }
            _ if self.ended => Err(endpoint.cut_short()),
            _ => Err(endpoint.failed("sent an event that is not a JSON object")),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Frame {
    event: String,
    data: Vec<u8>,
}

#[derive(Default)]
struct Decoder {
    line: Vec<u8>,
    after_cr: bool,
    frame: Frame,
    ready: VecDeque<Frame>,
}

impl Decoder {
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                b'\n' if self.after_cr => {}
                b'\n' | b'\r' => self.end_line(),
                _ => self.line.push(byte),
            }
            self.after_cr = byte == b'\r';
        }
    }

    fn end_line(&mut self) {
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        if line.is_empty() {
            let frame = std::mem::take(&mut self.frame);
            if !frame.data.trim_ascii().is_empty() {
                self.ready.push_back(frame);
            }
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.frame.data.extend_from_slice(data);
            self.frame.data.push(b'\n');
        } else if let Some(event) = line.strip_prefix(b"event:") {
            self.frame.event = String::from_utf8_lossy(event.trim_ascii()).into_owned();
        }
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_and_line_ending_gives_the_same_frames() {
        let stream = "\u{feff}event: a\ndata:{\"é\":\ndata: 1}\n\n: ping\n\nid: 7\ndata: [DONE]\n\n";
        let expected = [
            Frame { event: "a".into(), data: "{\"é\":\n 1}\n".into() },
            Frame { event: String::new(), data: " [DONE]\n".into() },
        ];
        for ending in ["\n", "\r\n", "\r"] {
            for size in 1..stream.len() {
                let mut decoder = Decoder::default();
                stream.replace('\n', ending).as_bytes().chunks(size).for_each(|piece| decoder.push(piece));
                assert_eq!(decoder.ready, expected, "{ending:?} in pieces of {size}");
            }
        }
    }
}
