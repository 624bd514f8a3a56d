//! The `drover.v1` services, with standard health checking and reflection.

mod auth;
mod embed;
mod event;
mod inference;
mod models;
mod request;

use std::io;
use std::time::Duration;

use drover_chat::Error;
use drover_proto::v1::inference_server::{self, InferenceServer};
use drover_proto::v1::models_server::{self, ModelsServer};
use drover_proto::{MAX_MESSAGE_BYTES, v1};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic_health::ServingStatus;

use self::auth::Authenticate;
use self::inference::InferenceService;
use self::models::ModelsService;
use crate::serving::{Stop, check_exposure, failed};
use crate::{Keys, Service};

/// TCP probes find a client whose machine has gone. HTTP/2 pings would also drop one that is only paused.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const IN_PROCESS_BUFFER_BYTES: usize = 256 << 10;

/// Serves gRPC until `shutdown`, then gives the calls in flight a few seconds to end.
pub async fn serve_grpc(
    service: Service,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Error> {
    check_exposure(listener.local_addr(), &service.keys)?;
    let stop = Stop::default();
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(PROBE_AFTER));
    let server = Server::builder()
        .add_routes(routes(service, &stop).await?)
        .serve_with_incoming_shutdown(incoming, stop.closing.cancelled());
    stop.run(server, shutdown).await
}

/// A channel to `service` that opens no socket. Only this process can use it, so it needs no key.
pub async fn connect_in_process(service: Service) -> Result<Channel, Error> {
    let routes = routes(Service { keys: Keys::default(), ..service }, &Stop::default()).await?;
    let (connections, incoming) = mpsc::channel(1);
    let incoming = ReceiverStream::new(incoming).map(io::Result::Ok);
    tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming));
    let connector = tower::service_fn(move |_| {
        let connections = connections.clone();
        async move {
            let (client, server) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
            connections.send(server).await.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))?;
            io::Result::Ok(TokioIo::new(client))
        }
    });
    Endpoint::from_static("http://in-process").connect_with_connector(connector).await.map_err(failed)
}

/// Health and reflection need no key: probes cannot send one, and the protos are public.
async fn routes(service: Service, stop: &Stop) -> Result<Routes, Error> {
    let authenticate = Authenticate(service.keys.clone());
    let inference = InferenceServer::new(InferenceService {
        agent: service.agent,
        fleet: service.fleet.clone(),
        cutoff: stop.cutoff.clone(),
    })
    .max_decoding_message_size(MAX_MESSAGE_BYTES);

    let (reporter, health) = tonic_health::server::health_reporter();
    for name in [inference_server::SERVICE_NAME, models_server::SERVICE_NAME] {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health)
        .add_service(InterceptedService::new(inference, authenticate.clone()))
        .add_service(InterceptedService::new(ModelsServer::new(ModelsService(service.fleet)), authenticate))
        .add_service(reflection().build_v1().map_err(failed)?)
        .add_service(reflection().build_v1alpha().map_err(failed)?))
}
