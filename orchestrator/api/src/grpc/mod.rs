//! The `drover.v1` services, with standard health checking and reflection.

mod auth;
mod embed;
mod event;
mod files;
mod inference;
mod models;
mod request;
mod runs;
mod weight;

use std::io;

use axum::{Router, middleware};
use drover_chat::Error;
use drover_proto::v1::files_server::{self, FilesServer};
use drover_proto::v1::inference_server::{self, InferenceServer};
use drover_proto::v1::models_server::{self, ModelsServer};
use drover_proto::v1::runs_server::{self, RunsServer};
use drover_proto::{MAX_MESSAGE_BYTES, v1};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use self::files::FilesService;
use self::inference::InferenceService;
use self::models::ModelsService;
use self::runs::RunsService;
use crate::failure::failed;
use crate::{Service, admission, server};

const IN_PROCESS_BUFFER_BYTES: usize = 256 << 10;
/// For the services that anyone may call.
const MAX_KEYLESS_BYTES: usize = 4 << 10;

/// Serves gRPC until the service has [stopped](Service::stop).
pub async fn serve_grpc(service: Service, listener: TcpListener) -> Result<(), Error> {
    service.policy().check_exposure(listener.local_addr().map_err(failed)?)?;
    let (router, health) = router(service.clone())?;
    report(&health, ServingStatus::NotServing).await;
    let follow_readiness = async {
        if service
            .0
            .lifecycle
            .draining
            .run_until_cancelled(service.0.lifecycle.started.cancelled())
            .await
            .is_some()
        {
            report(&health, ServingStatus::Serving).await;
        }
        service.0.lifecycle.draining.cancelled().await;
        report(&health, ServingStatus::NotServing).await;
    };
    tokio::join!(server::serve(&service, listener, router), follow_readiness);
    Ok(())
}

/// A channel to `service` that opens no socket, so only this process can use it.
pub async fn connect_in_process(service: Service) -> Result<Channel, Error> {
    let (router, _) = router(service.clone())?;
    let connector = tower::service_fn(move |_| {
        let (client, server) = tokio::io::duplex(IN_PROCESS_BUFFER_BYTES);
        tokio::spawn(server::converse(
            Box::new(server),
            router.clone(),
            None,
            service.0.lifecycle.closing.clone(),
        ));
        std::future::ready(io::Result::Ok(TokioIo::new(client)))
    });
    Endpoint::from_static("http://localhost").connect_with_connector(connector).await.map_err(failed)
}

fn router(service: Service) -> Result<(Router, HealthReporter), Error> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let inference = InferenceServer::new(InferenceService(service.clone()));
    let router = Routes::new(health.max_decoding_message_size(MAX_KEYLESS_BYTES))
        .add_service(reflection().build_v1().map_err(failed)?.max_decoding_message_size(MAX_KEYLESS_BYTES))
        .add_service(
            reflection().build_v1alpha().map_err(failed)?.max_decoding_message_size(MAX_KEYLESS_BYTES),
        )
        .add_service(inference.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ModelsServer::new(ModelsService(service.clone())))
        .add_service(RunsServer::new(RunsService(service.clone())))
        .add_service(
            FilesServer::new(FilesService(service.clone())).max_decoding_message_size(MAX_MESSAGE_BYTES),
        )
        .into_axum_router()
        .layer(middleware::from_fn_with_state(service, auth::admit))
        .layer(middleware::from_fn(admission::identify));
    Ok((router, reporter))
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in [
        "",
        inference_server::SERVICE_NAME,
        models_server::SERVICE_NAME,
        runs_server::SERVICE_NAME,
        files_server::SERVICE_NAME,
    ] {
        health.set_service_status(name, status).await;
    }
}
