//! OpenAI's chat completions, as hosted services, vLLM, llama-server and Drover speak them, as a [`Model`].

mod request;
mod stream;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_stream::try_stream;
use async_trait::async_trait;
use drover_agent::{DeltaStream, Model, Turn};
use drover_chat::{Error, ErrorKind, Options, ToolFormat};
use reqwest::header::HeaderMap;

use self::stream::Reader;
use crate::endpoint::Endpoint;
use crate::frames::Frames;
use crate::{ProviderConfig, ProviderKind, anthropic, responses};

/// Marks the opaque blocks that chat completions wrote.
const KIND: &str = "openai";

pub(crate) struct Service {
    endpoint: Endpoint,
    defaults: Options,
    tool_format: Option<ToolFormat>,
    kind: ProviderKind,
}

/// One model, for one response.
#[derive(Clone)]
pub(crate) struct Remote {
    service: Arc<Service>,
    name: String,
    model: String,
    uses_responses: Arc<AtomicBool>,
}

impl Service {
    pub(crate) fn new(name: &str, config: &ProviderConfig) -> Result<Self, Error> {
        let endpoint = Endpoint::new(name, config)?;
        Ok(Self {
            endpoint,
            defaults: config.defaults.clone(),
            tool_format: config.tool_format,
            kind: config.kind,
        })
    }
}

impl Remote {
    pub(crate) fn new(service: Arc<Service>, name: &str, model: &str) -> Self {
        let uses_responses = Arc::new((service.kind == ProviderKind::Responses).into());
        Self { service, name: name.into(), model: model.into(), uses_responses }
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

    fn turn(&self, turn: Turn) -> DeltaStream {
        let this = self.clone();
        Box::pin(try_stream! {
            let Service { endpoint, tool_format, .. } = &*this.service;
            let mut response = None;
            if !this.uses_responses.load(Ordering::Relaxed) {
                let (path, mut body) = request::build(&this.model, &turn)?;
                let posted = endpoint.post(path, &HeaderMap::new(), &mut body, |refusal, body| {
                    // OpenAI's current models take function tools only there, and say so.
                    let is_redirected = refusal.blames(&["v1/responses"]);
                    this.uses_responses.store(is_redirected, Ordering::Relaxed);
                    !is_redirected && request::adapt(refusal, body)
                }).await;
                response = Some(posted).filter(|it| it.is_ok() || !this.uses_responses.load(Ordering::Relaxed)).transpose()?;
            }
            let Some(response) = response else {
                for await delta in responses::turn(endpoint, &this.model, &turn) {
                    yield delta?;
                }
                return;
            };
            let mut frames = Frames::new(response).await?;
            let mut reader = Reader::new(&turn, *tool_format);
            while !reader.is_looping() {
                let Some(chunk) = frames.next().await? else { break };
                for delta in reader.read(&chunk) {
                    yield delta;
                }
            }
            for delta in reader.finish(frames.done).ok_or_else(|| endpoint.cut_short())? {
                yield delta;
            }
        })
    }

    /// OpenAI's API cannot count, but vLLM, llama-server and Drover also serve Anthropic's route that does.
    async fn count_tokens(&self, turn: Turn) -> Result<u32, Error> {
        if self.service.kind == ProviderKind::Responses {
            return responses::count_tokens(&self.service.endpoint, &self.model, &turn).await;
        }
        let counted = anthropic::count_plain(&self.service.endpoint, &self.model, &turn).await;
        counted.map_err(|error| match error.kind {
            ErrorKind::NotFound => {
                error.hint("this provider may be unable to count tokens; read `usage` instead")
            }
            _ => error,
        })
    }
}
