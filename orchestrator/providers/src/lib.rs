//! Remote models: Anthropic's Messages API, OpenAI's Responses API, and anything that speaks chat completions.
//!
//! [`Providers`] finds a model by the name `provider/model`. It is an ordinary [`Model`], so the tool loop,
//! the nudge and approvals treat it as they do a local one.
#![forbid(unsafe_code)]

mod anthropic;
mod calls;
mod config;
mod count;
mod endpoint;
mod frames;
mod json;
mod key;
mod logprobs;
mod openai;
mod refusal;
mod responses;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{Model, ModelCard, ModelSource};
use drover_chat::Error;

pub use config::{HostedToolConfig, ProviderConfig, ProviderKind};

pub struct Providers(BTreeMap<String, Provider>);

struct Provider {
    models: Vec<String>,
    service: Service,
}

enum Service {
    Anthropic(Arc<anthropic::Service>),
    OpenAi(Arc<openai::Service>),
}

impl Providers {
    /// Checks the settings. It reads no key and contacts nobody, so neither can hold up a start.
    pub fn new(configs: BTreeMap<String, ProviderConfig>) -> Result<Self, Error> {
        let provider = |(name, config): (String, ProviderConfig)| {
            config.validate(&name)?;
            let service = match config.kind {
                ProviderKind::Anthropic => {
                    Service::Anthropic(Arc::new(anthropic::Service::new(&name, &config)?))
                }
                ProviderKind::OpenAi | ProviderKind::Responses => {
                    Service::OpenAi(Arc::new(openai::Service::new(&name, &config)?))
                }
            };
            Ok((name, Provider { models: config.models, service }))
        };
        configs.into_iter().map(provider).collect::<Result<_, _>>().map(Self)
    }

    /// Whether `name` is `provider/model` for a configured provider.
    pub fn owns(&self, name: &str) -> bool {
        self.split(name).is_some()
    }

    fn split<'a>(&self, name: &'a str) -> Option<(&Provider, &'a str)> {
        let (provider, model) = name.split_once('/')?;
        Some((self.0.get(provider)?, model))
    }
}

#[async_trait]
impl ModelSource for Providers {
    async fn find(&self, name: &str) -> Result<Option<Arc<dyn Model>>, Error> {
        let Some((provider, model)) = self.split(name) else { return Ok(None) };
        if model.is_empty() {
            return Err(Error::invalid("model", format!("`model` is {name:?}, which names only a provider"))
                .hint("add the provider's name for the model after the slash"));
        }
        Ok(Some(match &provider.service {
            Service::Anthropic(service) => Arc::new(anthropic::Remote::new(Arc::clone(service), name, model)),
            Service::OpenAi(service) => Arc::new(openai::Remote::new(Arc::clone(service), name, model)),
        }))
    }

    async fn list(&self) -> Vec<ModelCard> {
        let card = |provider: &String, model| ModelCard {
            name: format!("{provider}/{model}"),
            backend: provider.clone(),
            context: None,
            state: "remote",
            capabilities: None,
        };
        self.0
            .iter()
            .flat_map(|(name, provider)| provider.models.iter().map(move |m| card(name, m)))
            .collect()
    }
}
