//! `drover serve`.

use std::io::ErrorKind;

use anyhow::{Result, anyhow};
use drover_api::Keys;
use drover_fleet::{Fleet, PullOptions};
use futures::TryStreamExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::pull::Bar;
use crate::args::Serve;
use crate::config::{Config, Paths};
use crate::orchestrator::Orchestrator;
use crate::signals::Signals;

pub async fn serve(args: Serve, mut config: Config) -> Result<()> {
    let mut signals = Signals::catch()?;
    let keys = Keys::new(config.server.api_keys()?, config.server.admin_keys()?);
    let http = listen("http", args.http.as_ref().unwrap_or(&config.server.http), &keys).await?;
    let grpc = listen("grpc", args.grpc.as_ref().unwrap_or(&config.server.grpc), &keys).await?;

    let here = Paths::here()?;
    let name = |typed: &String| {
        if config.models.contains_key(typed) { Ok(typed.clone()) } else { here.model(typed) }
    };
    let named = args.models.iter().map(name).collect::<Result<Vec<_>>>()?;
    let preloaded: Vec<String> =
        config.models.iter().filter(|(_, model)| model.preload).map(|(name, _)| name.clone()).collect();
    config.default_model = config.default_model.or_else(|| named.first().cloned());

    let orchestrator = Orchestrator::start(config, keys)?;
    let (service, stop) = (&orchestrator.service, CancellationToken::new());
    tracing::info!("serving HTTP on http://{}", http.local_addr()?);
    tracing::info!("serving gRPC on {}", grpc.local_addr()?);
    let servers = async {
        tokio::try_join!(
            drover_api::serve_http(service.clone(), http, stop.clone().cancelled_owned()),
            drover_api::serve_grpc(service.clone(), grpc, stop.clone().cancelled_owned()),
        )
    };
    let until_stopped = async {
        let result = tokio::select! {
            error = preload(&service.fleet, &named, &preloaded) => Err(error),
            _ = signals.next() => Ok(()),
        };
        tracing::info!("stopping");
        stop.cancel();
        // A second signal does not wait for the responses in flight.
        if result.is_ok() {
            signals.next().await;
        }
        result
    };
    let result = tokio::select! {
        served = servers => served.map(drop).map_err(Into::into),
        result = until_stopped => result,
    };
    orchestrator.stop().await;
    result
}

/// Ends only if a model from the command line fails. One from the config is not worth the others' service.
async fn preload(fleet: &Fleet, named: &[String], configured: &[String]) -> anyhow::Error {
    let load = async |model: &String| {
        let mut bar = Bar::new(model);
        let mut progress = fleet.pull(model.clone(), PullOptions::default());
        while let Some(progress) = progress.try_next().await? {
            bar.show(progress.completed_bytes, progress.total_bytes, progress.done.is_some());
        }
        fleet.load(model, true).await
    };
    for model in named {
        if let Err(error) = load(model).await {
            return error.into();
        }
    }
    for model in configured {
        if let Err(error) = load(model).await {
            tracing::error!(model, "cannot preload: {error}");
        }
    }
    std::future::pending().await
}

async fn listen(key: &str, address: &str, keys: &Keys) -> Result<TcpListener> {
    let listener = TcpListener::bind(address.trim_start_matches("http://")).await.map_err(|error| {
        let choose = format!("choose another address with --{key}, or with `{key}` under [server]");
        let hint = match error.kind() {
            ErrorKind::AddrInUse => {
                format!("stop the program that uses it, which may be another Drover, or {choose}")
            }
            ErrorKind::PermissionDenied => format!("ports below 1024 need privileges; {choose}"),
            ErrorKind::AddrNotAvailable => format!("this machine has no such address; {choose}"),
            _ => "write it as HOST:PORT, such as 127.0.0.1:7430".into(),
        };
        anyhow!("cannot listen on {address}: {error}\nhint: {hint}")
    })?;
    drover_api::check_exposure(listener.local_addr(), keys)?;
    Ok(listener)
}
