//! Anthropic's Messages API as a [`Model`].

mod containers;
mod hosted;
mod messages;
mod request;
mod schema;
mod stream;
mod thinking;

use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use drover_agent::{DeltaStream, Model, Turn};
use drover_chat::{Error, Options};
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde_json::Value;

use self::containers::Containers;
use self::hosted::HostedTools;
use self::stream::Reader;
use crate::ProviderConfig;
use crate::endpoint::Endpoint;
use crate::frames::Frames;
use crate::json;

/// Marks the opaque blocks that this provider wrote, and so can read.
const KIND: &str = "anthropic";
/// How often a paused turn is resumed before it ends at `length`.
const MAX_RESUMES: u32 = 10;

pub(crate) struct Service {
    endpoint: Endpoint,
    defaults: Options,
    hosted: HostedTools,
    containers: Containers,
}

/// One model, for one response.
#[derive(Clone)]
pub(crate) struct Remote {
    service: Arc<Service>,
    name: String,
    model: String,
    /// Lasts over the response's turns even without a `session_id`.
    container: Arc<Mutex<Option<String>>>,
}

impl Service {
    pub(crate) fn new(name: &str, config: &ProviderConfig) -> Result<Self, Error> {
        Ok(Self {
            endpoint: Endpoint::new(name, config)?,
            defaults: config.defaults.clone(),
            hosted: HostedTools::new(name, &config.hosted_tools)?,
            containers: Containers::default(),
        })
    }
}

#[async_trait]
impl Model for Remote {
    fn name(&self) -> &str {
        &self.name
    }

    fn defaults(&self) -> &Options {
        &self.service.defaults
    }

    fn hosted_tools(&self) -> &[&'static str] {
        &hosted::NAMES
    }

    fn turn(&self, turn: Turn) -> DeltaStream {
        let this = self.clone();
        Box::pin(try_stream! {
            let endpoint = &this.service.endpoint;
            let mut body = request::build(&this.model, &turn, &this.service.hosted)?;
            let headers = this.service.hosted.headers(&turn.hosted_tools);
            let mut reader = Reader::default();
            for resumes in 0..=MAX_RESUMES {
                let mut frames = this.send(&turn, &headers, &mut body).await?;
                while !reader.stopped() {
                    let frame = frames.next().await?.ok_or_else(|| endpoint.cut_short())?;
                    let deltas = reader.read(&frame, &turn);
                    if let Some(container) = reader.container_news.take() {
                        this.keep_container(&turn, container);
                    }
                    for delta in deltas {
                        yield delta;
                    }
                }
                let tokens_left = turn.options.max_tokens.map(|max| max.saturating_sub(reader.spent()));
                if !reader.paused() || tokens_left == Some(0) || resumes == MAX_RESUMES {
                    break;
                }
                let calls_left = turn.max_calls.is_none_or(|max| reader.hosted_calls < max);
                request::resume(&mut body, reader.resume(), tokens_left, calls_left);
            }
            for delta in reader.finish(&turn) {
                yield delta;
            }
        })
    }

    async fn count_tokens(&self, turn: Turn) -> Result<u32, Error> {
        count(&self.service.endpoint, &self.service.hosted, &self.model, &turn).await
    }
}

impl Remote {
    pub(crate) fn new(service: Arc<Service>, name: &str, model: &str) -> Self {
        Self { service, name: name.into(), model: model.into(), container: Arc::default() }
    }

    async fn send(&self, turn: &Turn, headers: &HeaderMap, body: &mut Value) -> Result<Frames<'_>, Error> {
        json::remove(body, "container");
        if turn.hosted_tools.iter().any(|name| name == hosted::CODE_EXECUTION) {
            let own = self.container.lock().clone();
            json::set(body, "container", own.or_else(|| self.service.containers.get(turn)));
        }
        let provider = &self.service.endpoint.name;
        let mut mode_changes = 0;
        let response = self.service.endpoint.post("messages", headers, body, |refusal, body| {
            if refusal.blames(&["container"]) && json::remove(body, "container") {
                tracing::info!(provider, "the container is stale; retrying without it");
                self.keep_container(turn, None);
                return true;
            }
            request::adapt(provider, refusal, body, &mut mode_changes)
        });
        Frames::new(response.await?).await
    }

    fn keep_container(&self, turn: &Turn, id: Option<String>) {
        self.service.containers.set(turn, id.clone());
        *self.container.lock() = id;
    }
}

/// Counts on a server that has Anthropic's counting route beside another API.
pub(crate) async fn count_plain(endpoint: &Endpoint, model: &str, turn: &Turn) -> Result<u32, Error> {
    count(endpoint, &HostedTools::default(), model, turn).await
}

async fn count(endpoint: &Endpoint, hosted: &HostedTools, model: &str, turn: &Turn) -> Result<u32, Error> {
    let body = request::prompt(model, turn, hosted)?;
    crate::count::input_tokens(endpoint, "messages/count_tokens", &hosted.headers(&turn.hosted_tools), body)
        .await
}
