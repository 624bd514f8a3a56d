//! Keeps web pages out, except the service's own and those that the config names.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, Method, Uri};
use drover_chat::{Error, ErrorKind};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::Policy;

#[derive(Clone, Debug, Default)]
pub struct Web {
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Web {
    /// An error's field is the config key at fault.
    pub fn new(hosts: &[String], origins: &[String]) -> Result<Self, Error> {
        let bad = |key: &str, text: &String, example: &str| {
            Error::invalid(key, format!("{text:?} in `{key}` could never match"))
                .hint(format!("write it like {example}, with no path and no wildcard inside"))
        };
        let host = |text: &String| name_in(text).ok_or_else(|| bad("allowed_hosts", text, "\"drover.lan\""));
        let origin = |text: &String| {
            let origin = text.trim().trim_end_matches('/').to_lowercase();
            let is_valid =
                origin == "*" || origin.split_once("://").is_some_and(|(_, it)| name_in(it).is_some());
            // A browser leaves out the scheme's own port.
            let port = if origin.starts_with("https:") { ":443" } else { ":80" };
            let origin = origin.strip_suffix(port).unwrap_or(&origin).to_owned();
            is_valid
                .then_some(origin)
                .ok_or_else(|| bad("allowed_origins", text, "\"http://localhost:3000\""))
        };
        Ok(Self {
            hosts: hosts.iter().map(host).collect::<Result<_, _>>()?,
            origins: origins.iter().map(origin).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn allows_every_origin(&self) -> bool {
        self.origins.iter().any(|origin| origin == "*")
    }

    /// Any page that the user opens can post to loopback, and this service runs code. A browser marks such a
    /// request with `Origin`; a page that points its own domain at loopback shows in `Host`.
    pub(super) fn refuse_pages(&self, headers: &HeaderMap, uri: &Uri) -> Result<(), Error> {
        let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        // Desktop apps send origins with schemes of their own, which no page can.
        let is_page = |origin: &str| origin == "null" || origin.to_lowercase().starts_with("http");
        // HTTP/2 puts the host in the address.
        let hosts =
            Vec::from_iter(header("host").into_iter().chain(uri.authority().map(|it| it.as_str().into())));
        // The console. A page cannot choose `Host`, which is checked next.
        let is_ours =
            |origin: &str| origin.split_once("://").is_some_and(|(_, at)| hosts.iter().any(|it| it == at));
        let is_foreign =
            |origin: &str| is_page(origin) && !is_ours(origin) && !self.allows(origin.as_bytes());
        let (problem, key) = if header("origin").is_some_and(|origin| is_foreign(&origin)) {
            ("the `Origin` header shows that this request comes from a web page", "allowed_origins")
        } else if hosts.iter().any(|host| !self.is_own(host)) {
            ("the `Host` header names a domain, as it would from a web page", "allowed_hosts")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::PermissionDenied, format!("{problem}, and the service has no API keys"))
            .hint(format!("call 127.0.0.1 from a program, or set `api_keys` or `{key}` under [server]")))
    }

    fn allows(&self, origin: &[u8]) -> bool {
        self.allows_every_origin() || self.origins.iter().any(|it| it.as_bytes().eq_ignore_ascii_case(origin))
    }

    /// An address, a name that public DNS cannot answer for, or one from the config.
    fn is_own(&self, host: &str) -> bool {
        let Some(name) = name_in(host) else { return false };
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || matches!(&*name, "localhost" | "host.docker.internal")
            || name.ends_with(".localhost")
            || self.hosts.contains(&name)
    }
}

fn name_in(authority: &str) -> Option<String> {
    let name = authority.trim().parse::<Authority>().ok()?.host().to_lowercase();
    (!name.is_empty() && !name.contains('*')).then_some(name)
}

/// `policy` gives the one in force, which a reload may change.
pub(crate) fn cors(policy: impl Fn() -> Arc<Policy> + Send + Sync + 'static) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| policy().web.allows(origin.as_bytes())))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(
            ["x-request-id", "request-id", "retry-after", "x-should-retry", "x-run-id"]
                .map(HeaderName::from_static),
        )
        .max_age(Duration::from_secs(600))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_and_named_pages_pass_and_other_pages_do_not() {
        let web = Web::new(&["Drover.lan:7430".into()], &["HTTPS://chat.example:443/".into()]).unwrap();
        for (name, value, allowed) in [
            ("host", "127.0.0.1:7430", true),
            ("host", "[::1]:7430", true),
            ("host", "LocalHost", true),
            ("host", "drover.localhost:7430", true),
            ("host", "drover.lan", true),
            ("host", "page.example:7430", false),
            ("host", "localhost.example", false),
            ("host", "127.0.0.1.example", false),
            ("origin", "https://chat.example", true),
            ("origin", "http://chat.example", false),
            ("origin", "https://chat.example.page.example", false),
            ("origin", "http://localhost:3000", false),
            ("origin", "null", false),
            ("origin", "app://editor", true),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.parse().unwrap());
            assert_eq!(web.refuse_pages(&headers, &Uri::default()).is_ok(), allowed, "{name}: {value}");
        }
        assert!(web.refuse_pages(&HeaderMap::new(), &Uri::from_static("https://page.example/")).is_err());
    }

    #[test]
    fn the_services_own_page_passes_unless_its_domain_was_pointed_here() {
        for (origin, host, allowed) in [
            ("http://127.0.0.1:7430", "127.0.0.1:7430", true),
            ("http://localhost:7430", "localhost:7430", true),
            ("http://localhost:3000", "localhost:7430", false),
            ("http://localhost", "localhost:7430", false),
            ("http://page.example:7430", "page.example:7430", false),
        ] {
            let headers = [("origin", origin), ("host", host)]
                .map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
            let passed = Web::default()
                .refuse_pages(&HeaderMap::from_iter::<[(HeaderName, _); 2]>(headers), &Uri::default());
            assert_eq!(passed.is_ok(), allowed, "{origin}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused() {
        for origin in ["chat.example", "https://*.example", "https://chat.example/app", "null", ""] {
            assert!(Web::new(&[], &[origin.into()]).is_err(), "{origin}");
        }
        assert!(Web::new(&["http://drover.lan".into()], &[]).is_err());
    }
}
