//! What every request passes on its way in, over HTTP and gRPC alike.

mod body;
mod id;
mod keys;
mod pass;
mod web;

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use drover_chat::{Error, ErrorKind};

pub(crate) use self::id::identify;
pub use self::keys::Keys;
pub(crate) use self::pass::Pass;
pub use self::web::Web;
pub(crate) use self::web::cors;
use crate::http::Failure;
use crate::server::{Crowded, holding};
use crate::{Service, Tls};

/// Who may use the service, and how much of it.
pub struct Policy {
    pub keys: Keys,
    pub web: Web,
    pub image_hosts: crate::ImageHosts,
    pub tls: Option<Tls>,
    pub keyless_metrics: bool,
    pub log_prompts: bool,
    /// On each listener.
    pub max_connections: usize,
    pub max_request_memory: u64,
}

/// What a route asks of the door.
pub(crate) struct Rules {
    pub max_body_bytes: usize,
    /// It serves the requests in flight, as an approval does, so it is let in when new work is not.
    pub is_urgent: bool,
    /// Counts the values that the body will be parsed into, where the front end cannot do so later.
    pub weigh: fn(&[u8]) -> Result<usize, Error>,
}

impl Policy {
    /// The service can run code, so only its own machine may reach it without a key.
    pub fn check_exposure(&self, address: SocketAddr) -> Result<(), Error> {
        let problem = match self.keys.is_empty() {
            true if !address.ip().to_canonical().is_loopback() => format!("serve on {address}"),
            true if self.web.allows_every_origin() => "allow every origin".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::PermissionDenied, format!("refusing to {problem} without API keys")).hint(
            "set `api_keys` or `api_keys_file` under [server], or listen on 127.0.0.1 and name each origin",
        ))
    }

    pub(crate) fn check(&self, request: &Request) -> Result<keys::Access, Error> {
        if self.keys.is_empty() {
            self.web.refuse_pages(request.headers(), request.uri())?;
        }
        let header = |name| request.headers().get(name).map(|value| value.as_bytes());
        self.keys.admit(header("authorization"), header("x-api-key"))
    }
}

/// Checks the key before the body is read, and leaves a [`Pass`] in the request's extensions.
pub(crate) async fn admit(
    service: &Service,
    rules: Rules,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let (request, pass) = enter(service, rules, request).await.inspect_err(|failure| {
        let reason = failure.error().kind.label();
        service.0.metrics.refusal(reason);
        tracing::debug!(reason, "refused: {}", failure.error().message);
    })?;
    Ok(holding(next.run(request).await, pass))
}

async fn enter(service: &Service, rules: Rules, request: Request) -> Result<(Request, Pass), Failure> {
    let policy = service.policy();
    let access = policy.check(&request);
    let (mut head, body) = request.into_parts();
    let access = match access {
        Ok(access) => access,
        Err(error) => return Err(body::refuse(body, error)),
    };
    let id = head.extensions.remove::<id::RequestId>().unwrap_or_default().0;
    let limit = if rules.is_urgent { u64::MAX } else { policy.max_request_memory };
    // Counted before the check, so that a stop either waits for this request or is seen by it.
    let pass = Pass::new(service, id, access, limit);
    let refusal = if service.0.draining.is_cancelled() {
        Some(Error::stopping())
    } else {
        head.extensions.get::<Crowded>().map(|_| crowded(policy.max_connections))
    };
    if let Some(error) = refusal.filter(|_| !rules.is_urgent) {
        return Err(body::refuse(body, error));
    }
    let max_bytes = if rules.is_urgent { body::MAX_URGENT_BYTES } else { rules.max_body_bytes };
    let bytes = body::receive(body, max_bytes, &pass).await?;
    pass.charge_values((rules.weigh)(&bytes)?)?;
    head.extensions.insert(pass.clone());
    Ok((Request::from_parts(head, Body::from(bytes)), pass))
}

fn crowded(limit: usize) -> Error {
    Error::new(ErrorKind::Overloaded, format!("the service has its most connections open: {limit}"))
        .hint("try again shortly, or raise `[server] max_connections`")
}

impl Default for Policy {
    /// Open to whoever reaches it, and without limits.
    fn default() -> Self {
        Self {
            keys: Keys::default(),
            web: Web::default(),
            image_hosts: Default::default(),
            tls: None,
            keyless_metrics: false,
            log_prompts: false,
            max_connections: usize::MAX,
            max_request_memory: u64::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_keys() {
        let keyed = Policy { keys: Keys::new(vec!["key".into()], Vec::new()), ..Policy::default() };
        for (address, loopback) in [
            ("127.0.0.1:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ] {
            let parsed = address.parse().unwrap();
            assert_eq!(Policy::default().check_exposure(parsed).is_ok(), loopback, "{address}");
            assert_eq!(keyed.check_exposure(parsed), Ok(()));
        }
    }
}
