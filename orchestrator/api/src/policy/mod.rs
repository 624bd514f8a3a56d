//! Who may use the service, and how much of it.

mod image_links;
mod keys;
mod tls;
mod web;

use std::net::SocketAddr;

use axum::extract::Request;
use drover_chat::{Error, ErrorKind};

pub use self::image_links::ImageHosts;
pub(crate) use self::keys::Access;
pub use self::keys::Keys;
pub use self::tls::Tls;
pub use self::web::Web;
pub(crate) use self::web::cors;

pub struct Policy {
    pub keys: Keys,
    pub web: Web,
    pub image_hosts: ImageHosts,
    pub tls: Option<Tls>,
    pub console: bool,
    pub keyless_metrics: bool,
    pub log_prompts: bool,
    /// On each listener.
    pub max_connections: usize,
    pub max_request_memory: u64,
    pub max_requests_per_key: Option<u32>,
    pub max_tokens_per_minute_per_key: Option<u64>,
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

    pub(crate) fn check(&self, request: &Request) -> Result<Access, Error> {
        if self.keys.is_empty() {
            self.web.refuse_pages(request.headers(), request.uri())?;
        }
        let header = |name| request.headers().get(name).map(|value| value.as_bytes());
        self.keys.admit(header("authorization"), header("x-api-key"))
    }
}

impl Default for Policy {
    /// Open to whoever reaches it, and without limits.
    fn default() -> Self {
        Self {
            keys: Keys::default(),
            web: Web::default(),
            image_hosts: Default::default(),
            tls: None,
            console: true,
            keyless_metrics: false,
            log_prompts: false,
            max_connections: usize::MAX,
            max_request_memory: u64::MAX,
            max_requests_per_key: None,
            max_tokens_per_minute_per_key: None,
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
