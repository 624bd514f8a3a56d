//! What a provider said when it declined, and which of our errors that is.

use std::sync::LazyLock;
use std::time::Duration;

use drover_chat::{Error, ErrorKind};
use regex::Regex;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::json::Loose;
use crate::key::Key;

const MAX_CAUSE_CHARS: usize = 2000;

pub(crate) struct Refusal {
    /// Zero for an error inside a stream that names no status.
    pub(crate) status: u16,
    pub(crate) cause: String,
    /// The error's `type` and `code`.
    label: String,
    pub(crate) retry_after: Option<Duration>,
}

impl Refusal {
    pub(crate) fn new(status: u16, headers: &HeaderMap, body: &str, key: &Key) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.items().first().unwrap_or(&json);
        let error = if json["error"].is_object() { &json["error"] } else { json };
        let cause = [&error["message"], &json["error"], &json["detail"]].into_iter().find_map(Value::as_str);
        let label = [&error["type"], &error["code"]].map(Loose::text).join(" ");
        let tidy = |text: &str| key.scrub(text).trim().chars().take(MAX_CAUSE_CHARS).collect();
        // OpenRouter's own message says only that its provider failed.
        let upstream = match &error["metadata"]["raw"] {
            Value::Null => String::new(),
            raw => format!(": {}", raw.as_str().map_or_else(|| raw.to_string(), Into::into)),
        };
        // llama-server reports this as its own fault, which another try would not cure.
        let lacks_vision = cause.is_some_and(|cause| cause.starts_with("image input is not supported"));
        Self {
            status: if lacks_vision { 400 } else { status },
            cause: tidy(&format!("{}{upstream}", cause.unwrap_or(body))),
            label: tidy(&label),
            retry_after: retry_after(headers),
        }
    }

    pub(crate) fn in_stream(body: &str, key: &Key) -> Self {
        let refusal = Self::new(0, &HeaderMap::new(), body, key);
        let busy = ["overloaded", "rate_limit"].iter().any(|word| refusal.label.contains(word));
        Self { status: if busy { 429 } else { 0 }, ..refusal }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 409 | 429 | 500..)
    }

    /// Whether the provider blames the request, in words that include one of these.
    pub(crate) fn blames(&self, words: &[&str]) -> bool {
        let cause = self.cause.to_lowercase();
        matches!(self.status, 400 | 404 | 410 | 422) && words.iter().any(|word| cause.contains(word))
    }

    pub(crate) fn to_error(&self, provider: &str) -> Error {
        let Self { status, cause, label, .. } = self;
        let detail = match (status, label.as_str()) {
            (0, "") => "an error".into(),
            (0, label) => label.into(),
            (status, label) => format!("{status} {label}").trim_end().to_owned(),
        };
        let message = format!("provider `{provider}` answered with {detail}: {cause}");
        if let Some((prompt_tokens, limit)) = self.overflow() {
            // With the counts, clients get the wording that they know. The provider's own follows it.
            let known = Error::context_overflow(prompt_tokens, limit);
            let message = if limit == 0 { message } else { format!("{}; {message}", known.message) };
            return Error::new(known.kind, message).hint("shorten the conversation");
        }
        let base_url = format!("`[providers.{provider}] base_url`");
        match status {
            300..400 => Error::new(ErrorKind::Upstream, message).hint(format!(
                "the key is not sent on to another address; if you trust it, change {base_url}"
            )),
            400 | 413 | 422 => Error::new(ErrorKind::InvalidRequest, message),
            404 => Error::new(ErrorKind::NotFound, message)
                .hint(format!("check the model's name, and {base_url}, which usually ends in /v1")),
            429 | 529 => {
                let retry_after = self.retry_after.map(|wait| wait.as_secs_f64().ceil() as u32);
                let hint = retry_after
                    .map_or("try again later".into(), |wait| format!("try again in {wait} seconds"));
                Error { retry_after, ..Error::new(ErrorKind::Overloaded, message).hint(hint) }
            }
            _ => Error::new(ErrorKind::Upstream, message),
        }
    }

    /// The prompt's size and the limit, or zeros when the provider does not give both.
    fn overflow(&self) -> Option<(u32, u32)> {
        static WORDING: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(
                r"(?i)prompt is too long|context.length.exceeded|maximum context length|exceed.{0,20}context",
            )
            .expect("a fixed pattern")
        });
        static COUNT: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(\d+) (?:input )?(?:tokens|maximum)").expect("a fixed pattern"));
        if self.is_transient() || !WORDING.is_match(&format!("{} {}", self.label, self.cause)) {
            return None;
        }
        let mut counts = COUNT.captures_iter(&self.cause).filter_map(|found| found[1].parse::<u32>().ok());
        Some(counts.next().zip(counts.next()).map_or((0, 0), |(a, b)| (a.max(b), a.min(b))))
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds =
        |text: &str, scale: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? / scale).ok();
    let until = |text: &str| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    };
    let exact = header("retry-after-ms").and_then(|text| seconds(text, 1000.0));
    exact.or_else(|| header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text))))
}
