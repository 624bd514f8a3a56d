//! The id that names a request in every log line and in its reply.

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use tracing::Instrument;

const MAX_BYTES: usize = 128;

#[derive(Clone, Default)]
pub(super) struct RequestId(pub String);

/// Keeps a proxy's `x-request-id`, unless it could pass for more than one field of a log line.
pub(crate) async fn identify(mut request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=MAX_BYTES).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let given = request.headers().get("x-request-id").and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| format!("req_{}", uuid::Uuid::new_v4().simple()), str::to_owned);
    // At the highest level, so that whatever is logged carries it.
    let span = tracing::error_span!("request", id = %id);
    let header = HeaderValue::from_str(&id).ok();
    request.extensions_mut().insert(RequestId(id));
    let mut response = next.run(request).instrument(span).await;
    // OpenAI's SDKs read the first, and Anthropic's the second.
    for (name, value) in
        ["x-request-id", "request-id"].into_iter().filter_map(|it| Some((it, header.clone()?)))
    {
        response.headers_mut().insert(name, value);
    }
    response
}
