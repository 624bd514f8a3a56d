//! What an operator sees of the responses: a log line for each, and metrics.

mod metrics;

use std::sync::Arc;
use std::time::Instant;

use drover_chat::{Error, Event, Finish, FinishReason, Request, Usage};

pub(crate) use self::metrics::{CONTENT_TYPE, Metrics};
use crate::lifecycle::Lifecycle;

/// Of a prompt or an answer, with `log_prompts`.
const MAX_LOGGED_BYTES: usize = 16 << 10;

const CANCELLED: &str = "cancelled";

/// One response. It is reported when dropped, which is the one thing that every ending has in common.
pub(crate) struct Observation {
    metrics: Arc<Metrics>,
    lifecycle: Arc<Lifecycle>,
    log_text: bool,
    began: Instant,
    /// Empty until a model has accepted the request, so that no client can choose a label.
    model: String,
    first_token_ms: Option<u64>,
    /// The tool that is running. They run one after another.
    tool: String,
    outcome: &'static str,
    usage: Usage,
    pub can_be_parked: bool,
}

impl Observation {
    /// Starts the clock.
    pub fn start(metrics: &Arc<Metrics>, lifecycle: &Arc<Lifecycle>, log_text: bool) -> Self {
        let (metrics, lifecycle) = (Arc::clone(metrics), Arc::clone(lifecycle));
        let (model, first_token_ms, tool, usage, can_be_parked) = Default::default();
        let (began, outcome) = (Instant::now(), CANCELLED);
        Self {
            metrics,
            lifecycle,
            log_text,
            began,
            model,
            first_token_ms,
            tool,
            outcome,
            usage,
            can_be_parked,
        }
    }

    /// A resumed run has no second `Started`.
    pub fn resume(&mut self, model: &str) {
        self.model = model.into();
    }

    pub fn log_prompt(&self, request: &Request) {
        if self.log_text {
            let last =
                request.raw_prompt.as_ref().or(request.messages.last().map(|message| &message.content));
            tracing::info!(text = last.map_or("", |text| clip(text)), "prompt");
        }
    }

    /// For a call with a single answer, which ends as `outcome`. `about` gives the answer's model and its count of tokens.
    pub async fn call<T>(
        mut self,
        outcome: &'static str,
        call: impl Future<Output = Result<T, Error>>,
        about: fn(&T) -> (&str, u32),
    ) -> Result<T, Error> {
        let result = self.lifecycle.unless_cut_off(call).await;
        self.outcome = result.as_ref().map_or_else(|error| error.kind.label(), |_| outcome);
        if let Ok((model, tokens)) = result.as_ref().map(about) {
            (self.model, self.usage.prompt_tokens) = (model.into(), tokens);
        }
        result
    }

    pub fn see(&mut self, item: Result<&Event, &Error>) {
        let event = match item {
            Ok(event) => event,
            Err(error) => {
                if crate::status::codes(error.kind).1.is_server_error() {
                    tracing::warn!(kind = error.kind.label(), "a response failed: {:?}", error.message);
                }
                return self.outcome = error.kind.label();
            }
        };
        let is_output = matches!(
            event,
            Event::Text(_)
                | Event::Reasoning(_)
                | Event::ToolArguments { .. }
                | Event::ToolCall(_)
                | Event::ToolStart(_)
        );
        if is_output && self.first_token_ms.is_none() {
            let waited = self.began.elapsed();
            self.first_token_ms = Some(waited.as_millis() as u64);
            self.metrics.first_token(&self.model, waited);
        }
        match event {
            Event::Started { model, .. } => self.model.clone_from(model),
            Event::ToolStart(call) => self.tool.clone_from(&call.name),
            Event::ToolEnd { is_error, .. } => {
                tracing::debug!(tool = self.tool, is_error, "a tool ended");
                self.metrics.tool_call(&self.tool, if *is_error { "error" } else { "ok" });
            }
            Event::ToolCall(_) => self.metrics.tool_call("", "client"),
            Event::Nudge { .. } => self.metrics.nudge(&self.model),
            Event::WorkerRestarted { .. } => self.metrics.resume(&self.model),
            Event::Finish(finish) => self.finish(finish),
            _ => {}
        }
    }

    fn finish(&mut self, finish: &Finish) {
        self.usage = finish.usage;
        self.outcome = match finish.reason {
            FinishReason::Stop | FinishReason::StopSequence(_) => "stop",
            FinishReason::Length => "length",
            FinishReason::ToolCalls => "tool_calls",
            FinishReason::Refusal => "refusal",
        };
        if let Some(answer) = finish.messages.last().filter(|_| self.log_text) {
            tracing::info!(text = clip(&answer.content), "answer");
        }
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        if self.outcome == CANCELLED && self.can_be_parked && self.lifecycle.draining.is_cancelled() {
            self.outcome = "parked";
        }
        let took = self.began.elapsed();
        self.metrics.response(&self.model, self.outcome, self.usage, took);
        tracing::info!(
            model = self.model,
            outcome = self.outcome,
            prompt_tokens = self.usage.prompt_tokens,
            cached_tokens = self.usage.cached_tokens,
            completion_tokens = self.usage.completion_tokens,
            retry_prompt_tokens = Some(self.usage.retry_prompt_tokens).filter(|&tokens| tokens > 0),
            first_token_ms = self.first_token_ms,
            total_ms = took.as_millis() as u64,
            "response",
        );
    }
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_LOGGED_BYTES)]
}
