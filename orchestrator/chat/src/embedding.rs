//! Embedding and reranking requests. To a model, reranking is embedding with a query, and each vector is one score.

use crate::limits::{MAX_NAME_BYTES, at_most};
use crate::{Caller, Error, KeepAlive};

/// As on OpenAI, whose clients split their work to fit.
const MAX_INPUTS: usize = 2048;
const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct EmbedRequest {
    /// Empty means the default model.
    pub model: String,
    pub inputs: Vec<EmbedInput>,
    /// Keep only the first values of each vector.
    pub dimensions: Option<u32>,
    /// Cut an input that is too long, in place of refusing the request.
    pub truncate: bool,
    /// Makes it a reranking, whose inputs are the documents.
    pub query: Option<String>,
    pub keep_alive: Option<KeepAlive>,
    pub caller: Caller,
}

#[derive(Clone, Debug)]
pub enum EmbedInput {
    Text(String),
    /// Ids of the model's own tokenizer.
    Tokens(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Embeddings {
    /// The name that the request's resolved to.
    pub model: String,
    /// One for each input, in order.
    pub vectors: Vec<Embedding>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Embedding {
    pub values: Vec<f32>,
    /// How many the model read.
    pub tokens: u32,
    pub truncated: bool,
}

impl Embeddings {
    pub fn tokens(&self) -> u32 {
        self.vectors.iter().map(|vector| vector.tokens).sum()
    }
}

#[derive(Clone, Debug, Default)]
pub struct RerankRequest {
    /// Empty means the default model.
    pub model: String,
    pub query: String,
    pub documents: Vec<String>,
    pub top_n: Option<u32>,
    /// Cut a pair that is too long, in place of refusing the request.
    pub truncate: bool,
    pub caller: Caller,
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

impl EmbedInput {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Tokens(ids) => size_of_val(ids.as_slice()),
        }
    }
}

impl EmbedRequest {
    pub fn verb(&self) -> &'static str {
        if self.query.is_some() { "rerank" } else { "embed" }
    }

    /// The remedy for naming a model that cannot do this.
    pub fn model_hint(&self) -> &'static str {
        match self.query {
            Some(_) => "name a reranker; `drover pull cross-encoder/ms-marco-MiniLM-L6-v2` gets a small one",
            None => {
                "name an embedding model; `drover pull sentence-transformers/all-MiniLM-L6-v2` gets a small one"
            }
        }
    }

    /// The request's field that holds the inputs.
    pub fn list_field(&self) -> &'static str {
        if self.query.is_some() { "documents" } else { "input" }
    }

    /// Checks all that can be checked without the model.
    pub fn validate(&self) -> Result<(), Error> {
        at_most("model", self.model.len(), MAX_NAME_BYTES, "bytes")?;
        let (list, inputs) = (self.list_field(), &self.inputs);
        let invalid = |field: &str, problem: String, hint: &str| {
            Err(Error::invalid(field, format!("`{field}` {problem}")).hint(hint))
        };
        const SPLIT: &str = "split it across several requests";
        match inputs.len() {
            0 => return invalid(list, "is empty".into(), "send at least one text"),
            1..=MAX_INPUTS => {}
            count => {
                return invalid(list, format!("has {count} items, and the limit is {MAX_INPUTS}"), SPLIT);
            }
        }
        let mut total = 0;
        for (index, input) in inputs.iter().enumerate() {
            let (field, bytes) = (format!("{list}[{index}]"), input.bytes());
            // An empty document is merely irrelevant.
            if bytes == 0 && self.query.is_none() {
                return invalid(&field, "is empty".into(), "leave it out");
            }
            if bytes > MAX_INPUT_BYTES {
                let problem = format!("has {bytes} bytes, and the limit is {MAX_INPUT_BYTES}");
                return invalid(&field, problem, "split it into passages");
            }
            total += bytes;
        }
        if total > MAX_TOTAL_BYTES {
            return invalid(
                list,
                format!("has {total} bytes in all, and the limit is {MAX_TOTAL_BYTES}"),
                SPLIT,
            );
        }
        Ok(())
    }
}

impl RerankRequest {
    pub fn into_embed_request(self) -> Result<EmbedRequest, Error> {
        let Self { model, query, documents, top_n, truncate, caller } = self;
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
            return Err(Error::invalid("top_n", "`top_n` must be at least 1")
                .hint("leave it out to get every document"));
        }
        let inputs = documents.into_iter().map(EmbedInput::Text).collect();
        Ok(EmbedRequest {
            model,
            inputs,
            dimensions: None,
            truncate,
            query: Some(query),
            keep_alive: None,
            caller,
        })
    }
}

impl Ranking {
    pub fn new(scored: Embeddings, top_n: Option<u32>) -> Self {
        let ranked = (0..).zip(&scored.vectors).map(|(index, vector)| Ranked {
            index,
            score: vector.values.first().copied().unwrap_or_default(),
            truncated: vector.truncated,
        });
        let mut results: Vec<_> = ranked.collect();
        results.sort_by(|a, b| b.score.total_cmp(&a.score));
        results.truncate(top_n.map_or(usize::MAX, |most| most as usize));
        Self { tokens: scored.tokens(), model: scored.model, results }
    }
}
