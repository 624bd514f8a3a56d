//! Reads a request's JSON body, within limits.

use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use drover_chat::{Error, ErrorKind};
use futures::StreamExt;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::failure::Failure;
use super::json::Object;

const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 100;
/// A parsed value takes some fifty times the two bytes of `0,`, so size alone does not bound memory.
const MAX_VALUES: usize = 1_000_000;
/// The longest pause in the middle of a body.
const PATIENCE: Duration = Duration::from_secs(60);
/// A larger body is parsed off the threads that serve other streams.
const INLINE_BYTES: usize = 256 << 10;

/// A JSON object. `Content-Type` is not checked, because `curl -d` sends the wrong one.
pub(super) struct JsonBody(Map<String, Value>);

impl JsonBody {
    pub fn root(&self) -> Object<'_> {
        Object::root(&self.0)
    }
}

impl<S: Sync> FromRequest<S> for JsonBody {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let bytes = receive(request).await?;
        if bytes.len() <= INLINE_BYTES {
            return Ok(Self(parse(bytes)?));
        }
        let parsed = tokio::task::spawn_blocking(|| parse(bytes)).await;
        Ok(Self(parsed.map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))??))
    }
}

async fn receive(request: Request) -> Result<Vec<u8>, Failure> {
    let headers = request.headers();
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        let error = bad_body("is compressed").hint("send it without `Content-Encoding`");
        return Err(Failure::from(error).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
    }
    let declared = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let mut chunks = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    while bytes.len().max(declared.unwrap_or(0)) <= MAX_BODY_BYTES {
        match timeout(PATIENCE, chunks.next()).await {
            Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
            Ok(None) => return Ok(bytes),
            Ok(Some(Err(_))) | Err(_) => return Err(bad_body("stopped before its end").into()),
        }
    }
    discard(chunks);
    let error =
        bad_body(&format!("is larger than {} MiB", MAX_BODY_BYTES >> 20)).hint("shorten the conversation");
    Err(Failure::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE))
}

/// A client that is still sending would see a reset connection in place of the refusal.
fn discard(chunks: BodyDataStream) {
    tokio::spawn(timeout(PATIENCE, chunks.all(async |chunk| chunk.is_ok())));
}

fn parse(mut bytes: Vec<u8>) -> Result<Map<String, Value>, Error> {
    prepare(&mut bytes)?;
    match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(bad_body("must be a JSON object")),
        Err(error) => Err(bad_body(&format!("is not valid JSON: {error}"))),
    }
}

/// Checks the limits before anything is allocated, and mends unpaired surrogates.
fn prepare(bytes: &mut [u8]) -> Result<(), Error> {
    let (mut at, mut in_string, mut depth, mut values) = (0, false, 0usize, 0);
    while let Some(&byte) = bytes.get(at) {
        match (in_string, byte) {
            (true, b'\\') => at += mend_escape(&mut bytes[at..]) - 1,
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => (depth, values) = (depth + 1, values + 1),
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(bad_body(&format!("nests more than {MAX_DEPTH} levels deep")).hint("flatten it"));
        }
        if values > MAX_VALUES {
            return Err(bad_body(&format!("holds more than {MAX_VALUES} JSON values")).hint("send fewer"));
        }
        at += 1;
    }
    Ok(())
}

/// Returns how many bytes to skip. JavaScript clients that cut a tool's output in the middle of an emoji send
/// half of a surrogate pair, and refusing it would refuse every later turn of that conversation too.
fn mend_escape(text: &mut [u8]) -> usize {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match unit(0) {
        Some(0xD800..=0xDBFF) if matches!(unit(6), Some(0xDC00..=0xDFFF)) => 12,
        Some(0xD800..=0xDFFF) => {
            text[..6].copy_from_slice(br"\ufffd");
            6
        }
        _ => 2,
    }
}

fn bad_body(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, format!("the request body {problem}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn text_of(body: &str) -> Result<Value, String> {
        parse(body.into()).map(|object| object["a"].clone()).map_err(|error| error.message)
    }

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        assert_eq!(text_of(r#"{"a":"x\ud83d"}"#), Ok(json!("x\u{fffd}")));
        assert_eq!(text_of(r#"{"a":"\ude00\ud83d\ude00"}"#), Ok(json!("\u{fffd}😀")));
        assert_eq!(text_of(r#"{"a":"\\ud83d"}"#), Ok(json!(r"\ud83d")));
    }

    #[test]
    fn limits_count_structure_and_not_text() {
        let nested = format!(r#"{{"a":{}{}}}"#, "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
        assert!(text_of(&nested).unwrap_err().contains("levels deep"));
        let wide = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MAX_VALUES));
        assert!(text_of(&wide).unwrap_err().contains("JSON values"));
        assert_eq!(text_of(&json!({"a": nested}).to_string()), Ok(json!(nested)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn valid_json_is_never_changed(inside in r#"(\\u[dD][89cC]0[01]|\\|"|\[|,|u|é){0,12}"#) {
            let body = format!(r#"{{"a":"{inside}"}}"#);
            let parsed = parse(body.clone().into());
            if let Ok(expected) = serde_json::from_str(&body) {
                prop_assert_eq!(parsed, Ok(expected));
            }
        }
    }
}
