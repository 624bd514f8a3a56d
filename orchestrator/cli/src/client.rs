//! Reaching the running service, or starting a private orchestrator in its place.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use drover_api::{Policy, Tls};
use drover_proto::MAX_MESSAGE_BYTES;
use drover_proto::v1::files_client::FilesClient;
use drover_proto::v1::inference_client::InferenceClient;
use drover_proto::v1::models_client::ModelsClient;
use drover_proto::v1::runs_client::RunsClient;
use drover_proto::v1::{ListModelsRequest, ListModelsResponse};
use tokio::net::{TcpStream, lookup_host};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use crate::config::{Config, Paths};
use crate::orchestrator::Orchestrator;
use crate::terminal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Transport = InterceptedService<Channel, Bearer>;

pub struct Client {
    transport: Transport,
    private: Option<Orchestrator>,
}

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Client {
    /// Uses a private orchestrator when nothing listens on this machine, and says so.
    pub async fn connect_or_start(config: Config) -> Result<Self> {
        if let Some(client) = Self::connect(&config).await? {
            return Ok(client);
        }
        terminal::notice(format!("{}; using a private one for this command.", no_service(&config)));
        let orchestrator = Orchestrator::start(config, Policy::default(), None)?;
        let channel = drover_api::connect_in_process(orchestrator.service.clone()).await?;
        Ok(Self { transport: InterceptedService::new(channel, Bearer(None)), private: Some(orchestrator) })
    }

    /// `None` when the address is this machine's and nothing listens there.
    pub async fn connect(config: &Config) -> Result<Option<Self>> {
        let address = address(config);
        let unreachable = |cause: &dyn std::fmt::Display| {
            anyhow!(
                "cannot reach the service at {address}: {cause}\nhint: DROVER_ADDR, or `grpc` under [server], is its gRPC HOST:PORT"
            )
        };
        let targets: Vec<SocketAddr> =
            lookup_host(&address).await.map_err(|error| unreachable(&error))?.map(local).collect();
        let is_local = targets.iter().all(|target| target.ip().is_loopback());
        if is_local && targets.iter().all(|target| target.port() == 0) {
            return Ok(None);
        }
        let peer = match tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&*targets)).await {
            Ok(Ok(stream)) => stream.peer_addr()?,
            Ok(Err(error)) if is_local && error.kind() == ErrorKind::ConnectionRefused => return Ok(None),
            Ok(Err(error)) => return Err(unreachable(&error)),
            Err(_) => return Err(unreachable(&"it did not answer")),
        };
        let channel = endpoint(config, peer)?.connect_timeout(CONNECT_TIMEOUT).connect_lazy();
        Ok(Some(Self { transport: InterceptedService::new(channel, Bearer::find(config)?), private: None }))
    }

    /// For commands whose effect would end with a private orchestrator.
    pub async fn connect_to_service(config: &Config) -> Result<Self> {
        match Self::connect(config).await? {
            Some(client) => Ok(client),
            None => bail!("{}\nhint: start one with `drover serve`", no_service(config).to_lowercase()),
        }
    }

    pub fn inference(&self) -> InferenceClient<Transport> {
        InferenceClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn models(&self) -> ModelsClient<Transport> {
        ModelsClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn runs(&self) -> RunsClient<Transport> {
        RunsClient::new(self.transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn files(&self) -> FilesClient<Transport> {
        FilesClient::new(self.transport.clone())
    }

    pub async fn list(&self) -> Result<ListModelsResponse> {
        Ok(self.models().list(ListModelsRequest {}).await.map_err(Refusal)?.into_inner())
    }

    /// A model as the service must be told of it: a path becomes absolute, unless it is also a model's name.
    pub async fn model_name(&self, typed: &str) -> Result<String> {
        let name = Paths::here()?.model(typed)?;
        let is_ambiguous = name != typed && !typed.starts_with(['.', '/', '~']);
        let is_named = is_ambiguous && self.list().await?.models.iter().any(|model| model.name == typed);
        Ok(if is_named { typed.to_owned() } else { name })
    }

    pub async fn close(self) {
        if let Some(orchestrator) = self.private {
            orchestrator.stop().await;
        }
    }
}

pub fn no_service(config: &Config) -> String {
    format!("No service is listening on {}", address(config))
}

/// The base URL of a service that listens for HTTP on `listening`, and is reached as this client reaches its gRPC.
pub fn http_url(config: &Config, listening: SocketAddr) -> String {
    let is_secure =
        named_address().map_or(config.server.tls_cert.is_some(), |it| it.trim().starts_with("https://"));
    let scheme = if is_secure { "https" } else { "http" };
    // A name is kept, since a certificate is made out to one.
    match named_address().map(|_| address(config)).as_deref().and_then(|named| named.rsplit_once(':')) {
        Some((host, _)) => format!("{scheme}://{host}:{}", listening.port()),
        None => format!("{scheme}://{}", local(listening)),
    }
}

/// DROVER_API_KEY, or else the first of `own`. The config's own keys go only to the config's own address.
pub fn api_key(own: [Result<Vec<String>>; 2]) -> Option<String> {
    let from_config = || own.into_iter().flatten().flatten().next().filter(|_| named_address().is_none());
    let key = std::env::var("DROVER_API_KEY").ok().filter(|key| !key.trim().is_empty()).or_else(from_config);
    key.map(|key| key.trim().to_owned())
}

fn named_address() -> Option<String> {
    std::env::var("DROVER_ADDR").ok().filter(|address| !address.trim().is_empty())
}

fn address(config: &Config) -> String {
    let address = named_address().unwrap_or_else(|| config.server.grpc.clone());
    address
        .trim()
        .trim_start_matches("http://")
        .trim_start_matches("https://")
        .trim_start_matches("grpc://")
        .trim_end_matches('/')
        .to_owned()
}

/// The config's own service must show the config's certificate. Another is checked against the system's roots.
fn endpoint(config: &Config, peer: SocketAddr) -> Result<Endpoint> {
    let (plain, secure) = (Endpoint::from_shared(format!("http://{peer}"))?, format!("https://{peer}"));
    Ok(match named_address() {
        Some(named) if named.trim().starts_with("https://") => {
            if let Some(file) = std::env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) {
                std::fs::File::open(&file).with_context(|| format!("cannot read SSL_CERT_FILE, {file:?}"))?;
            }
            Endpoint::from_shared(format!("https://{}", address(config)))?
                .tls_config(ClientTlsConfig::new().with_native_roots())?
        }
        Some(_) => plain,
        None => match config.server.certificates()? {
            Some(own) => Endpoint::from_shared(secure)?
                .tls_config_with_verifier(ClientTlsConfig::new().domain_name("localhost"), Tls::pin(&own)?)?,
            None => plain,
        },
    })
}

/// A service that listens on every address is reached on loopback.
pub fn local(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

impl Bearer {
    fn find(config: &Config) -> Result<Self> {
        let key = api_key([config.server.admin_keys(), config.server.api_keys()]);
        let value = key.map(|key| format!("Bearer {key}").parse::<AsciiMetadataValue>()).transpose();
        let mut value =
            value.map_err(|_| anyhow!("DROVER_API_KEY cannot be sent in a header\nhint: a key is ASCII"))?;
        value.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// A failed call, in words for a person.
#[derive(Debug)]
pub struct Refusal(pub Status);

impl Refusal {
    /// For an error that came as a run's last event.
    pub fn labelled(label: &str, message: String) -> Self {
        let mut status = Status::aborted(message);
        if let Ok(label) = label.parse() {
            status.metadata_mut().insert("drover-error", label);
        }
        Self(status)
    }

    /// The service's stable name for the error. `None` when the service did not answer.
    pub fn label(&self) -> Option<&str> {
        self.0.metadata().get("drover-error").and_then(|label| label.to_str().ok())
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let message = self.0.message();
        match (self.label(), self.0.code()) {
            (Some(_), Code::Unauthenticated) => {
                let cause = message.lines().next().unwrap_or_default();
                write!(
                    f,
                    "{cause}\nhint: set DROVER_API_KEY to one of the service's keys, or give its --config"
                )
            }
            (Some(_), _) => f.write_str(message),
            (None, _) => write!(
                f,
                "the service did not answer: {message}\nhint: check that `drover serve` still runs, and that \
                 the address is its gRPC one and not its HTTP one; with TLS, give the service's --config, or start \
                 DROVER_ADDR with https:// and name its certificate in SSL_CERT_FILE"
            ),
        }
    }
}

impl std::error::Error for Refusal {}
