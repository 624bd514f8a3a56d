//! What every front end serves, from its start through reloads to its stop.

use std::sync::Arc;

use axum::middleware::Next;
use axum::response::Response;
use drover_agent::Agent;
use drover_chat::{EmbedRequest, Embeddings, Error, Ranking, Request, RerankRequest};
use drover_fleet::Fleet;
use futures::{StreamExt, TryFutureExt};
use parking_lot::RwLock;

use crate::Policy;
use crate::admission::{Admission, Permit, Rules};
use crate::failure::Failure;
use crate::lifecycle::Lifecycle;
use crate::relay::{Events, relay};
use crate::telemetry::{Metrics, Observation};

/// Clones share everything.
#[derive(Clone)]
pub struct Service(pub(crate) Arc<Shared>);

/// What a config decides.
pub struct Setup {
    pub agent: Agent,
    pub fleet: Fleet,
    pub policy: Arc<Policy>,
}

pub(crate) struct Shared {
    setup: RwLock<Setup>,
    pub metrics: Arc<Metrics>,
    pub lifecycle: Arc<Lifecycle>,
    admission: Admission,
}

impl Service {
    pub fn new(setup: Setup) -> Self {
        let (metrics, lifecycle) = (Arc::<Metrics>::default(), Arc::<Lifecycle>::default());
        let admission = Admission::new(lifecycle.clone(), metrics.clone());
        Self(Arc::new(Shared { setup: RwLock::new(setup), metrics, lifecycle, admission }))
    }

    /// Requests that have been admitted keep the setup that they began with.
    pub fn reconfigure(&self, setup: Setup) {
        *self.0.setup.write() = setup;
    }

    pub fn agent(&self) -> Agent {
        self.0.setup.read().agent.clone()
    }

    pub fn fleet(&self) -> Fleet {
        self.0.setup.read().fleet.clone()
    }

    /// From now on `/ready` invites traffic. Requests are served before it too.
    pub fn set_ready(&self) {
        self.0.lifecycle.started.cancel();
    }

    /// Admits no more requests, and lets those in flight go on until `deadline`. The servers then return.
    pub async fn stop(&self, deadline: impl Future<Output = ()>) {
        self.0.lifecycle.stop(deadline).await;
    }

    pub(crate) async fn admit(
        &self,
        rules: Rules,
        request: axum::extract::Request,
        next: Next,
    ) -> Result<Response, Failure> {
        self.0.admission.admit(self.policy(), rules, request, next).await
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.0.setup.read().policy)
    }

    pub(crate) fn respond(&self, permit: &Permit, request: Request) -> Events {
        let request = permit.stamp(request);
        let watch = self.observe().watch(&request);
        let (policy, agent) = (self.policy(), self.agent());
        let events = async move { policy.image_hosts.fetch_links(request).await.map(|it| agent.run(it)) };
        relay(watch(events.try_flatten_stream().boxed()), self.0.lifecycle.cutoff.clone())
    }

    pub(crate) async fn count_tokens(&self, request: Request) -> Result<u32, Error> {
        let request = self.policy().image_hosts.fetch_links(request).await?;
        self.agent().count_tokens(request).await
    }

    pub(crate) async fn embed(&self, request: EmbedRequest) -> Result<Embeddings, Error> {
        self.observe().call("embedded", self.agent().embed(request), |it| (&it.model, it.tokens())).await
    }

    pub(crate) async fn rerank(&self, request: RerankRequest) -> Result<Ranking, Error> {
        self.observe().call("reranked", self.agent().rerank(request), |it| (&it.model, it.tokens)).await
    }

    fn observe(&self) -> Observation {
        Observation::start(&self.0.metrics, &self.0.lifecycle, self.policy().log_prompts)
    }
}
