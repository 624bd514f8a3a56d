//! The way into the loop: finds the model, checks the request and gathers its tools.

use std::sync::Arc;

use drover_chat::{
    Caller, EmbedRequest, Embeddings, Error, ErrorKind, Event, Ranking, Request, RerankRequest,
};
use futures::stream::BoxStream;

use crate::approvals::Approvals;
use crate::enabled_tools::EnabledTools;
use crate::folder_notes::FolderNotes;
use crate::run::{Plan, Run};
use crate::{Model, ModelCard, ModelSource, Offer, Scope, ToolSource, output, text};

pub type EventStream = BoxStream<'static, Result<Event, Error>>;

/// Answers requests. Clones share everything.
#[derive(Clone)]
pub struct Agent(Arc<Shared>);

pub struct AgentConfig {
    /// Asked in order.
    pub models: Vec<Arc<dyn ModelSource>>,
    pub default_model: Option<String>,
    pub tools: Arc<dyn ToolSource>,
    /// Names or globs of the tools that always wait for approval.
    pub approve: Vec<String>,
}

struct Shared {
    models: Vec<Arc<dyn ModelSource>>,
    default_model: Option<String>,
    tools: Arc<dyn ToolSource>,
    approvals: Approvals,
    folder_notes: FolderNotes,
}

impl Agent {
    pub fn new(config: AgentConfig) -> Result<Self, Error> {
        Self::with_approvals(config, &Approvals::default())
    }

    /// An agent for a new config, which can answer the approvals that this one's responses wait for.
    pub fn successor(&self, config: AgentConfig) -> Result<Self, Error> {
        Self::with_approvals(config, &self.0.approvals)
    }

    fn with_approvals(config: AgentConfig, approvals: &Approvals) -> Result<Self, Error> {
        let AgentConfig { models, default_model, tools, approve } = config;
        Ok(Self(Arc::new(Shared {
            models,
            default_model,
            tools,
            approvals: approvals.with_rules(&approve)?,
            folder_notes: FolderNotes::default(),
        })))
    }

    /// Nothing happens until the stream is polled, and dropping it cancels everything under it.
    ///
    /// It ends once, with [`Event::Finish`] or an error. An error that is the request's fault comes before
    /// [`Event::Started`].
    pub fn run(&self, request: Request) -> EventStream {
        let agent = self.clone();
        output::stream(move |output| async move {
            let plan = agent.plan(request).await?;
            // After a reload, a response keeps its tools' servers running, and no model but its own.
            let (approvals, _tools) = (agent.0.approvals.clone(), Arc::clone(&agent.0.tools));
            drop(agent);
            approvals.check(&plan)?;
            Run::new(plan, &approvals, output).respond().await
        })
    }

    /// The size of the prompt that [`run`](Self::run) would start with, server tools included.
    pub async fn count_tokens(&self, request: Request) -> Result<u32, Error> {
        let plan = self.plan(request).await?;
        plan.model.count_tokens(plan.turn(plan.request.messages.clone())).await
    }

    pub async fn embed(&self, request: EmbedRequest) -> Result<Embeddings, Error> {
        request.validate()?;
        let model = self.find_model(&request.model, Some(request.model_hint())).await?;
        Ok(Embeddings { vectors: model.embed(&request).await?, model: model.name().into() })
    }

    pub async fn rerank(&self, request: RerankRequest) -> Result<Ranking, Error> {
        let top_n = request.top_n;
        Ok(Ranking::new(self.embed(request.into_embed_request()?).await?, top_n))
    }

    pub async fn list_tools(&self, caller: &Caller) -> Result<Offer, Error> {
        self.0.tools.offer(&Scope { caller: caller.clone(), ..Scope::default() }).await
    }

    /// The default comes first, since some routers and clients take only the first.
    pub async fn list_models(&self) -> Vec<ModelCard> {
        let mut cards =
            futures::future::join_all(self.0.models.iter().map(|source| source.list())).await.concat();
        cards.sort_by_key(|card| Some(&card.name) != self.0.default_model.as_ref());
        cards
    }

    /// Answers an `approval_required` event. Only the caller that made the request may, and only once.
    pub fn approve(&self, caller: &Caller, approval_id: &str, approve: bool) -> Result<(), Error> {
        self.0.approvals.answer(caller, approval_id, approve)
    }

    async fn plan(&self, mut request: Request) -> Result<Plan, Error> {
        request.validate()?;
        let model = self.find_model(&request.model, None).await?;
        request.options = request.options.or(model.defaults());
        let mut tools = EnabledTools::gather(&request, model.as_ref(), self.0.tools.as_ref()).await?;
        tools.instruct(&mut request.messages);
        if let Some(note) = tools.folder_note.take() {
            self.0.folder_notes.add(&mut request, note);
        }
        Ok(Plan { request, model, tools })
    }

    /// An empty name means the default. Without a `hint`, an error lists the models.
    pub async fn find_model(&self, name: &str, hint: Option<&str>) -> Result<Arc<dyn Model>, Error> {
        let origin = if name.is_empty() { ", which is the config's `default_model`" } else { "" };
        let name = match (name, &self.0.default_model) {
            ("", Some(default)) => default,
            ("", None) => {
                let message = "the request names no `model`, and the config has no `default_model`";
                return Err(Error::invalid("model", message).hint(self.known_models(hint).await));
            }
            _ => name,
        };
        for source in &self.0.models {
            if let Some(model) = source.find(name).await? {
                return Ok(model);
            }
        }
        let error = Error::new(ErrorKind::NotFound, format!("there is no model named {name:?}{origin}"));
        Err(Error { field: Some("model".into()), ..error }.hint(self.known_models(hint).await))
    }

    async fn known_models(&self, hint: Option<&str>) -> String {
        if let Some(hint) = hint {
            return hint.into();
        }
        let cards = self.list_models().await;
        if cards.is_empty() {
            return "download a model with `drover pull`, or add one to the config".into();
        }
        format!("the known models are {}", text::list(cards.iter().map(|card| card.name.as_str())))
    }
}
