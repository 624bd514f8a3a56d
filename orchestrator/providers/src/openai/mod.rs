//! OpenAI's chat completions, as hosted services, vLLM, llama-server and Drover speak them, as a [`Model`].

mod request;
mod stream;

use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use drover_agent::{DeltaStream, Model, Turn};
use drover_chat::{Error, ErrorKind, Options, ToolFormat};
use reqwest::header::HeaderMap;

use self::stream::Reader;
use crate::endpoint::Endpoint;
use crate::frames::Frames;
use crate::{ProviderConfig, anthropic};

pub(crate) struct Service {
    endpoint: Endpoint,
    defaults: Options,
    tool_format: Option<ToolFormat>,
}

/// One model, for one response.
#[derive(Clone)]
pub(crate) struct Remote {
    service: Arc<Service>,
    name: String,
    model: String,
}

impl Service {
    pub(crate) fn new(name: &str, config: &ProviderConfig) -> Result<Self, Error> {
        let endpoint = Endpoint::new(name, config)?;
        Ok(Self { endpoint, defaults: config.defaults.clone(), tool_format: config.tool_format })
    }
}

impl Remote {
    pub(crate) fn new(service: Arc<Service>, name: &str, model: &str) -> Self {
        Self { service, name: name.into(), model: model.into() }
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
            let (path, mut body) = request::build(&this.model, &turn)?;
            let response = endpoint.post(path, &HeaderMap::new(), &mut body, request::adapt).await?;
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
        let counted = anthropic::count_plain(&self.service.endpoint, &self.model, &turn).await;
        counted.map_err(|error| match error.kind {
            ErrorKind::NotFound => {
                error.hint("this provider may be unable to count tokens; read `usage` instead")
            }
            _ => error,
        })
    }
}
