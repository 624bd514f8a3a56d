//! What every front end serves, from its start through reloads to its stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use drover_agent::Agent;
use drover_chat::{Error, Request};
use drover_fleet::{EmbedRequest, Embeddings, Fleet, Ranking, RerankRequest};
use futures::{StreamExt, TryFutureExt};
use parking_lot::RwLock;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Policy;
use crate::door::Pass;
use crate::relay::{Events, relay};
use crate::telemetry::{Metrics, observe, observe_call};

/// How long the last errors get to reach the clients.
pub(crate) const FLUSH: Duration = Duration::from_secs(1);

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
    pub in_flight: TaskTracker,
    /// The memory that the requests in flight are charged for.
    pub request_memory: AtomicU64,
    /// The steps of its life, in order: take traffic, admit no more, end the responses, close the connections.
    pub started: CancellationToken,
    pub draining: CancellationToken,
    pub cutoff: CancellationToken,
    pub closing: CancellationToken,
}

impl Service {
    pub fn new(setup: Setup) -> Self {
        let (metrics, in_flight, request_memory, started, draining, cutoff, closing) = Default::default();
        let setup = RwLock::new(setup);
        Self(Arc::new(Shared {
            setup,
            metrics,
            in_flight,
            request_memory,
            started,
            draining,
            cutoff,
            closing,
        }))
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
        self.0.started.cancel();
    }

    /// Admits no more requests, and lets those in flight go on until `deadline`. The servers then return.
    pub async fn stop(&self, deadline: impl Future<Output = ()>) {
        let shared = &self.0;
        shared.draining.cancel();
        shared.in_flight.close();
        tokio::select! {
            () = shared.in_flight.wait() => {}
            () = deadline => tracing::warn!(requests = shared.in_flight.len(), "ending the requests that are left"),
        }
        shared.cutoff.cancel();
        let _ = timeout(FLUSH, shared.in_flight.wait()).await;
        shared.closing.cancel();
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.0.setup.read().policy)
    }

    pub(crate) fn respond(&self, pass: &Pass, request: Request) -> Events {
        let request = pass.stamp(request);
        let watch = observe(self, &request);
        let (policy, agent) = (self.policy(), self.agent());
        let events = async move { policy.image_hosts.fetch_links(request).await.map(|it| agent.run(it)) };
        relay(watch(events.try_flatten_stream().boxed()), self.0.cutoff.clone())
    }

    pub(crate) async fn count_tokens(&self, request: Request) -> Result<u32, Error> {
        let request = self.policy().image_hosts.fetch_links(request).await?;
        self.agent().count_tokens(request).await
    }

    pub(crate) async fn embed(&self, request: EmbedRequest) -> Result<Embeddings, Error> {
        observe_call(self, "embedded", self.fleet().embed(request), |it| (&it.model, it.tokens())).await
    }

    pub(crate) async fn rerank(&self, request: RerankRequest) -> Result<Ranking, Error> {
        observe_call(self, "reranked", self.fleet().rerank(request), |it| (&it.model, it.tokens)).await
    }

    /// For a call with a single answer. Responses that stream are cut off by their relay.
    pub(crate) async fn unless_cut_off<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.0.cutoff.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopping()))
    }
}
