//! A scripted model, a few tools, and a one-line summary of each event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_agent::*;
use drover_chat::*;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub type Script = Vec<Result<Delta, Error>>;

pub struct Rig {
    pub agent: Agent,
    pub model: Arc<Scripted>,
    /// What the tools did: `ran NAME` and, once the future is gone, `left NAME`.
    pub log: Arc<Mutex<Vec<String>>>,
}

#[derive(Default)]
pub struct Scripted {
    pub scripts: Mutex<VecDeque<Script>>,
    pub turns: Mutex<Vec<Turn>>,
    pub defaults: Options,
    /// Each stream holds a clone.
    pub streams: Arc<()>,
}

impl Rig {
    pub fn new(scripts: impl IntoIterator<Item = Script>) -> Self {
        Self::with(scripts, Options::default(), &[])
    }

    pub fn with(scripts: impl IntoIterator<Item = Script>, defaults: Options, approve: &[&str]) -> Self {
        let scripts = Mutex::new(scripts.into_iter().collect());
        let model = Arc::new(Scripted { scripts, defaults, ..Scripted::default() });
        let log = Arc::default();
        let config = AgentConfig {
            models: vec![Arc::new(Catalog(Arc::clone(&model)))],
            default_model: Some("scripted".into()),
            tools: Arc::new(Tools(Arc::clone(&log))),
            approve: approve.iter().map(ToString::to_string).collect(),
        };
        Self { agent: Agent::new(config).expect("a valid config"), model, log }
    }

    pub async fn events(&self, request: Request) -> Vec<Result<Event, Error>> {
        self.agent.run(request).collect().await
    }

    /// The events after `Started`, summarized.
    pub async fn run(&self, request: Request) -> Vec<String> {
        let events = self.events(request).await;
        assert!(matches!(events[0], Ok(Event::Started { .. })), "{events:?}");
        events[1..].iter().map(summary).collect()
    }

    pub async fn finish(&self, request: Request) -> Finish {
        match self.events(request).await.pop() {
            Some(Ok(Event::Finish(finish))) => finish,
            other => panic!("ended with {other:?}"),
        }
    }

    pub fn turn(&self, index: usize) -> Turn {
        self.model.turns.lock()[index].clone()
    }

    /// The last message that the model saw in that turn.
    pub fn told(&self, index: usize) -> String {
        self.turn(index).messages.pop().expect("a message").content
    }

    pub fn runs(&self) -> usize {
        self.log.lock().iter().filter(|line| line.starts_with("ran")).count()
    }
}

pub fn summary(event: &Result<Event, Error>) -> String {
    match event {
        Ok(Event::Text(text)) => text.clone(),
        Ok(Event::Reasoning(text)) => format!("thought {text}"),
        Ok(Event::ToolCall(call)) => format!("call {}", call.name),
        Ok(Event::ToolArguments { text, .. }) => format!("piece {text}"),
        Ok(Event::ToolStart(call)) => format!("start {}", call.name),
        Ok(Event::ToolOutput { text, .. }) => format!("output {text}"),
        Ok(Event::ToolEnd { result, is_error: false, .. }) => format!("end {result}"),
        Ok(Event::ToolEnd { result, .. }) => format!("fail {result}"),
        Ok(Event::Nudge { attempt }) => format!("nudge {attempt}"),
        Ok(Event::Finish(finish)) => format!("{:?}", finish.reason),
        Ok(other) => format!("{other:?}"),
        Err(error) => format!("error {}", error.kind.label()),
    }
}

/// A request with every server tool, and these options.
pub fn ask(options: Value) -> Request {
    let options: Options = serde_json::from_value(options).expect("options");
    let options = options.or(&Options { enable_tools: Some(true), ..Options::default() });
    Request {
        messages: vec![Message::new(Role::User, "Go.")],
        options,
        sees_approvals: true,
        ..Request::default()
    }
}

/// The same, with the client's own tool `weather`.
pub fn ask_with_client_tool(options: Value) -> Request {
    Request { tools: vec![ToolSpec::new("weather", "", json!({"type": "object"}))], ..ask(options) }
}

/// A turn of 100 prompt tokens and 10 generated ones, on a backend that nudges by default.
pub fn ending(reason: FinishReason, deltas: impl IntoIterator<Item = Delta>) -> Script {
    let usage = Usage { prompt_tokens: 100, completion_tokens: 10, ..Usage::default() };
    let started = Delta::Started { prompt_tokens: 100, context: None, nudge_by_default: true };
    [started].into_iter().chain(deltas).chain([Delta::End { reason, usage, opaque: None }]).map(Ok).collect()
}

