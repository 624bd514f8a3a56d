//! Tools from MCP servers, over stdio or streamable HTTP.

mod connection;
mod names;
mod redact;
mod result;
mod server;
mod stdio;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Offer, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::{McpConfig, output};
use server::Server;

const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

pub struct Servers {
    servers: Vec<Arc<Server>>,
    max_result_bytes: usize,
    tasks: TaskTracker,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Servers {
    pub fn start(configs: BTreeMap<String, McpConfig>, max_result_bytes: usize) -> Self {
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let servers: Vec<_> = configs.into_iter().map(|(name, config)| Server::new(name, config)).collect();
        for server in &servers {
            tasks.spawn(server.clone().keep_running(stop.clone()));
        }
        tasks.close();
        Self { servers, max_result_bytes, tasks, _stop_on_drop: stop.clone().drop_guard(), stop }
    }

    /// Waits a little for servers that are starting, but only if their tools are `wanted`.
    pub async fn offer(&self, wanted: bool, offer: &mut Offer) {
        if wanted {
            join_all(self.servers.iter().map(|server| server.settle())).await;
        }
        let states: Vec<_> = self.servers.iter().map(|server| server.state()).collect();
        let mut tools = Vec::new();
        for (server, state) in self.servers.iter().zip(&states) {
            offer
                .warnings
                .extend(state.problem.as_ref().map(|it| format!("MCP server `{}` {it}", server.name)));
            tools.extend(state.tools.iter().map(|tool| (server, tool)));
        }
        let names = names::assign(tools.iter().map(|(server, tool)| (server.name.as_str(), &*tool.name)));
        for ((server, tool), name) in tools.into_iter().zip(names) {
            let description = tool.description.as_deref().or(tool.title.as_deref()).unwrap_or_default();
            let description = output::cut(description.trim(), MAX_DESCRIPTION_BYTES);
            offer.tools.push(Arc::new(McpTool {
                spec: ToolSpec::new(name, description, object_schema(&tool.input_schema)),
                own_name: tool.name.to_string(),
                server: server.clone(),
                limit: self.max_result_bytes,
            }));
        }
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.wait().await;
    }
}

/// Chat templates and providers count on both of these keys, which servers leave out.
fn object_schema(schema: &Arguments) -> Value {
    let mut schema = schema.clone();
    schema.entry("type").or_insert("object".into());
    schema.entry("properties").or_insert(json!({}));
    schema.into()
}

struct McpTool {
    spec: ToolSpec,
    /// The name that its server knows.
    own_name: String,
    server: Arc<Server>,
    limit: usize,
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Arguments, _: LiveOutput) -> ToolResult {
        let result = match self.server.call(&self.own_name, arguments).await {
            Ok(result) => result::read(&json!(result)),
            Err(problem) => ToolResult::error(format!("MCP server `{}` {problem}", self.server.name)),
        };
        ToolResult { text: output::cut(&result.text, self.limit), ..result }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_server_that_hangs_is_waited_for_once_and_only_when_wanted() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = Some(format!("http://{}/mcp", silent.local_addr().unwrap()));
        let servers =
            Servers::start([("stuck".into(), McpConfig { url, ..McpConfig::default() })].into(), 1024);
        let offer = async |wanted| {
            let (started, mut offer) = (Instant::now(), Offer::default());
            servers.offer(wanted, &mut offer).await;
            (started.elapsed().as_secs(), offer.warnings.concat())
        };

        assert_eq!(offer(false).await.0, 0);
        assert_eq!(offer(true).await.0, 10);
        let (waited, warning) = offer(true).await;
        assert!(waited == 0 && warning.contains("`stuck` is still starting"), "{warning}");
        tokio::time::sleep(Duration::from_secs(60)).await;
        let (waited, warning) = offer(true).await;
        assert!(waited == 0 && warning.contains("did not answer within 1m"), "{warning}");
    }
}
