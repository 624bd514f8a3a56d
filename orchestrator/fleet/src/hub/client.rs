//! Requests to the hub: the token, redirects, refusals and retries.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION, RANGE, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url, redirect};
use tokio::sync::OnceCell;

use super::{Error, Settings};

const MAX_REDIRECTS: usize = 10;
/// The hub counts requests in windows of five minutes.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Few, because someone is waiting to learn that the network is down.
const QUESTION_RETRIES: u32 = 3;

#[derive(Clone)]
pub(super) struct Client {
    settings: Arc<Settings>,
    endpoint: Url,
    /// Built on first use, so that a machine without certificates can still serve what it has.
    http: Arc<OnceCell<reqwest::Client>>,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let endpoint = Url::parse(&settings.endpoint)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| Error::BadEndpoint(settings.endpoint.clone()))?;
        Ok(Self { settings: Arc::new(settings), endpoint, http: Arc::default() })
    }

    /// The address of a path under the endpoint. Each part may hold slashes; all else is escaped.
    pub fn url(&self, parts: &[&str]) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(parts.iter().flat_map(|part| part.split('/')));
        }
        url
    }

    /// Asks, with retries, for a small answer. `read` takes the response.
    pub async fn ask<T, F>(
        &self,
        repo: &str,
        url: &Url,
        range: Option<&str>,
        read: impl Fn(Response) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut retries = self.retries(QUESTION_RETRIES);
        loop {
            let error = match self.get(repo, url, range).await {
                Ok(response) => match read(response).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            retries.after(error).await?;
        }
    }

    /// One try. A stale token must not fail what is public.
    pub async fn get(&self, repo: &str, url: &Url, range: Option<&str>) -> Result<Response, Error> {
        if self.settings.offline {
            return Err(Error::Offline);
        }
        match self.get_with(self.token().await?, repo, url, range).await {
            Err(Error::BadToken) => {
                self.get_with(None, repo, url, range).await.map_err(|error| match error {
                    Error::Gated { .. } | Error::NotFound { .. } => Error::BadToken,
                    other => other,
                })
            }
            outcome => outcome,
        }
    }

    /// Redirects are followed here, so that the token goes to the hub's own origin and no other.
    async fn get_with(
        &self,
        token: Option<HeaderValue>,
        repo: &str,
        url: &Url,
        range: Option<&str>,
    ) -> Result<Response, Error> {
        let http = self.http.get_or_try_init(|| async { self.connect() }).await?;
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            if url.scheme() != "https" && self.endpoint.scheme() == "https" {
                return Err(Error::BadAnswer("it leads to an unencrypted address".into()));
            }
            let is_hub = url.origin() == self.endpoint.origin();
            let mut request = http.get(url.clone());
            if let Some(token) = token.as_ref().filter(|_| is_hub) {
                request = request.header(AUTHORIZATION, token);
            }
            if let Some(range) = range {
                request = request.header(RANGE, range);
            }
            let response = request.send().await.map_err(Error::network)?;
            match response.status() {
                status if status.is_success() => return Ok(response),
                status if status.is_redirection() => {
                    let next =
                        header(&response, LOCATION.as_str()).and_then(|location| url.join(location).ok());
                    url = next.ok_or_else(|| Error::BadAnswer("a redirect has no address".into()))?;
                }
                _ => return Err(refusal(&response, repo, is_hub, token.is_some())),
            }
        }
        Err(Error::BadAnswer("it redirects in a circle".into()))
    }

    pub fn retries(&self, limit: u32) -> Retries {
        Retries { delay: self.settings.retry_delay, failures: 0, limit }
    }

    fn connect(&self) -> Result<reqwest::Client, Error> {
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds minutes faster")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        reqwest::Client::builder()
            .user_agent(concat!("drover/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(self.settings.stall)
            .build()
            .map_err(Error::network)
    }

    async fn token(&self) -> Result<Option<HeaderValue>, Error> {
        let token = match (&self.settings.token, &self.settings.token_file) {
            (Some(token), _) => token.clone(),
            (None, Some(file)) => tokio::fs::read_to_string(file).await.unwrap_or_default(),
            (None, None) => String::new(),
        };
        if token.trim().is_empty() {
            return Ok(None);
        }
        let mut value =
            HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(|_| Error::BadToken)?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn refusal(response: &Response, repo: &str, is_hub: bool, has_token: bool) -> Error {
    let (status, repo) = (response.status(), repo.to_owned());
    // A storage host refuses an expired signature, and asking the hub again gives a new one.
    let passing = !is_hub || status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    match (status, header(response, "x-error-code")) {
        (StatusCode::UNAUTHORIZED, _) if is_hub && has_token => Error::BadToken,
        (_, Some("GatedRepo")) => Error::Gated { repo, has_token },
        (_, Some("RepoNotFound" | "RevisionNotFound")) => Error::NotFound { repo },
        _ if passing => {
            // As in `"api";r=0;t=55`, which comes with other answers too.
            let limit = header(response, "ratelimit").filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
            let reset = limit
                .and_then(|limit| limit.split([';', ',']).find_map(|part| part.trim().strip_prefix("t=")));
            let seconds =
                header(response, RETRY_AFTER.as_str()).or(reset).and_then(|seconds| seconds.parse().ok());
            Error::Unavailable {
                reason: format!("HTTP {status}"),
                retry_after: seconds.map(Duration::from_secs),
            }
        }
        // To a stranger the hub does not tell a private repository from none.
        (StatusCode::UNAUTHORIZED, _) | (StatusCode::NOT_FOUND, None) => Error::NotFound { repo },
        (StatusCode::FORBIDDEN, _) => Error::Gated { repo, has_token },
        _ => Error::BadAnswer(format!("HTTP {status} for {}", response.url().path())),
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// At most the first `limit` bytes of a body.
pub(super) async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    while bytes.len() < limit
        && let Some(chunk) = response.chunk().await.map_err(Error::network)?
    {
        bytes.extend_from_slice(&chunk);
    }
    bytes.truncate(limit);
    Ok(bytes)
}

/// Counts failures in a row.
pub(super) struct Retries {
    delay: Duration,
    failures: u32,
    limit: u32,
}

impl Retries {
    /// Waits until it is time to try again, or gives the error back.
    pub async fn after(&mut self, error: Error) -> Result<(), Error> {
        let Error::Unavailable { retry_after, .. } = error else { return Err(error) };
        if self.failures >= self.limit {
            return Err(error);
        }
        tracing::debug!(%error, "retrying");
        let backoff = self.delay * 2u32.pow(self.failures);
        tokio::time::sleep(retry_after.map_or(backoff, |asked| asked.min(MAX_RETRY_AFTER))).await;
        self.failures += 1;
        Ok(())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