pub fn turn(deltas: impl IntoIterator<Item = Delta>) -> Script {
    ending(FinishReason::Stop, deltas)
}

pub fn say(words: &str) -> Script {
    turn([text(words)])
}

pub fn text(words: &str) -> Delta {
    Delta::Text(words.into())
}

pub fn call(name: &str, arguments: Value) -> Delta {
    Delta::Call(ToolCall::new(name, serde_json::from_value(arguments).expect("an object")))
}

pub fn echo(words: &str) -> Delta {
    call("echo", json!({"text": words}))
}

pub fn broken() -> Delta {
    Delta::BrokenCall { name: None, raw: "<tool_call>{oops".into(), problem: "it is not JSON".into() }
}

#[async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    fn defaults(&self) -> &Options {
        &self.defaults
    }

    fn hosted_tools(&self) -> &[&'static str] {
        &["web_search"]
    }

    /// The stream stays open after its script, unless the script is empty.
    fn turn(&self, turn: Turn) -> DeltaStream {
        self.turns.lock().push(turn);
        let script = self.scripts.lock().pop_front().expect("the loop asked for one turn too many");
        let (alive, rest) = (Arc::clone(&self.streams), usize::from(!script.is_empty()));
        stream::iter(script)
            .chain(stream::pending().take(rest))
            .inspect(move |_| drop(Arc::clone(&alive)))
            .boxed()
    }

    async fn count_tokens(&self, turn: Turn) -> Result<u32, Error> {
        Ok((turn.messages.len() * 100 + turn.tools.len()) as u32)
    }
}

struct Catalog(Arc<Scripted>);

#[async_trait]
impl ModelSource for Catalog {
    async fn find(&self, name: &str) -> Result<Option<Arc<dyn Model>>, Error> {
        Ok((name == "scripted").then(|| Arc::clone(&self.0) as _))
    }

    async fn list(&self) -> Vec<ModelCard> {
        vec![ModelCard {
            name: "scripted".into(),
            backend: "test".into(),
            context: None,
            state: "ready",
            capabilities: None,
        }]
    }
}

struct Tools(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl ToolSource for Tools {
    async fn offer(&self, scope: &Scope) -> Result<Offer, Error> {
        let tool = |name: &str| {
            let echo =
                json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
            let spec = ToolSpec::new(name, "", if name == "echo" { echo } else { json!({}) });
            Arc::new(Simple { spec, log: Arc::clone(&self.0) }) as _
        };
        let wanted = |name: &&str| scope.enabled.as_ref().is_none_or(|names| names.iter().any(|n| n == name));
        let tools =
            ["echo", "clock", "hang", "flood", "crash"].into_iter().filter(wanted).map(tool).collect();
        let folder_note = scope.workdir.as_ref().map(|_| format!("{} lines", self.0.lock().len()));
        Ok(Offer { tools, folder_note, ..Offer::default() })
    }
}

struct Simple {
    spec: ToolSpec,
    log: Arc<Mutex<Vec<String>>>,
}

struct Leaving<'a>(&'a Simple);

impl Drop for Leaving<'_> {
    fn drop(&mut self) {
        self.0.log.lock().push(format!("left {}", self.0.spec.name));
    }
}

#[async_trait]
impl Tool for Simple {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn instructions(&self) -> Option<&str> {
        matches!(self.spec.name.as_str(), "hang" | "flood").then_some("Be patient.")
    }

    async fn call(&self, arguments: Arguments, output: LiveOutput) -> ToolResult {
        self.log.lock().push(format!("ran {}", self.spec.name));
        let _leaving = Leaving(self);
        match self.spec.name.as_str() {
            "echo" => ToolResult::ok(arguments["text"].as_str().expect("a checked string")),
            "clock" => ToolResult::ok(self.log.lock().len().to_string()),
            "hang" => {
                output.send("working".into()).await;
                tokio::time::sleep(Duration::from_secs(1_000_000)).await;
                ToolResult::ok("woke")
            }
            "flood" => {
                for _ in 0..1000 {
                    output.send("語".repeat(1000)).await;
                }
                ToolResult::ok("語".repeat(1_000_000))
            }
            _ => panic!("a bug in a tool"),
        }
    }
}
