//! What the loop needs of a server tool.

use std::sync::Arc;

use async_trait::async_trait;
use drover_chat::{Arguments, Caller, Error, FileCard, Image, Storage, ToolSpec};
use tokio::sync::mpsc;

#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;

    /// Text for the system prompt while the tool is enabled. Equal texts appear once.
    fn instructions(&self) -> Option<&str> {
        None
    }

    /// Whether the tool words its own errors for bad arguments, in place of the loop's schema check.
    fn checks_arguments(&self) -> bool {
        false
    }

    /// Whether a call can do nothing now. Only a request that names such a tool gets it.
    fn is_idle(&self) -> bool {
        false
    }

    /// Whether it leaves everything as it is, so that `confirm_changes` need not wait.
    fn only_reads(&self) -> bool {
        false
    }

    /// Whether a client's tool of the same name takes its place. Otherwise that is an error.
    fn yields_to_client(&self) -> bool {
        false
    }

    /// What a call would change, for the person who approves it.
    async fn preview(&self, _arguments: Arguments) -> Option<String> {
        None
    }

    /// Dropping the future stops the call: that is how time-outs and cancellation arrive.
    async fn call(&self, arguments: Arguments, output: LiveOutput) -> ToolResult;
}

/// Somewhere that tools come from.
#[async_trait]
pub trait ToolSource: Send + Sync {
    /// The tools for one response, bound to its work folder. Fails only when the scope is not allowed.
    async fn offer(&self, scope: &Scope) -> Result<Offer, Error>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub caller: Caller,
    pub session_id: Option<String>,
    pub workdir: Option<String>,
    pub read_only: bool,
    pub storage: Storage,
    pub background: bool,
    /// The only tools that the request wants, if it names them. A source need not wait for the others.
    pub enabled: Option<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct Offer {
    pub tools: Vec<Arc<dyn Tool>>,
    /// What the model should know of its work folder.
    pub folder_note: Option<String>,
    pub watch: Option<Arc<dyn FileWatch>>,
    /// The skills that the skill tools reach, for listings.
    pub skills: Vec<SkillCard>,
    /// What failed to load, each with its remedy.
    pub warnings: Vec<String>,
}

/// Finds what a call leaves in the work folder.
#[async_trait]
pub trait FileWatch: Send + Sync {
    async fn before_call(&self);

    /// Keeps a copy of each file that is new or changed, for clients to fetch.
    async fn after_call(&self) -> Vec<FileCard>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkillCard {
    pub name: String,
    pub description: String,
    pub location: String,
}

/// What the model is told. A failure is a result too, so that the model can recover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    pub text: String,
    /// As in a message.
    pub images: Vec<(usize, Image)>,
    pub is_error: bool,
}

impl ToolResult {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new(), is_error: false }
    }

    pub fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::ok(text) }
    }
}

/// Carries a running tool's output to the client.
#[derive(Clone, Debug)]
pub struct LiveOutput(mpsc::Sender<String>);

impl LiveOutput {
    pub fn channel() -> (Self, mpsc::Receiver<String>) {
        let (sender, receiver) = mpsc::channel(16);
        (Self(sender), receiver)
    }

    /// Waits while the client is behind. Does nothing once nobody listens.
    pub async fn send(&self, text: String) {
        let _ = self.0.send(text).await;
    }
}
