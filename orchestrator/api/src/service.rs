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
use crate::admission::{Admission, COPIES, Meter, Permit, Rules};
use crate::failure::Failure;
use crate::lifecycle::Lifecycle;
use crate::relay::{Events, relay};
use crate::telemetry::{Metrics, Observation};

/// One embedding of 4,096 numbers, as floats and as JSON.
const VECTOR_BYTES: usize = 64 << 10;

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

    /// `logprob_copies` is as in [`Meter::see`].
    pub(crate) fn respond(&self, permit: &Permit, request: Request, logprob_copies: usize) -> Events {
        let mut observation = self.observe();
        observation.log_prompt(&request);
        let (begun, agent) = (self.begin(permit, request), self.agent());
        let events =
            async move {
                let (mut meter, request) = begun.await?;
                Ok::<_, Error>(agent.run(request).map(move |event| {
                    event.and_then(|event| meter.see(&event, logprob_copies).map(|()| event))
                }))
            };
        let cutoff = self.0.lifecycle.cutoff.clone();
        relay(events.try_flatten_stream().boxed(), cutoff, move |item| observation.see(item))
    }

    pub(crate) async fn count_tokens(&self, permit: &Permit, request: Request) -> Result<u32, Error> {
        let (_meter, request) = self.begin(permit, request).await?;
        self.agent().count_tokens(request).await
    }

    pub(crate) async fn embed(&self, permit: &Permit, request: EmbedRequest) -> Result<Embeddings, Error> {
        let call = async {
            let mut meter = Meter::start(permit)?;
            request.validate()?;
            permit.charge(request.inputs.len() * VECTOR_BYTES)?;
            let embeddings =
                self.agent().embed(EmbedRequest { caller: permit.caller().clone(), ..request }).await?;
            meter.set_tokens(embeddings.tokens() as usize);
            Ok(embeddings)
        };
        self.observe().call("embedded", call, |it| (&it.model, it.tokens())).await
    }

    pub(crate) async fn rerank(&self, permit: &Permit, request: RerankRequest) -> Result<Ranking, Error> {
        let call = async {
            let mut meter = Meter::start(permit)?;
            let ranking =
                self.agent().rerank(RerankRequest { caller: permit.caller().clone(), ..request }).await?;
            meter.set_tokens(ranking.tokens as usize);
            Ok(ranking)
        };
        self.observe().call("reranked", call, |it| (&it.model, it.tokens)).await
    }

    /// Checks the key's limits, and fetches the images that the request links to.
    fn begin(
        &self,
        permit: &Permit,
        request: Request,
    ) -> impl Future<Output = Result<(Meter, Request), Error>> + use<> {
        let (meter, permit, policy) = (Meter::start(permit), permit.clone(), self.policy());
        async move {
            let charge = |bytes| permit.charge(bytes * COPIES);
            Ok((meter?, policy.image_hosts.fetch_links(permit.stamp(request), &charge).await?))
        }
    }

    fn observe(&self) -> Observation {
        Observation::start(&self.0.metrics, &self.0.lifecycle, self.policy().log_prompts)
    }
}
