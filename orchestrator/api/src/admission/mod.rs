//! The one admission check, for HTTP and gRPC alike: origin, key, size and memory.

mod body;
mod id;
mod ledger;
mod meter;
mod permit;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::Body;
use axum::extract::Request;
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use drover_chat::{Error, ErrorKind};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tonic::Status;

pub(crate) use self::id::identify;
use self::ledger::Ledger;
pub(crate) use self::meter::Meter;
pub(crate) use self::permit::Permit;
use crate::Policy;
use crate::failure::Failure;
use crate::lifecycle::Lifecycle;
use crate::policy::Access;
use crate::telemetry::Metrics;

/// How often a request's text is held at once, at most: as JSON, messages, a turn, the template's values and the prompt.
pub(crate) const COPIES: usize = 12;

pub(crate) struct Admission {
    lifecycle: Arc<Lifecycle>,
    metrics: Arc<Metrics>,
    ledger: Arc<Mutex<Ledger>>,
}

/// What differs by route.
pub(crate) struct Rules {
    pub max_body_bytes: usize,
    /// How often the body is held at once.
    pub copies: usize,
    /// It serves the requests in flight, as an approval does, so it is let in when new work is not.
    pub is_urgent: bool,
    /// Counts the values that the body will be parsed into, where the front end cannot do so later.
    pub weigh: fn(&[u8]) -> Result<usize, Error>,
}

/// Marks the requests of a connection that is past the limit.
#[derive(Clone, Copy)]
pub(crate) struct Crowded;

impl Admission {
    pub fn new(lifecycle: Arc<Lifecycle>, metrics: Arc<Metrics>) -> Self {
        Self { lifecycle, metrics, ledger: Arc::default() }
    }

    /// Checks the key before the body is read, and leaves a [`Permit`] in the request's extensions.
    pub async fn admit(
        &self,
        policy: Arc<Policy>,
        rules: Rules,
        request: Request,
        next: Next,
    ) -> Result<Response, Failure> {
        let (request, permit) = self.enter(policy, rules, request).await.inspect_err(|failure| {
            let reason = failure.error.kind.label();
            self.metrics.refusal(reason);
            tracing::debug!(reason, "refused: {}", failure.error.message);
        })?;
        let has_body = request.method() == Method::POST;
        let response = next.run(request).await;
        let extensions = response.extensions();
        let failure = extensions.get::<Failure>().map(|failure| failure.error.kind.label());
        let status = extensions
            .get::<Status>()
            .and_then(|status| status.metadata().get("drover-error")?.to_str().ok());
        if let Some(outcome) =
            failure.or(status).filter(|_| has_body && !permit.was_parsed().load(Ordering::Relaxed))
        {
            tracing::info!(outcome, "response");
        }
        Ok(holding(response, permit))
    }

    /// For a run that an earlier service admitted.
    pub fn readmit(&self, policy: Arc<Policy>, request: &drover_chat::Request) -> Permit {
        let access = Access { caller: request.caller.clone(), admin: false };
        Permit::new(self, request.id.clone(), access, policy, false)
    }

    async fn enter(
        &self,
        policy: Arc<Policy>,
        rules: Rules,
        request: Request,
    ) -> Result<(Request, Permit), Failure> {
        let access = policy.check(&request);
        let (mut head, body) = request.into_parts();
        let access = match access {
            Ok(access) => access,
            Err(error) => return Err(body::refuse(body, error)),
        };
        let id = head.extensions.remove::<id::RequestId>().unwrap_or_default().0;
        // Counted before the check, so that a stop either waits for this request or is seen by it.
        let permit = Permit::new(self, id, access, policy.clone(), rules.is_urgent);
        let refusal = if self.lifecycle.draining.is_cancelled() {
            Some(Error::stopping())
        } else {
            // The spare connections also serve a key whose place another one has taken.
            let past_limit = head.extensions.get::<Crowded>();
            past_limit
                .filter(|_| !permit.ledger().is_crowded_out(permit.caller()))
                .map(|_| crowded(policy.max_connections))
        };
        if let Some(error) = refusal.filter(|_| !rules.is_urgent) {
            return Err(body::refuse(body, error));
        }
        let max_bytes = if rules.is_urgent { body::MAX_URGENT_BYTES } else { rules.max_body_bytes };
        let bytes = body::receive(body, max_bytes, rules.copies, &permit).await?;
        permit.charge_values((rules.weigh)(&bytes)?)?;
        head.extensions.insert(permit.clone());
        Ok((Request::from_parts(head, Body::from(bytes)), permit))
    }
}

fn crowded(limit: usize) -> Error {
    Error::new(ErrorKind::Overloaded, format!("the service has its most connections open: {limit}"))
        .hint("try again shortly, or raise `[server] max_connections`")
}

/// Keeps `guard` until the response's body has been sent or dropped.
pub(crate) fn holding(response: Response, guard: impl Send + 'static) -> Response {
    // Unlike the other adapters, this one keeps the body's length.
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &guard;
            error
        }))
    })
}
