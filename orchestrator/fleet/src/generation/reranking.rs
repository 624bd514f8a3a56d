//! One reranking call. To a worker it is an embedding call, whose vectors are scores.

use drover_chat::Error;

use super::embedding::{self, EmbedInput, EmbedRequest, MAX_INPUT_BYTES};
use crate::catalog::Catalog;
use crate::pool::Pool;

#[derive(Clone, Debug, Default)]
pub struct RerankRequest {
    /// Empty means the default model.
    pub model: String,
    pub query: String,
    pub documents: Vec<String>,
    pub top_n: Option<u32>,
    /// Cut a pair that is too long, in place of refusing the request.
    pub truncate: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    /// The name that the request's resolved to.
    pub model: String,
    /// The most relevant first, and equals in the request's order.
    pub results: Vec<Ranked>,
    /// Of every pair, among the results or not.
    pub tokens: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranked {
    pub index: u32,
    pub score: f32,
    pub truncated: bool,
}

pub(crate) async fn rerank(catalog: &Catalog, pool: &Pool, request: RerankRequest) -> Result<Ranking, Error> {
    let RerankRequest { model, query, documents, top_n, truncate } = request;
    if query.is_empty() {
        return Err(
            Error::invalid("query", "`query` is empty").hint("send the text to rank the documents by")
        );
    }
    if query.len() > MAX_INPUT_BYTES {
        let message = format!("`query` has {} bytes, and the limit is {MAX_INPUT_BYTES}", query.len());
        return Err(Error::invalid("query", message).hint("shorten it"));
    }
    if top_n == Some(0) {
        return Err(
            Error::invalid("top_n", "`top_n` must be at least 1").hint("leave it out to get every document")
        );
    }
    let inputs = documents.into_iter().map(EmbedInput::Text).collect();
    let request = EmbedRequest { model, inputs, dimensions: None, truncate };
    let scored = embedding::compute(catalog, pool, request, Some(&query)).await?;
    let ranked = (0..).zip(&scored.vectors).map(|(index, vector)| Ranked {
        index,
        score: vector.values.first().copied().unwrap_or_default(),
        truncated: vector.truncated,
    });
    let mut results: Vec<_> = ranked.collect();
    results.sort_by(|a, b| b.score.total_cmp(&a.score));
    results.truncate(top_n.map_or(usize::MAX, |most| most as usize));
    Ok(Ranking { tokens: scored.tokens(), model: scored.model, results })
}
