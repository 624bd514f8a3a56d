//! The `drover.worker.v1.Worker` service. Nothing here blocks, so `Status` answers whatever the engine is doing.

use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::worker::generate_response::Kind;
use drover_proto::worker::worker_server::{Worker, WorkerServer};
use drover_proto::worker::{
    EmbedRequest, EmbedResponse, GenerateRequest, GenerateResponse, Handshake, LoadRequest, Prompt,
    PromptCacheLimit, StatusRequest, StatusResponse, Tokens,
};
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::{Request, Response, Status};

use crate::embedding::Intake;
use crate::engine::EngineError;
use crate::model::Model;
use crate::status::Gauges;

/// Tokenizers' regular expressions and schema compilation recurse with their input. Only the part used is resident.
pub const STACK_BYTES: usize = 64 << 20;

/// Of the threads that read requests, only half take long ones, so a short one never waits behind those.
const THREADS: usize = 8;
const SHORT_BYTES: usize = 64 << 10;

/// Asks the engine's thread to load.
pub struct Load {
    pub request: LoadRequest,
    pub reply: oneshot::Sender<Result<Ready, EngineError>>,
}

/// A loaded model, as the service sees it.
pub enum Ready {
    Text(Arc<Model>),
    Embeddings(Arc<Intake>),
}

pub fn serve(
    socket: UnixStream,
    loader: oneshot::Sender<Load>,
    gauges: Arc<Gauges>,
) -> Result<(), Box<dyn Error>> {
    let long_threads = Arc::new(Semaphore::new(THREADS / 2));
    let service = Service { loader: Mutex::new(Some(loader)), model: OnceLock::new(), gauges, long_threads };
    let server = WorkerServer::new(service)
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(THREADS)
        .thread_stack_size(STACK_BYTES)
        .build()?;
    runtime.block_on(async {
        let connection = io::Result::Ok(tokio::net::UnixStream::from_std(socket)?);
        tonic::transport::Server::builder()
            // By default HTTP/2 takes a burst of cancellations for an attack, and drops the only connection.
            .http2_max_pending_accept_reset_streams(Some(usize::MAX))
            .http2_max_local_error_reset_streams(None)
            .serve_with_incoming(server, stream::iter([connection]).chain(stream::pending()))
            .await?;
        Ok(())
    })
}

struct Service {
    loader: Mutex<Option<oneshot::Sender<Load>>>,
    model: OnceLock<Ready>,
    gauges: Arc<Gauges>,
    long_threads: Arc<Semaphore>,
}

impl Service {
    async fn thread_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        if bytes <= SHORT_BYTES { None } else { self.long_threads.clone().acquire_owned().await.ok() }
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&Model) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let Some(Ready::Text(model)) = self.model.get() else {
            return Err(Status::failed_precondition("no model is loaded that writes text"));
        };
        let (model, thread) = (model.clone(), self.thread_for(bytes).await);
        tokio::task::spawn_blocking(move || {
            let _held = thread;
            work(&model)
        })
        .await
        .map_err(|error| Status::aborted(format!("the worker could not read the request: {error}")))
    }
}

#[tonic::async_trait]
impl Worker for Service {
    type EmbedStream = BoxStream<'static, Result<EmbedResponse, Status>>;
    type GenerateStream = BoxStream<'static, Result<GenerateResponse, Status>>;

    async fn load(&self, request: Request<LoadRequest>) -> Result<Response<Handshake>, Status> {
        let loader = self.loader.lock().take();
        let loader = loader.ok_or_else(|| Status::failed_precondition("a worker loads only one model"))?;
        let fingerprint = crate::load::files_of(request.get_ref());
        let (reply, loaded) = oneshot::channel();
        let _ = loader.send(Load { request: request.into_inner(), reply });
        let model = match loaded.await {
            Ok(Ok(model)) => self.model.get_or_init(|| model),
            Ok(Err(error @ EngineError::OutOfMemory(_))) => {
                return Err(Status::resource_exhausted(error.to_string()));
            }
            Ok(Err(EngineError::Invalid(reason))) => return Err(Status::invalid_argument(reason)),
            Ok(Err(error)) => return Err(Status::aborted(error.to_string())),
            // The engine panicked. The process is about to log why and exit, which tells more than a status could.
            Err(_) => std::future::pending().await,
        };
        let handshake = match model {
            Ready::Text(model) => model.handshake(),
            Ready::Embeddings(intake) => intake.handshake(),
        };
        Ok(Response::new(Handshake { fingerprint, ..handshake }))
    }

    async fn tokenize(&self, request: Request<Prompt>) -> Result<Response<Tokens>, Status> {
        let ids = self
            .off_thread(request.get_ref().encoded_len(), move |model| {
                model.tokenize(request.into_inner()).map(|(ids, _)| ids)
            })
            .await?;
        Ok(Response::new(Tokens { ids: ids.map_err(|error| Status::invalid_argument(error.to_string()))? }))
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Self::GenerateStream>, Status> {
        let kinds = match self
            .off_thread(request.get_ref().encoded_len(), move |model| model.generate(request.into_inner()))
            .await?
        {
            Ok((accepted, outputs)) => stream::iter([Ok(Kind::Accepted(accepted))]).chain(outputs).boxed(),
            Err(refused) => stream::iter([Ok(Kind::Refused(refused))]).boxed(),
        };
        Ok(Response::new(kinds.map(|kind| kind.map(|kind| GenerateResponse { kind: Some(kind) })).boxed()))
    }

    async fn embed(&self, request: Request<EmbedRequest>) -> Result<Response<Self::EmbedStream>, Status> {
        let Some(Ready::Embeddings(intake)) = self.model.get() else {
            return Err(Status::failed_precondition("no embedding model is loaded"));
        };
        let thread = self.thread_for(request.get_ref().encoded_len()).await;
        Ok(Response::new(intake.clone().embed(request.into_inner(), thread)))
    }

    async fn limit_prompt_cache(
        &self,
        limit: Request<PromptCacheLimit>,
    ) -> Result<Response<StatusResponse>, Status> {
        self.gauges.prompt_cache.set_limit(limit.get_ref().bytes);
        Ok(Response::new(self.gauges.read()))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        Ok(Response::new(self.gauges.read()))
    }
}
