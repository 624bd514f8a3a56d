//! What every front end serves, from its start through reloads to its stop.

mod models;
mod stored;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use axum::middleware::Next;
use axum::response::Response;
use drover_agent::Agent;
use drover_chat::{Caller, EmbedRequest, Embeddings, Error, Ranking, Request, RerankRequest};
use drover_fleet::Fleet;
use drover_runs::Runs;
use drover_tools::Files;
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::RwLock;
use tokio::time::timeout;

pub(crate) use self::stored::events_of;
use crate::Policy;
use crate::admission::{Admission, COPIES, Meter, Permit, Rules};
use crate::failure::{Failure, failed};
use crate::lifecycle::{FLUSH, Lifecycle};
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
    pub storage: drover_runs::Settings,
}

pub(crate) struct Shared {
    setup: RwLock<Setup>,
    pub metrics: Arc<Metrics>,
    pub lifecycle: Arc<Lifecycle>,
    pub runs: Runs,
    pub http_address: OnceLock<SocketAddr>,
    admission: Admission,
}

impl Service {
    /// Without a folder for the `journal`, it stores no runs.
    pub fn new(setup: Setup, journal: Option<PathBuf>) -> Self {
        let runs = Runs::new(journal, setup.storage.clone());
        let (metrics, lifecycle) = (Arc::<Metrics>::default(), Arc::<Lifecycle>::default());
        let admission = Admission::new(lifecycle.clone(), metrics.clone());
        Self(Arc::new(Shared {
            setup: RwLock::new(setup),
            metrics,
            lifecycle,
            runs,
            http_address: OnceLock::new(),
            admission,
        }))
    }

    /// Requests that have been admitted keep the setup that they began with. A stored run stops if its key is gone.
    pub fn reconfigure(&self, setup: Setup) {
        self.0.runs.apply(setup.storage.clone());
        *self.0.setup.write() = setup;
        let policy = self.policy();
        self.0.runs.stop_unless(|caller| policy.keys.knows(caller));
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

    /// Parks the background runs, admits no more requests, and lets those in flight go on until `deadline`. The
    /// servers then return.
    pub async fn stop(&self, deadline: impl Future<Output = ()>) {
        self.0.runs.park();
        // On a full disk, a run's end may never be written.
        let close = || timeout(FLUSH * 5, self.0.runs.close()).map(drop);
        self.0.lifecycle.stop(deadline.then(|()| close())).await;
        close().await;
    }

    /// Returns once the run has taken the answer, and a background run has stored it.
    pub(crate) async fn approve(&self, caller: &Caller, id: &str, approve: bool) -> Result<(), Error> {
        self.agent().approve(caller, id, approve)?.taken().await
    }

    /// Runs `work` where it may wait on the disk.
    pub(crate) async fn files<T: Send + 'static>(
        &self,
        permit: &Permit,
        work: impl FnOnce(&Files, &Caller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (files, permit) = (self.0.setup.read().storage.files.clone(), permit.clone());
        tokio::task::spawn_blocking(move || work(&files, permit.caller())).await.map_err(failed)?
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
        relay(events.try_flatten_stream().boxed(), cutoff, move |item| observation.see(item.as_ref()))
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
