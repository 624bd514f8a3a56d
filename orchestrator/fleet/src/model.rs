//! A local model, as the tool loop sees it.

use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{DeltaStream, Model, Turn};
use drover_chat::{EmbedRequest, Embedding, Error, Options};
use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::catalog::Entry;
use crate::generation::{self, LocalTurn};
use crate::pool::Pool;

pub(crate) struct LocalModel {
    pub entry: Arc<Entry>,
    pub pool: Pool,
}

#[async_trait]
impl Model for LocalModel {
    fn name(&self) -> &str {
        &self.entry.name
    }

    fn defaults(&self) -> &Options {
        &self.entry.config.defaults
    }

    fn resumes_turns(&self) -> bool {
        true
    }

    fn turn(&self, turn: Turn) -> DeltaStream {
        // A task drains the worker, so a slow client holds no place in its batch. The context bounds the queue.
        let (deltas, mut received) = mpsc::unbounded_channel();
        let generation = LocalTurn::new(self.pool.clone(), Arc::clone(&self.entry), turn, deltas);
        async_stream::stream! {
            let _task = AbortOnDropHandle::new(tokio::spawn(generation.run().in_current_span()));
            while let Some(delta) = received.recv().await {
                yield delta;
            }
        }
        .boxed()
    }

    async fn embed(&self, request: &EmbedRequest) -> Result<Vec<Embedding>, Error> {
        generation::embedding::embed(&self.pool, &self.entry, request).await
    }

    async fn count_tokens(&self, turn: Turn) -> Result<u32, Error> {
        generation::count_tokens(&self.pool, &self.entry, turn).await
    }
}
