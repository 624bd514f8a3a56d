//! One provider's HTTP service: its address, key, time limits and retries.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use drover_chat::{Error, ErrorKind};
use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, Url, redirect};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::config::{ProviderConfig, ProviderKind, bad_setting};
use crate::key::{Key, KeySource};
use crate::refusal::Refusal;

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The waits before the two retries, when the provider names none.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(1)];
/// A provider that asks for a longer wait is not retried: the client hears of it at once.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;
/// Of a body that is not a stream.
const MAX_BODY_BYTES: usize = 64 << 10;

pub(crate) struct Endpoint {
    pub(crate) name: String,
    kind: ProviderKind,
    base_url: Url,
    key: KeySource,
    idle_timeout: Duration,
    timeout: Duration,
    /// Built on first use: loading the system's certificates takes time and memory, and can fail.
    client: OnceLock<Result<Client, Error>>,
}

/// A response whose body has yet to be read.
pub(crate) struct Response<'a> {
    endpoint: &'a Endpoint,
    key: Key,
    deadline: Instant,
    inner: reqwest::Response,
}

impl Endpoint {
    pub(crate) fn new(name: &str, config: &ProviderConfig) -> Result<Self, Error> {
        Ok(Self {
            name: name.into(),
            kind: config.kind,
            base_url: base_url(name, config)?,
            key: KeySource::new(name, config)?,
            idle_timeout: config.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            timeout: config.timeout.unwrap_or(DEFAULT_TIMEOUT),
            client: OnceLock::new(),
        })
    }

    /// Posts `body`, retrying what may pass. After a refusal `adapt` may change the body for another try.
    ///
    /// `adapt` must run out of changes, or this would never end.
    pub(crate) async fn post(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: &mut Value,
        mut adapt: impl FnMut(&Refusal, &mut Value) -> bool,
    ) -> Result<Response<'_>, Error> {
        let key = self.key.read(&self.name).await?;
        let client = self.client.get_or_init(|| self.build_client()).as_ref().map_err(Clone::clone)?;
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        let deadline = Instant::now() + self.timeout;
        let mut backoff = BACKOFF.into_iter();
        loop {
            let mut request = client.post(url.clone()).headers(headers.clone()).json(body);
            if let Some((name, value)) = key.header(self.kind) {
                request = request.header(name, value);
            }
            let (error, retry_after) = match self.in_time(deadline, request.send()).await? {
                Ok(inner) => {
                    let response = Response { endpoint: self, key: key.clone(), deadline, inner };
                    if response.inner.status().is_success() {
                        return Ok(response);
                    }
                    let refusal = response.into_refusal().await;
                    if !refusal.is_transient() {
                        if adapt(&refusal, body) {
                            continue;
                        }
                        return Err(self.refused(&refusal));
                    }
                    (self.refused(&refusal), refusal.retry_after)
                }
                Err(error) => {
                    let place = self.base_url.origin().ascii_serialization();
                    let error = self.failed(&format!("cannot be reached at {place}: {}", cause(error)));
                    (error.hint(format!("check `[providers.{}] base_url` and the network", self.name)), None)
                }
            };
            match backoff.next().map(|usual| retry_after.unwrap_or(usual)) {
                Some(wait) if wait <= MAX_RETRY_AFTER && Instant::now() + wait < deadline => {
                    tracing::warn!(provider = self.name, ?wait, error = ?error.message, "retrying");
                    tokio::time::sleep(wait).await;
                }
                _ => return Err(error),
            }
        }
    }

    pub(crate) fn failed(&self, what: &str) -> Error {
        Error::new(ErrorKind::Upstream, format!("provider `{}` {what}", self.name))
    }

    pub(crate) fn cut_short(&self) -> Error {
        self.failed("ended its stream before the answer was complete").hint("send the request again")
    }

    fn refused(&self, refusal: &Refusal) -> Error {
        let error = refusal.to_error(&self.name);
        if matches!(refusal.status, 401 | 403) { error.hint(self.key.remedy(&self.name)) } else { error }
    }

    async fn in_time<T>(&self, deadline: Instant, work: impl Future<Output = T>) -> Result<T, Error> {
        let idle = Instant::now() + self.idle_timeout;
        // `timeout_at` alone would never stop a provider that always has more to read.
        if Instant::now() < deadline
            && let Ok(done) = timeout_at(deadline.min(idle), work).await
        {
            return Ok(done);
        }
        let (what, key, limit) = if idle < deadline {
            ("sent nothing for", "idle_timeout", self.idle_timeout)
        } else {
            ("did not finish within", "timeout", self.timeout)
        };
        Err(self
            .failed(&format!("timed out: it {what} {}", humantime::format_duration(limit)))
            .hint(format!("if it is only slow, raise `[providers.{}] {key}`", self.name)))
    }

    fn build_client(&self) -> Result<Client, Error> {
        // This fails only when the process has installed one already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let origin = self.base_url.origin();
        // The key travels in a header, so a redirect may not take the request anywhere else.
        let redirects = redirect::Policy::custom(move |attempt| {
            let safe = attempt.url().origin() == origin && matches!(attempt.status().as_u16(), 307 | 308);
            if safe && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!("drover/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirects);
        let host = self.base_url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            builder = builder.no_proxy();
        }
        if self.base_url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        builder.build().map_err(|error| {
            self.failed(&format!("cannot be used: {}", cause(error)))
                .hint("install the system's CA certificates")
        })
    }
}

impl Response<'_> {
    /// Appends the next piece of the body. `false` at its end.
    pub(crate) async fn read(&mut self, buffer: &mut Vec<u8>) -> Result<bool, Error> {
        match self.endpoint.in_time(self.deadline, self.inner.chunk()).await? {
            Ok(piece) => Ok(piece.map(|piece| buffer.extend_from_slice(&piece)).is_some()),
            Err(error) => {
                let cut = self.endpoint.cut_short();
                Err(Error { message: format!("{}: {}", cut.message, cause(error)), ..cut })
            }
        }
    }

    /// The start of the body.
    pub(crate) async fn text(&mut self) -> Result<String, Error> {
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES && self.read(&mut body).await? {}
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    pub(crate) fn content_type(&self) -> &str {
        self.inner.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.endpoint
    }

    /// The error for a complaint that came with a status of success.
    pub(crate) fn complaint(&self, body: &str) -> Error {
        self.endpoint.refused(&Refusal::in_stream(body, &self.key))
    }

    async fn into_refusal(mut self) -> Refusal {
        let status = self.inner.status();
        let location = self.inner.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let body = match location.and_then(|location| self.inner.url().join(location).ok()) {
            Some(to) if status.is_redirection() => {
                format!("a redirect to {}{}", to.origin().ascii_serialization(), to.path())
            }
            _ => self.text().await.unwrap_or_default(),
        };
        Refusal::new(status.as_u16(), self.inner.headers(), &body, &self.key)
    }
}

fn base_url(name: &str, config: &ProviderConfig) -> Result<Url, Error> {
    let vendor = match config.kind {
        ProviderKind::Anthropic => "https://api.anthropic.com/v1",
        ProviderKind::OpenAi | ProviderKind::Responses => "https://api.openai.com/v1",
    };
    let text = config.base_url.as_deref().unwrap_or(vendor);
    match Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
        None => {
            Err(bad_setting(name, "base_url", "is not an http or https URL")
                .hint(format!("such as {vendor}")))
        }
        Some(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(bad_setting(name, "base_url", "holds a user name or password")
                .hint("give the key through `api_key_env` or `api_key_file`"))
        }
        Some(url) => Ok(url),
    }
}

/// The innermost reason, which is the telling one and never holds the URL.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
