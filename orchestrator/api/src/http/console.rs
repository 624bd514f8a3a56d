//! `/` and the console's files. They hold nothing private, and need no key.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use crate::Service;

/// Each by its route.
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));
/// The page can run code through the service, and shows what models wrote. So it loads and sends nothing elsewhere.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const RUNNING: &str = "Drover is running\n";
const NOT_BUILT: &str = "Drover is running, but was built without its console.\n\
    To get it, install Node.js 22.13 or later, and run `make build` again.\n";

pub(super) async fn home(State(service): State<Service>, headers: HeaderMap) -> Response {
    let is_browser = headers
        .get(header::ACCEPT)
        .and_then(|it| it.to_str().ok())
        .is_some_and(|it| it.contains("text/html"));
    let page = match is_browser && service.policy().console {
        true => file("/index.html", "no-cache").unwrap_or_else(|| NOT_BUILT.into_response()),
        false => RUNNING.into_response(),
    };
    ([(header::VARY, "accept")], page).into_response()
}

/// An asset's name holds its hash.
pub(super) async fn asset(State(service): State<Service>, uri: Uri) -> Result<Response, StatusCode> {
    file(uri.path(), "max-age=31536000, immutable")
        .filter(|_| service.policy().console)
        .ok_or(StatusCode::NOT_FOUND)
}

fn file(route: &str, caching: &str) -> Option<Response> {
    let (_, content) = FILES.iter().find(|(known, _)| *known == route)?;
    let media_type = format!("{}; charset=utf-8", mime_guess::from_path(route).first_or_octet_stream());
    let headers = [
        ("content-type", media_type.as_str()),
        ("cache-control", caching),
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ];
    Some((headers, *content).into_response())
}
