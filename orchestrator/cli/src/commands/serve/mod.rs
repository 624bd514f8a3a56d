//! `drover serve`: its start, its reloads and its stop.

mod listen;
mod notify;
mod preload;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use drover_api::Policy;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use self::listen::{allow_connections, listen};
use self::preload::Preload;
use crate::args::Serve;
use crate::config::{Config, ServerConfig};
use crate::orchestrator::Orchestrator;
use crate::signals::Signals;
use crate::state;

/// A service that has started.
struct Running {
    orchestrator: Orchestrator,
    file: Option<PathBuf>,
    addresses: [SocketAddr; 2],
    /// As it was at the start.
    server: ServerConfig,
    drain_timeout: Duration,
    preload: Preload,
}

pub async fn serve(args: Serve, mut config: Config, file: Option<&Path>) -> Result<()> {
    let mut signals = Signals::catch()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let http = listen("http", args.http.as_ref().unwrap_or(&config.server.http)).await?;
    let grpc = listen("grpc", args.grpc.as_ref().unwrap_or(&config.server.grpc)).await?;
    let addresses = [http.local_addr()?, grpc.local_addr()?];
    let policy = policy(&config.server, addresses)?;
    let scheme = if policy.tls.is_some() { "https" } else { "http" };
    let _state = state::claim(&config.server.state_dir)?;

    let mut preload = Preload::new(&args.models, &config)?;
    preload.follow(&mut config);
    let (server, drain_timeout) = (config.server.clone(), config.server.drain_timeout);
    let orchestrator = Orchestrator::start(config, policy)?;
    let service = orchestrator.service.clone();
    let mut running =
        Running { orchestrator, file: file.map(Path::to_owned), addresses, server, drain_timeout, preload };

    tracing::info!("serving HTTP on {scheme}://{}", addresses[0]);
    tracing::info!("serving gRPC on {}", addresses[1]);
    let servers = tokio::spawn(futures::future::try_join(
        drover_api::serve_http(service.clone(), http),
        drover_api::serve_grpc(service.clone(), grpc),
    ));
    // Not after the preloads, since a download can outlast any limit on a unit's start.
    notify::ready(&format!("Serving HTTP on {} and gRPC on {}", addresses[0], addresses[1]));
    let _watchdog = notify::feed_watchdog(service.clone());

    let had_terminal = io::stderr().is_terminal();
    let mut preloading = running.preload.run(service.fleet()).boxed().fuse();
    let mut is_ready = false;
    let result = loop {
        tokio::select! {
            loaded = &mut preloading => match loaded {
                Err(error) if !is_ready => break Err(error),
                Err(error) => tracing::error!("cannot preload: {error}"),
                Ok(()) => {
                    is_ready = true;
                    service.set_ready();
                }
            },
            _ = hangup.recv() => {
                // The same signal says that a terminal has closed.
                if had_terminal && !io::stderr().is_terminal() {
                    break Ok(());
                }
                if running.reload() {
                    preloading = running.preload.run(service.fleet()).boxed().fuse();
                }
            }
            _ = signals.next() => break Ok(()),
        }
    };
    drop(preloading);

    let limit = running.drain_timeout;
    notify::stopping(limit);
    tracing::info!(
        "stopping; responses in flight have {}, or until a second signal",
        humantime::format_duration(limit)
    );
    service.stop(tokio::time::timeout(limit, signals.next()).map(drop)).await;
    let served = servers.await;
    running.orchestrator.stop().await;
    served??;
    result
}

impl Running {
    /// Returns whether the new config is in force.
    fn reload(&mut self) -> bool {
        notify::reloading();
        let result = self.try_reload();
        match &result {
            Ok(()) => {
                tracing::info!("reloaded the config");
                notify::ready("Serving, with a reloaded config");
            }
            Err(error) => {
                tracing::error!(
                    reason = format!("{error:#}"),
                    "cannot reload the config, so the old one stays"
                );
                notify::ready("Serving, with the old config: the log says why the new one was refused");
            }
        }
        result.is_ok()
    }

    fn try_reload(&mut self) -> Result<()> {
        let mut config = Config::load(self.file.as_deref())?;
        let policy = policy(&config.server, self.addresses)?;
        let fixed = config.server.keep_fixed(&self.server);
        let (mut preload, drain_timeout) = (self.preload.clone(), config.server.drain_timeout);
        preload.follow(&mut config);
        self.orchestrator.reconfigure(config, policy)?;
        (self.preload, self.drain_timeout) = (preload, drain_timeout);
        fixed.iter().for_each(|key| tracing::warn!("`{key}` under [server] changes only with a restart"));
        Ok(())
    }
}

fn policy(server: &ServerConfig, addresses: [SocketAddr; 2]) -> Result<Policy> {
    let policy = server.policy()?;
    for address in addresses {
        policy.check_exposure(address)?;
        if policy.tls.is_none() && !address.ip().to_canonical().is_loopback() {
            tracing::warn!(
                "{address} has no TLS, so keys cross the network in clear; set `tls_cert` and `tls_key`"
            );
        }
    }
    allow_connections(policy.max_connections);
    Ok(policy)
}
