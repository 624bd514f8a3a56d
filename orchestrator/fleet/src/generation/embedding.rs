//! One embedding or reranking call: lease a worker, and go on from the next input after that worker's death.

use std::sync::Arc;

use drover_chat::{EmbedInput, EmbedRequest, Embedding, Error, ErrorKind};
use drover_proto::worker::embed_refusal::Reason;
use drover_proto::worker::{self as wire, embed_response};
use drover_shared::Task;
use tonic::Status;

use super::Interruption;
use super::tries::{Tries, require_same_weights};
use crate::catalog::Entry;
use crate::catalog::long_inputs::LONG_TURN_BYTES;
use crate::pool::{Lease, Pool};
use crate::schedule::Claim;
use crate::worker::Worker;

pub(crate) async fn embed(
    pool: &Pool,
    entry: &Arc<Entry>,
    request: &EmbedRequest,
) -> Result<Vec<Embedding>, Error> {
    let (found, wanted) =
        (entry.spec().await?.task, if request.query.is_some() { Task::Rerank } else { Task::Embed });
    if found != wanted {
        let message = format!("model '{}' is {}, and not {}", entry.name, noun(found), noun(wanted));
        return Err(Error::invalid("model", message).hint(request.model_hint()));
    }
    let bytes = request.inputs.iter().map(EmbedInput::bytes).sum();
    let _room = entry.identity.long_inputs.make_room(bytes, LONG_TURN_BYTES).await;
    let (mut vectors, mut tries, mut died) = (Vec::new(), Tries::default(), None::<Arc<Worker>>);
    while vectors.len() < request.inputs.len() {
        let claim = entry.claim(tries.need(), &request.caller).await?;
        let claim = Claim { resumed: died.is_some(), asked_keep_alive: request.keep_alive, ..claim };
        let lease = pool.lease(entry, claim).await?;
        if let Some(died) = died.replace(Arc::clone(&lease.worker)) {
            require_same_weights(&died, &lease.worker, &entry.name)?;
        }
        match attempt(&lease, request, &mut vectors, &mut tries).await {
            Ok(()) => {}
            Err(Interruption::Refused(error)) => return Err(error),
            Err(Interruption::Failed(status)) => {
                drop(tries.after_failure(lease, &entry.name, &status).await?)
            }
        }
    }
    Ok(vectors)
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

fn noun(task: Task) -> &'static str {
    match task {
        Task::Generate => "a chat model",
        Task::Embed => "an embedding model",
        Task::Rerank => "a reranker",
    }
}

/// Asks one worker for the vectors that are still missing.
async fn attempt(
    lease: &Lease,
    request: &EmbedRequest,
    vectors: &mut Vec<Embedding>,
    tries: &mut Tries,
) -> Result<(), Interruption<Error>> {
    let done = vectors.len();
    let inputs = request.inputs.iter().skip(done).cloned().map(|input| match input {
        EmbedInput::Text(text) => wire::EmbedInput { text, tokens: Vec::new() },
        EmbedInput::Tokens(tokens) => wire::EmbedInput { text: String::new(), tokens },
    });
    let rest = wire::EmbedRequest {
        inputs: inputs.collect(),
        dimensions: request.dimensions,
        truncate: request.truncate,
        query: request.query.clone().unwrap_or_default(),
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
                return Err(Interruption::Refused(refusal(&refused, done, request)));
            }
            None => {}
        }
    }
    if vectors.len() < request.inputs.len() {
        return Err(Interruption::Failed(Status::internal("its stream ended before the vectors did")));
    }
    Ok(())
}

fn refusal(refused: &wire::EmbedRefusal, skipped: usize, request: &EmbedRequest) -> Error {
    let wire::EmbedRefusal { index, found, limit, ref message, .. } = *refused;
    let input = format!("{}[{}]", request.list_field(), skipped + index as usize);
    let invalid = |problem: String| Error::invalid(&input, format!("`{input}` {problem}"));
    let with = if request.query.is_some() { " with the query" } else { "" };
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
