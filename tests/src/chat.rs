//! Asking a [`Service`] over gRPC.

use drover_proto::v1::chat_event::Event;
use drover_proto::v1::{ChatEvent, ChatRequest, Finish, Message, ToolNames};
use tonic::{Status, Streaming};

use crate::service::{PATIENCE, Service};

/// One user message, at temperature zero.
pub fn ask(model: &str, prompt: &str) -> ChatRequest {
    let message = Message { role: "user".into(), content: prompt.into(), ..Message::default() };
    ChatRequest {
        model: model.into(),
        messages: vec![message],
        temperature: Some(0.0),
        ..ChatRequest::default()
    }
}

/// Like [`ask`], with these server tools.
pub fn ask_with(model: &str, prompt: &str, tools: &[&str]) -> ChatRequest {
    let names = tools.iter().map(|name| (*name).to_owned()).collect();
    ChatRequest { enabled_tools: Some(ToolNames { names }), ..ask(model, prompt) }
}

/// A response, whole or under way. Dropping it cancels it.
pub struct Reply {
    pub events: Vec<Event>,
    pub error: Option<Status>,
    stream: Option<Streaming<ChatEvent>>,
}

impl Service {
    pub async fn begin(&self, request: ChatRequest) -> Reply {
        let (stream, error) = match self.inference().chat(request).await {
            Ok(response) => (Some(response.into_inner()), None),
            Err(status) => (None, Some(status)),
        };
        Reply { events: Vec::new(), error, stream }
    }

    pub async fn chat(&self, request: ChatRequest) -> Reply {
        self.begin(request).await.end().await
    }
}

impl Reply {
    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<&Event> {
        let message =
            tokio::time::timeout(PATIENCE, self.stream.as_mut()?.message()).await.expect("an event in time");
        match message {
            Ok(Some(ChatEvent { event })) => self.events.push(event.expect("a known event")),
            ended => {
                (self.stream, self.error) = (None, ended.err());
                return None;
            }
        }
        self.events.last()
    }

    /// Reads up to the next event of this kind.
    pub async fn until(&mut self, wanted: &str) {
        while self.next().await.map(kind) != Some(wanted) {
            assert!(self.stream.is_some(), "no {wanted} came: {:?}, {:?}", self.events, self.error);
        }
    }

    /// Reads the rest, and checks that the stream ends exactly once.
    pub async fn end(mut self) -> Self {
        while self.next().await.is_some() {}
        let finishes = self.count("finish");
        assert_eq!(finishes + usize::from(self.error.is_some()), 1, "{:?}, {:?}", self.events, self.error);
        assert!(finishes == 0 || matches!(self.events.last(), Some(Event::Finish(_))));
        self
    }

    pub fn text(&self) -> String {
        self.events
            .iter()
            .filter_map(|event| if let Event::Text(text) = event { Some(&**text) } else { None })
            .collect()
    }

    pub fn reasoning(&self) -> String {
        let pieces = self
            .events
            .iter()
            .filter_map(|e| if let Event::Reasoning(text) = e { Some(&**text) } else { None });
        pieces.collect()
    }

    /// What each tool call returned.
    pub fn results(&self) -> Vec<&str> {
        self.events
            .iter()
            .filter_map(|e| if let Event::ToolEnd(end) = e { Some(&*end.result) } else { None })
            .collect()
    }

    pub fn count(&self, wanted: &str) -> usize {
        self.events.iter().filter(|event| kind(event) == wanted).count()
    }

    /// The kinds of the events, without `started`, text, reasoning and live output.
    pub fn outline(&self) -> Vec<&'static str> {
        let chatter = ["started", "text", "reasoning", "tool_output"];
        self.events.iter().map(kind).filter(|kind| !chatter.contains(kind)).collect()
    }

    pub fn finish(&self) -> &Finish {
        match self.events.last() {
            Some(Event::Finish(finish)) => finish,
            _ => panic!("no finish: {:?}", self.error),
        }
    }

    pub fn status(&self) -> &Status {
        self.error.as_ref().unwrap_or_else(|| panic!("no error: {:?}", self.events))
    }
}

pub fn kind(event: &Event) -> &'static str {
    match event {
        Event::Started(_) => "started",
        Event::Text(_) => "text",
        Event::Reasoning(_) => "reasoning",
        Event::ReasoningSignature(_) => "reasoning_signature",
        Event::Logprobs(_) => "logprobs",
        Event::ToolCall(_) => "tool_call",
        Event::ToolArguments(_) => "tool_arguments",
        Event::ToolStart(_) => "tool_start",
        Event::ToolOutput(_) => "tool_output",
        Event::ToolEnd(_) => "tool_end",
        Event::ApprovalRequired(_) => "approval_required",
        Event::Nudge(_) => "nudge",
        Event::WorkerRestarted(_) => "worker_restarted",
        Event::Finish(_) => "finish",
    }
}
