//! One connection to an MCP server, from its handshake to its end.

use std::collections::HashMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderName, HeaderValue};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, Tool};
use rmcp::service::{
    ClientInitializeError, NotificationContext, RunningService, RunningServiceCancellationToken,
};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError, ServiceExt};
use tokio::time::timeout;

use super::stdio::Process;
use crate::{McpConfig, output};

const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 2000;
const MAX_ERROR_BYTES: usize = 2000;
/// The time that a server gets to end its session, or to exit once its input has closed.
const GOODBYE: Duration = Duration::from_secs(1);

pub struct Connection {
    pub peer: Peer<RoleClient>,
    cancel: RunningServiceCancellationToken,
    /// `None` once it has completed.
    closed: Option<BoxFuture<'static, ()>>,
    process: Option<Process>,
}

impl Connection {
    /// Starts or reaches the server, and lists its tools.
    pub async fn open(
        config: &McpConfig,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Self, Vec<Tool>), String> {
        let client = Client(Box::new(on_change));
        let (process, (service, tools)) = match (&config.command, &config.url) {
            (Some(command), None) => {
                let (mut process, streams) = Process::start(command, config).await?;
                match client.greet(streams, config).await {
                    Ok(greeted) => (Some(process), greeted),
                    Err(problem) => return Err(process.explain(problem).await),
                }
            }
            (None, Some(url)) => (None, client.greet(http_transport(url, config)?, config).await?),
            _ => return Err("its config needs either `command` or `url`, and not both".into()),
        };
        let (peer, cancel) = (service.peer().clone(), service.cancellation_token());
        Ok((Self { peer, cancel, closed: Some(service.waiting().map(drop).boxed()), process }, tools))
    }

    /// Waits for the server to go away, and says what is known of why.
    pub async fn ended(&mut self) -> String {
        if let Some(closed) = &mut self.closed {
            closed.await;
            self.closed = None;
        }
        let problem = "it closed the connection".to_owned();
        match &mut self.process {
            Some(process) => process.explain(problem).await,
            None => problem,
        }
    }

    pub async fn close(self) {
        self.cancel.cancel();
        if let Some(closed) = self.closed {
            let _ = timeout(GOODBYE, closed).await;
        }
        if let Some(process) = self.process {
            process.stop(GOODBYE).await;
        }
    }
}

/// Every page of the server's tools, in a stable order.
pub async fn list_tools(peer: &Peer<RoleClient>) -> Result<Vec<Tool>, String> {
    if peer.peer_info().is_some_and(|server| server.capabilities.tools.is_none()) {
        return Ok(Vec::new());
    }
    let listed = peer.list_all_tools_with_max_pages(MAX_PAGES).await;
    let mut tools = listed.map_err(|error| format!("it did not list its tools: {}", describe(&error)))?.items;
    if tools.len() > MAX_TOOLS {
        return Err(format!("it lists {} tools, and the limit is {MAX_TOOLS}", tools.len()));
    }
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    tools.dedup_by(|a, b| a.name == b.name);
    Ok(tools)
}

struct Client(Box<dyn Fn() + Send + Sync>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let drover = Implementation::new("drover", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), drover)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        (self.0)();
    }
}

impl Client {
    async fn greet<E: std::error::Error + Send + Sync + 'static, A>(
        self,
        transport: impl IntoTransport<RoleClient, E, A>,
        config: &McpConfig,
    ) -> Result<(RunningService<RoleClient, Self>, Vec<Tool>), String> {
        let greeting = async {
            let service = self.serve(transport).await.map_err(|error| match error {
                error if error.is_authorization_required() => {
                    "it wants a key (HTTP 401); check `headers`".into()
                }
                ClientInitializeError::TransportError { error, .. } => describe_transport(&error),
                ClientInitializeError::ConnectionClosed(_) => "it closed the connection".into(),
                error => output::cut(&error.to_string(), MAX_ERROR_BYTES),
            })?;
            let tools = list_tools(service.peer()).await?;
            Ok((service, tools))
        };
        timeout(config.startup_timeout, greeting).await.map_err(|_| {
            let limit = humantime::format_duration(config.startup_timeout);
            format!("it did not answer within {limit}; check that it speaks MCP, or raise `startup_timeout`")
        })?
    }
}

fn http_transport(
    url: &str,
    config: &McpConfig,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let parsed = reqwest::Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let parsed = parsed.ok_or("its `url` must be a whole address that starts with http:// or https://")?;
    let mut headers = HashMap::new();
    for (name, value) in &config.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) = header.ok_or_else(|| format!("its header {name:?} is not valid in HTTP"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "the other provider adds minutes to a cold build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Headers hold keys, so they must never follow a redirect to another host.
    let origin = parsed.origin();
    let redirects =
        reqwest::redirect::Policy::custom(move |attempt| match attempt.url().origin() == origin {
            true if attempt.previous().len() <= 5 => attempt.follow(),
            _ => attempt.error("it redirects to another host or in a circle; set `url` to the final address"),
        });
    // A kept connection would be stale after the server restarts, and fail the next call.
    let mut client = reqwest::Client::builder().redirect(redirects).referer(false).pool_max_idle_per_host(0);
    if matches!(parsed.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        client = client.no_proxy();
    }
    let client = client.build().map_err(|error| causes(&error))?;
    let settings = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
    Ok(StreamableHttpClientTransport::with_client(client, settings))
}

pub fn describe(error: &ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => format!("{} (error {})", error.message, error.code.0),
        ServiceError::TransportSend(error) => describe_transport(error),
        ServiceError::ResponseTooLarge { max_line_length } => {
            format!("its answer is over the limit of {} MiB; ask for less", max_line_length >> 20)
        }
        error => error.to_string(),
    }
}

/// rmcp's own wording names Rust types and leaves out the cause.
fn describe_transport(error: &DynamicTransportError) -> String {
    let text = match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => causes(error),
        _ => causes(&*error.error),
    };
    output::cut(&text, MAX_ERROR_BYTES)
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
