//! The messages of `Embed` and `Rerank`.

use drover_chat::{EmbedInput, EmbedRequest, Embedding, Embeddings, Error, Ranked, Ranking, RerankRequest};
use drover_proto::v1;

pub(super) fn read(request: v1::EmbedRequest) -> Result<EmbedRequest, Error> {
    let v1::EmbedRequest { model, input, input_tokens, dimensions, truncate } = request;
    if !input.is_empty() && !input_tokens.is_empty() {
        return Err(Error::invalid("input_tokens", "the request has both `input` and `input_tokens`")
            .hint("send one of them"));
    }
    let ids = input_tokens.into_iter().map(|tokens| EmbedInput::Tokens(tokens.ids));
    let inputs = input.into_iter().map(EmbedInput::Text).chain(ids).collect();
    Ok(EmbedRequest { model, inputs, dimensions, truncate, ..EmbedRequest::default() })
}

pub(super) fn write(embeddings: Embeddings) -> v1::EmbedResponse {
    let embedding = |Embedding { values, tokens, truncated }| v1::Embedding { values, tokens, truncated };
    v1::EmbedResponse {
        prompt_tokens: embeddings.tokens(),
        model: embeddings.model,
        embeddings: embeddings.vectors.into_iter().map(embedding).collect(),
    }
}

pub(super) fn read_rerank(request: v1::RerankRequest) -> RerankRequest {
    let v1::RerankRequest { model, query, documents, top_n, truncate } = request;
    RerankRequest { model, query, documents, top_n, truncate, ..RerankRequest::default() }
}

pub(super) fn write_ranking(Ranking { model, results, tokens }: Ranking) -> v1::RerankResponse {
    let result =
        |Ranked { index, score, truncated }| v1::RerankResult { index, relevance_score: score, truncated };
    v1::RerankResponse { model, results: results.into_iter().map(result).collect(), prompt_tokens: tokens }
}
