//! One embedding call: check it, lease a worker, and go on from the next input after that worker's death.

use std::sync::Arc;

use drover_chat::{Error, ErrorKind};
use drover_proto::worker::embed_refusal::Reason;
use drover_proto::worker::{self as wire, embed_response};
use drover_shared::Task;
use tonic::Status;

use super::Interruption;
use super::tries::{Tries, require_same_weights};
use crate::catalog::{Catalog, Entry};
use crate::pool::{Lease, Pool, Want};
use crate::worker::Worker;

/// As on OpenAI, whose clients split their work to fit.
const MAX_INPUTS: usize = 2048;
pub(super) const MAX_INPUT_BYTES: usize = 1 << 20;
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

pub(crate) async fn embed(
    catalog: &Catalog,
    pool: &Pool,
    request: EmbedRequest,
) -> Result<Embeddings, Error> {
    compute(catalog, pool, request, None).await
}

/// With a `query`, the model is a reranker, the inputs are documents, and each vector is one score.
pub(super) async fn compute(
    catalog: &Catalog,
    pool: &Pool,
    request: EmbedRequest,
    query: Option<&str>,
) -> Result<Embeddings, Error> {
    check(&request.inputs, task(query))?;
    let entry = find(catalog, &request.model, task(query)).await?;
    let (mut vectors, mut tries, mut died) = (Vec::new(), Tries::default(), None::<Arc<Worker>>);
    while vectors.len() < request.inputs.len() {
        let lease = pool.lease(&entry, Want { resumed: died.is_some(), ..Want::new(tries.need()) }).await?;
        if let Some(died) = died.replace(Arc::clone(&lease.worker)) {
            require_same_weights(&died, &lease.worker, &entry.name)?;
        }
        match attempt(&lease, &request, query, &mut vectors, &mut tries).await {
            Ok(()) => {}
            Err(Interruption::Refused(error)) => return Err(error),
            Err(Interruption::Failed(status)) => {
                drop(tries.after_failure(lease, &entry.name, &status).await?)
            }
        }
    }
    Ok(Embeddings { model: entry.name.clone(), vectors })
}

/// Refuses a turn on an embedding model or a reranker without loading it.
pub(super) async fn require_text_model(entry: &Arc<Entry>) -> Result<(), Error> {
    let task = entry.spec().await?.task;
    let route = match task {
        Task::Generate => return Ok(()),
        Task::Embed => "/v1/embeddings or gRPC `Embed`",
        Task::Rerank => "/v1/rerank or gRPC `Rerank`",
    };
    let message = format!("model '{}' is {}, so it cannot write text", entry.name, noun(task));
    Err(Error::invalid("model", message).hint(format!("name a chat model, or send this one to {route}")))
}

fn task(query: Option<&str>) -> Task {
    if query.is_some() { Task::Rerank } else { Task::Embed }
}

fn noun(task: Task) -> &'static str {
    match task {
        Task::Generate => "a chat model",
        Task::Embed => "an embedding model",
        Task::Rerank => "a reranker",
    }
}

fn check(inputs: &[EmbedInput], task: Task) -> Result<(), Error> {
    let list = list(task);
    let invalid = |field: &str, problem: String, hint: &str| {
        Err(Error::invalid(field, format!("`{field}` {problem}")).hint(hint))
    };
    const SPLIT: &str = "split it across several requests";
    match inputs.len() {
        0 => return invalid(list, "is empty".into(), "send at least one text"),
        1..=MAX_INPUTS => {}
        count => return invalid(list, format!("has {count} items, and the limit is {MAX_INPUTS}"), SPLIT),
    }
    let mut total = 0;
    for (index, input) in inputs.iter().enumerate() {
        let bytes = match input {
            EmbedInput::Text(text) => text.len(),
            EmbedInput::Tokens(ids) => size_of_val(ids.as_slice()),
        };
        // An empty document is merely irrelevant.
        if bytes == 0 && task == Task::Embed {
            return invalid(&field(task, index), "is empty".into(), "leave it out");
        }
        if bytes > MAX_INPUT_BYTES {
            let problem = format!("has {bytes} bytes, and the limit is {MAX_INPUT_BYTES}");
            return invalid(&field(task, index), problem, "split it into passages");
        }
        total += bytes;
    }
    if total > MAX_TOTAL_BYTES {
        return invalid(list, format!("has {total} bytes in all, and the limit is {MAX_TOTAL_BYTES}"), SPLIT);
    }
    Ok(())
}

