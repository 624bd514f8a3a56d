//! Parses a request's JSON body, within limits.

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use drover_chat::{Error, ErrorKind};
use serde_json::{Map, Value};

use super::json::Object;
use crate::admission::Permit;
use crate::failure::Failure;
use crate::failure::failed;

const MAX_DEPTH: usize = 100;
/// A larger body is parsed off the threads that serve other streams.
const INLINE_BYTES: usize = 256 << 10;

/// A JSON object. `Content-Type` is not checked, because `curl -d` sends the wrong one.
pub(super) struct JsonBody(pub Map<String, Value>);

impl JsonBody {
    pub fn root(&self) -> Object<'_> {
        Object::root(&self.0)
    }
}

impl<S: Sync> FromRequest<S> for JsonBody {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let error = bad_body("is compressed").hint("send it without `Content-Encoding`");
            return Err(Failure::from(error).with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        let permit =
            request.extensions().get::<Permit>().cloned().ok_or_else(|| failed("admission was skipped"))?;
        // Admission has received all of it.
        let bytes = Vec::from(to_bytes(request.into_body(), usize::MAX).await.map_err(failed)?);
        let is_small = bytes.len() <= INLINE_BYTES;
        let read = move || parse(bytes, |values| permit.charge_values(values));
        Ok(Self(if is_small {
            read()?
        } else {
            tokio::task::spawn_blocking(read).await.map_err(failed)??
        }))
    }
}

/// `admit` sees the number of values before any is allocated.
fn parse(
    mut bytes: Vec<u8>,
    admit: impl FnOnce(usize) -> Result<(), Error>,
) -> Result<Map<String, Value>, Error> {
    admit(prepare(&mut bytes)?)?;
    match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(bad_body("must be a JSON object")),
        Err(error) => Err(bad_body(&format!("is not valid JSON: {error}"))),
    }
}

/// Checks the depth, mends unpaired surrogates, and counts the values.
fn prepare(bytes: &mut [u8]) -> Result<usize, Error> {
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
        at += 1;
    }
    Ok(values)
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
        parse(body.into(), |_| Ok(())).map(|object| object["a"].clone()).map_err(|error| error.message)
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
        assert_eq!(prepare(&mut br#"{"a":[0,0,"0,0"]}"#.to_owned()), Ok(4));
        assert_eq!(text_of(&json!({"a": nested}).to_string()), Ok(json!(nested)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn valid_json_is_never_changed(inside in r#"(\\u[dD][89cC]0[01]|\\|"|\[|,|u|é){0,12}"#) {
            let body = format!(r#"{{"a":"{inside}"}}"#);
            let parsed = parse(body.clone().into(), |_| Ok(()));
            if let Ok(expected) = serde_json::from_str(&body) {
                prop_assert_eq!(parsed, Ok(expected));
            }
        }
    }
}
