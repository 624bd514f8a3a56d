//! Serving a model that turns texts into vectors, or pairs of them into scores. It has no cache and nothing to sample,
//! so it takes the place of the scheduler: `intake` tokenizes a request on other threads, and `queue` batches its inputs.

mod intake;
mod queue;

use std::sync::{Arc, mpsc};

pub(crate) use self::intake::Intake;
use crate::engine::{Engine, EngineError, LoadedEmbedder};
use crate::service::{Load, Ready};
use crate::status::Gauges;

/// Loads the model, then embeds for good.
pub(crate) fn serve<E: Engine>(Load { request, reply }: Load, gauges: &Gauges) -> Result<(), EngineError> {
    let (submit, arrivals) = mpsc::channel();
    let loaded = match request.adapter {
        Some(_) => Err(EngineError::Invalid(
            "an embedding model takes no `adapter`; merge it into the weights".into(),
        )),
        None => E::load_embedder(&request),
    };
    let loaded = loaded.and_then(|LoadedEmbedder { embedder, tokenizer, about }| {
        Ok((embedder, Intake::new(tokenizer, about.clone(), request.parallel, submit)?, about))
    });
    match loaded {
        Ok((mut embedder, intake, about)) => {
            tracing::info!(context = about.context, dimensions = about.dimensions, "loaded {}", request.path);
            let _ = reply.send(Ok(Ready::Embeddings(Arc::new(intake))));
            queue::run(&mut *embedder, &about, &arrivals, gauges)
        }
        Err(error) => {
            tracing::error!("cannot load {}: {error}", request.path);
            let _ = reply.send(Err(error));
            Ok(())
        }
    }
}
