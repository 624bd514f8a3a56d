//! `drover serve`: its start, its reloads and its stop.

mod listen;
mod notify;
mod preload;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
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
    sources: BTreeSet<PathBuf>,
    /// Whether it has keys, and TLS.
    guards: [bool; 2],
    preload: Preload,
}

pub async fn serve(args: Serve, mut config: Config, file: Option<&Path>) -> Result<()> {
    let mut signals = Signals::catch()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let http = listen("http", args.http.as_ref().unwrap_or(&config.server.http)).await?;
    let grpc = listen("grpc", args.grpc.as_ref().unwrap_or(&config.server.grpc)).await?;
    let addresses = [http.local_addr()?, grpc.local_addr()?];
    let policy = policy(&config.server, addresses)?;
    let (scheme, has_console) = (if policy.tls.is_some() { "https" } else { "http" }, policy.console);
    let state = state::claim(&config.server.state_dir)?;

    let mut preload = Preload::new(&args.models, &config)?;
    preload.follow(&mut config);
    let (server, drain_timeout) = (config.server.clone(), config.server.drain_timeout);
    let (sources, guards) = (config.local_sources(), guards(&policy));
    let orchestrator = Orchestrator::start(config, policy, Some(state.journal.clone()))?;
    let service = orchestrator.service.clone();
    service.recover().await;
    let mut running = Running {
        orchestrator,
        file: file_to_keep(file),
        addresses,
        server,
        drain_timeout,
        sources,
        guards,
        preload,
    };

    tracing::info!("serving HTTP on {scheme}://{}", addresses[0]);
    tracing::info!("serving gRPC on {}", addresses[1]);
    if has_console {
        tracing::info!("the console is at {scheme}://{}/", crate::client::local(addresses[0]));
    }
    tracing::info!(
        "API keys are {}",
        if guards[0] { "required" } else { "off, so every account here can call" }
    );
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
        self.file = file_to_keep(self.file.as_deref());
        let fixed = config.server.keep_fixed(&self.server);
        let (sources, guards) = (config.local_sources(), guards(&policy));
        // A mistyped path must not take a working model's place.
        if let Some(path) = sources.difference(&self.sources).find(|path| !path.exists()) {
            bail!("{} does not exist\nhint: correct that model's `source`", path.display());
        }
        let (mut preload, drain_timeout) = (self.preload.clone(), config.server.drain_timeout);
        preload.follow(&mut config);
        self.orchestrator.reconfigure(config, policy)?;
        for (index, name) in ["API keys", "TLS"].into_iter().enumerate() {
            if self.guards[index] && !guards[index] {
                tracing::warn!("the service no longer has {name}");
            }
        }
        (self.preload, self.drain_timeout, self.sources, self.guards) =
            (preload, drain_timeout, sources, guards);
        fixed.iter().for_each(|key| tracing::warn!("`{key}` under [server] changes only with a restart"));
        Ok(())
    }
}

/// Once the default config has been read, losing it is an error and not a return to no keys.
fn file_to_keep(named: Option<&Path>) -> Option<PathBuf> {
    Config::path(named).ok().filter(|path| named.is_some() || path.exists())
}

fn guards(policy: &Policy) -> [bool; 2] {
    [!policy.keys.is_empty(), policy.tls.is_some()]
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
