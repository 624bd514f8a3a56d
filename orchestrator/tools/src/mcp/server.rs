//! Keeps one MCP server connected, and its list of tools fresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover_chat::Arguments;
use rmcp::model::{CallToolRequestParams, CallToolResult, Tool};
use rmcp::{Peer, RoleClient, ServiceError};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, describe, list_tools};
use super::redact::Secrets;
use crate::McpConfig;

/// Requests wait for a server's first start only until this long after it began.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// The same, for a new list after the server announces a change.
const LIST_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// An HTTP server may have no way to announce a change, or its own end.
const HTTP_POLL: Duration = Duration::from_secs(15);

pub struct Server {
    pub name: String,
    config: McpConfig,
    secrets: Secrets,
    state: watch::Sender<State>,
    /// Asks for a new list, which also shows whether the server is alive.
    refresh: Notify,
    /// Cuts short the pause before a restart.
    needed: Notify,
    calls: AtomicUsize,
}

#[derive(Clone, Default)]
pub struct State {
    /// Kept through a restart, and dropped if that fails.
    pub tools: Arc<[Tool]>,
    /// Completes "MCP server `name` ...".
    pub problem: Option<String>,
    peer: Option<Peer<RoleClient>>,
    /// Until when news is worth waiting for.
    unsettled_until: Option<Instant>,
}

impl Server {
    pub fn new(name: String, config: McpConfig) -> Arc<Self> {
        let state = State {
            problem: Some("is still starting; its tools appear once it answers".into()),
            unsettled_until: Some(Instant::now() + FIRST_WAIT),
            ..State::default()
        };
        Arc::new(Self {
            name,
            secrets: Secrets::of(&config),
            config,
            state: watch::Sender::new(state),
            refresh: Notify::new(),
            needed: Notify::new(),
            calls: AtomicUsize::new(0),
        })
    }

    pub fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub async fn settle(&self) {
        let mut state = self.state.subscribe();
        let deadline = state.borrow().unsettled_until;
        if let Some(deadline) = deadline {
            let _ = timeout_at(deadline, state.wait_for(|state| state.unsettled_until.is_none())).await;
        }
    }

    /// Never repeats a call, which may have had its effect. Dropping the future tells the server to cancel.
    pub async fn call(&self, tool: &str, arguments: Arguments) -> Result<CallToolResult, String> {
        let peer = self.peer().await?;
        let mut call = InFlight::new(self);
        let limit = self.config.call_timeout.unwrap_or(Duration::MAX);
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let outcome = timeout(limit, peer.call_tool(request)).await;
        call.answered = matches!(outcome, Ok(Ok(_) | Err(ServiceError::McpError(_))));
        outcome
            .map_err(|_| format!("timed out after {}, its call_timeout", humantime::format_duration(limit)))?
            .map_err(|error| match error {
                ServiceError::TransportClosed => "stopped during the call, and is being restarted".into(),
                error => self.secrets.redact(&format!("failed the call: {}", describe(&error))),
            })
    }

    /// Waits out a restart.
    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let open = |state: &State| state.peer.clone().filter(|peer| !peer.is_transport_closed());
        let mut state = self.state.subscribe();
        if open(&state.borrow()).is_none() {
            self.needed.notify_one();
        }
        let ready = state.wait_for(|state| open(state).is_some() || state.problem.is_some()).await;
        let state = ready.map_err(|error| error.to_string())?;
        open(&state).ok_or_else(|| state.problem.clone().unwrap_or_else(|| "has stopped".into()))
    }

    pub async fn keep_running(self: Arc<Self>, stop: CancellationToken) {
        let mut pause = FIRST_RETRY;
        while !stop.is_cancelled() {
            let started = Instant::now();
            let this = Arc::downgrade(&self);
            let on_change = move || this.upgrade().iter().for_each(|this| this.list_changed());
            match stop.run_until_cancelled(Connection::open(&self.config, on_change)).await {
                Some(Ok((connection, tools))) => self.serve(connection, tools, &stop).await,
                Some(Err(problem)) => self.fail(&format!("failed to start: {problem}")),
                None => {}
            }
            if started.elapsed() > LAST_RETRY {
                pause = FIRST_RETRY;
            }
            tokio::select! {
                () = sleep(pause) => pause = LAST_RETRY.min(pause * 2),
                () = self.needed.notified() => {}
                () = stop.cancelled() => {}
            }
        }
        self.state.send_replace(State { problem: Some("was shut down".into()), ..State::default() });
    }

    async fn serve(&self, mut connection: Connection, tools: Vec<Tool>, stop: &CancellationToken) {
        let peer = connection.peer.clone();
        self.state.send_replace(State { tools: tools.into(), peer: Some(peer.clone()), ..State::default() });
        let reason = tokio::select! {
            reason = connection.ended() => Some(reason),
            reason = self.follow_list(&peer) => Some(reason),
            () = stop.cancelled() => None,
        };
        self.state.send_modify(|state| (state.peer, state.unsettled_until) = (None, None));
        if let Some(reason) = reason {
            tracing::warn!(server = self.name, "restarting an MCP server: {}", self.secrets.redact(&reason));
        }
        connection.close().await;
    }

    /// Returns, with the reason, when the server no longer answers.
    async fn follow_list(&self, peer: &Peer<RoleClient>) -> String {
        loop {
            tokio::select! {
                () = self.refresh.notified() => {}
                () = sleep(HTTP_POLL), if self.config.url.is_some() => {}
            }
            let awaited = self.state.borrow().unsettled_until;
            match timeout(self.config.startup_timeout, list_tools(peer)).await {
                Ok(Ok(tools)) => self.state.send_modify(|state| {
                    state.tools = tools.into();
                    state.unsettled_until.take_if(|until| Some(*until) == awaited);
                }),
                Ok(Err(problem)) => return problem,
                // Many servers do one thing at a time.
                Err(_) if self.calls.load(Ordering::Relaxed) > 0 => self.refresh.notify_one(),
                Err(_) => return "it stopped answering".into(),
            }
        }
    }

    fn list_changed(&self) {
        self.state.send_if_modified(|state| {
            // Not during a start, whose own wait must not be stretched or cut short.
            if state.peer.is_some() {
                state.unsettled_until = Some(Instant::now() + LIST_WAIT);
            }
            false
        });
        self.refresh.notify_one();
    }

    fn fail(&self, problem: &str) {
        let problem = self.secrets.redact(problem);
        let before = self.state.send_replace(State { problem: Some(problem.clone()), ..State::default() });
        if before.problem.as_ref() != Some(&problem) {
            tracing::warn!("MCP server `{}` {problem}", self.name);
        }
    }
}

/// Counts a call, and has the server checked if the call ends without an answer.
struct InFlight<'a> {
    server: &'a Server,
    answered: bool,
}

impl<'a> InFlight<'a> {
    fn new(server: &'a Server) -> Self {
        server.calls.fetch_add(1, Ordering::Relaxed);
        Self { server, answered: false }
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.server.calls.fetch_sub(1, Ordering::Relaxed);
        if !self.answered {
            self.server.refresh.notify_one();
        }
    }
}