async fn find(catalog: &Catalog, name: &str, task: Task) -> Result<Arc<Entry>, Error> {
    let (verb, example) = match task {
        Task::Rerank => ("rerank", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        _ => ("embed", "sentence-transformers/all-MiniLM-L6-v2"),
    };
    let hint = format!("name {}; `drover pull {example}` gets a small one", noun(task));
    let invalid = |message: String| Error::invalid("model", message).hint(&hint);
    if name.is_empty() {
        return Err(invalid("the request names no `model`, and the config has no `default_model`".into()));
    }
    // This comes first for its limit on the name's length.
    let found = catalog.find_for_request(name).await;
    if catalog.is_remote(name) && !matches!(&found, Err(error) if error.kind == ErrorKind::InvalidRequest) {
        return Err(invalid(format!("{name:?} is a provider's model, and only local models {verb}")));
    }
    let unknown =
        || Error { kind: ErrorKind::NotFound, ..invalid(format!("there is no model named {name:?}")) };
    let entry = found?.ok_or_else(unknown)?;
    let found = entry.spec().await?.task;
    if found != task {
        return Err(invalid(format!("model '{}' is {}, and not {}", entry.name, noun(found), noun(task))));
    }
    Ok(entry)
}

/// Asks one worker for the vectors that are still missing.
async fn attempt(
    lease: &Lease,
    request: &EmbedRequest,
    query: Option<&str>,
    vectors: &mut Vec<Embedding>,
    tries: &mut Tries,
) -> Result<(), Interruption> {
    let done = vectors.len();
    let inputs = request.inputs.iter().skip(done).cloned().map(|input| match input {
        EmbedInput::Text(text) => wire::EmbedInput { text, tokens: Vec::new() },
        EmbedInput::Tokens(tokens) => wire::EmbedInput { text: String::new(), tokens },
    });
    let rest = wire::EmbedRequest {
        inputs: inputs.collect(),
        dimensions: request.dimensions,
        truncate: request.truncate,
        query: query.unwrap_or_default().into(),
    };
    let mut stream =
        lease.worker.client.clone().embed(rest).await.map_err(Interruption::Failed)?.into_inner();
    while let Some(response) = stream.message().await.map_err(Interruption::Failed)? {
        match response.kind {
            Some(embed_response::Kind::Embedding(wire::Embedding { values, tokens, truncated })) => {
                tries.made_progress(lease);
                vectors.push(Embedding { values, tokens, truncated });
            }
            Some(embed_response::Kind::Refused(refused)) => {
                return Err(Interruption::Refused(refusal(&refused, done, task(query))));
            }
            None => {}
        }
    }
    if vectors.len() < request.inputs.len() {
        return Err(Interruption::Failed(Status::internal("its stream ended before the vectors did")));
    }
    Ok(())
}

fn refusal(refused: &wire::EmbedRefusal, skipped: usize, task: Task) -> Error {
    let wire::EmbedRefusal { index, found, limit, ref message, .. } = *refused;
    let input = field(task, skipped + index as usize);
    let invalid = |problem: String| Error::invalid(&input, format!("`{input}` {problem}"));
    let with = if task == Task::Rerank { " with the query" } else { "" };
    match refused.reason() {
        Reason::TooLong => Error {
            kind: ErrorKind::ContextOverflow { prompt_tokens: found, limit },
            ..invalid(format!("is too long{with}: {found} tokens > {limit} maximum"))
                .hint("split it into passages, or set `truncate` to true to read only its start")
        },
        Reason::UnknownToken => {
            invalid(format!("has the token id {found}, but the model has only {limit} tokens"))
                .hint("send text, or ids from this model's own tokenizer; OpenAI's tiktoken ids do not fit")
        }
        Reason::Unreadable => invalid(format!("cannot be read: {message}")).hint("leave it out"),
        Reason::Dimensions => {
            Error::invalid("dimensions", format!("`dimensions` is {found}, but must be from 1 to {limit}"))
                .hint("leave it out to get whole vectors")
        }
    }
}

fn list(task: Task) -> &'static str {
    if task == Task::Rerank { "documents" } else { "input" }
}

fn field(task: Task, index: usize) -> String {
    format!("{}[{index}]", list(task))
}
