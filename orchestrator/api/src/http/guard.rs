//! Decides who may reach the routes.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use drover_chat::{Error, ErrorKind};

use super::failure::Failure;
use crate::Keys;

/// Checks the key before the body is read, and leaves the `Caller` in the request's extensions.
pub(super) async fn admit(
    State(keys): State<Keys>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let headers = request.headers();
    if keys.is_empty() {
        refuse_web_pages(headers)?;
    }
    let header = |name| headers.get(name).map(|value| value.as_bytes());
    let access = keys.admit(header("authorization"), header("x-api-key"))?;
    request.extensions_mut().insert(access.caller);
    Ok(next.run(request).await)
}

/// Any page that the user opens can post to loopback, and this service runs code. A browser marks such a
/// request with `Origin`; a page that points its own domain at loopback shows in `Host`.
fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Error> {
    let header =
        |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    // Desktop apps send origins with schemes of their own, which no page can.
    let problem = if header("origin").is_some_and(|origin| origin == "null" || origin.starts_with("http")) {
        "the `Origin` header shows that this request comes from a web page"
    } else if header("host").is_some_and(|host| !is_local(&host)) {
        "the `Host` header names a domain, as it would from a web page"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::PermissionDenied, format!("{problem}, and the service has no API keys"))
        .hint("call 127.0.0.1 or localhost from a program, or set `api_keys` under [server]"))
}

/// An address, or a name that public DNS cannot answer for.
fn is_local(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || matches!(name, "localhost" | "host.docker.internal")
        || name.ends_with(".localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_pass_and_pages_do_not() {
        for (name, value, allowed) in [
            ("host", "127.0.0.1:7430", true),
            ("host", "[::1]:7430", true),
            ("host", "LocalHost", true),
            ("host", "drover.localhost:7430", true),
            ("host", "page.example:7430", false),
            ("host", "localhost.example", false),
            ("host", "127.0.0.1.example", false),
            ("origin", "https://page.example", false),
            ("origin", "http://localhost:3000", false),
            ("origin", "null", false),
            ("origin", "app://editor", true),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.parse().unwrap());
            assert_eq!(refuse_web_pages(&headers).is_ok(), allowed, "{name}: {value}");
        }
    }
}
