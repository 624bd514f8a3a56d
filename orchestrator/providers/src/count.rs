//! Asks a provider how many tokens a prompt has. Both APIs that can count answer alike.

use drover_chat::Error;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::json::Loose;

pub(crate) async fn input_tokens(
    endpoint: &Endpoint,
    path: &str,
    headers: &HeaderMap,
    mut body: Value,
) -> Result<u32, Error> {
    let text = endpoint.post(path, headers, &mut body, |_, _| false).await?.text().await?;
    let answer: Value = serde_json::from_str(&text).unwrap_or_default();
    answer["input_tokens"].count().ok_or_else(|| endpoint.failed("sent a token count without `input_tokens`"))
}
