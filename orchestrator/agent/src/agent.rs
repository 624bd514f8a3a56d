//! The way into the loop: finds the model, checks the request and gathers its tools.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use drover_chat::{
    Caller, EmbedRequest, Embeddings, Error, ErrorKind, Event, Ranking, Request, RerankRequest,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::approvals::{APPROVAL_TIMEOUT, Approvals, Receipt};
use crate::enabled_tools::EnabledTools;
use crate::folder_notes::FolderNotes;
use crate::output::{Entries, Entry};
use crate::plan::Plan;
use crate::run::{Resumption, Run, Saved, State};
use crate::{Model, ModelCard, ModelSource, Offer, Scope, ToolSource, output, text, transcript};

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

/// A run that is ready to start.
pub struct Prepared {
    plan: Plan,
    start: Resumption,
    approvals: Approvals,
    tools: Arc<dyn ToolSource>,
}

impl Prepared {
    /// The name that the request's resolved to.
    pub fn model(&self) -> &str {
        self.plan.model.name()
    }

    /// As [`Agent::run`]. A call waits for approval for as long as `patience`.
    pub fn run(self, patience: Duration) -> Entries {
        let Self { plan, start: Resumption { state, recorded, question }, approvals, tools } = self;
        output::stream(move |output| async move {
            let _tools = tools;
            Run { plan, approvals, patience, output, state, recorded, question }.respond().await
        })
    }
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
        let entries = async move {
            let prepared = agent.prepare(Request { background: false, ..request }, None).await?;
            Ok(prepared.run(APPROVAL_TIMEOUT))
        };
        let event = |entry| ready(Ok(if let Entry::Event(event) = entry { Some(event) } else { None }));
        entries.try_flatten_stream().try_filter_map(event).boxed()
    }

    /// Makes every check that needs no turn of the model.
    pub async fn prepare(&self, request: Request, resumption: Option<Resumption>) -> Result<Prepared, Error> {
        let had = resumption.as_ref().and_then(|it| it.state.folder_note.clone());
        let (plan, folder_note) = self.plan(request, had).await?;
        self.0.approvals.check(&plan)?;
        let start = match resumption {
            Some(resumption) => resumption.check(&plan).map(|()| resumption)?,
            None => {
                Resumption { state: State::new(&plan, folder_note), recorded: Vec::new(), question: None }
            }
        };
        // After a reload, a response keeps its tools' servers running, and no model but its own.
        Ok(Prepared { plan, start, approvals: self.0.approvals.clone(), tools: Arc::clone(&self.0.tools) })
    }

    /// For [`prepare`](Self::prepare).
    pub fn resume(&self, caller: &Caller, saved: Saved) -> Result<Resumption, Error> {
        Resumption::new(saved, caller, &self.0.approvals)
    }

    /// The size of the prompt that [`run`](Self::run) would start with, server tools included.
    pub async fn count_tokens(&self, request: Request) -> Result<u32, Error> {
        let (plan, _) = self.plan(request, None).await?;
        plan.model.count_tokens(plan.turn(&[])).await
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
    pub fn approve(&self, caller: &Caller, approval_id: &str, approve: bool) -> Result<Receipt, Error> {
        self.0.approvals.answer(caller, approval_id, approve)
    }

    /// Also gives the note on the work folder, which is the one that the run `had`, if any.
    async fn plan(&self, mut request: Request, had: Option<String>) -> Result<(Plan, Option<String>), Error> {
        request.validate()?;
        let model = self.find_model(&request.model, None).await?;
        request.options = request.options.or(model.defaults());
        if let (Some(system), None) = (request.options.system.take(), &request.raw_prompt) {
            transcript::default_system(&mut request.messages, &system);
        }
        let mut tools = EnabledTools::gather(&request, model.as_ref(), self.0.tools.as_ref()).await?;
        tools.instruct(&mut request.messages);
        let note = tools.folder_note.take().and_then(|note| self.0.folder_notes.add(&mut request, note, had));
        Ok((Plan { request, model, tools }, note))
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
