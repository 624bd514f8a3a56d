//! The request fields that a model's `defaults` can fill.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Error;
use crate::limits::{self, at_most, shallow, within};

const REASONING_EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Every field is optional, because unset differs from zero or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The system prompt of a request that has none. Only a config sets it.
    pub system: Option<String>,
    pub temperature: Option<f32>,
    /// Zero keeps every token.
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub seed: Option<u64>,
    pub stop: Option<Vec<String>>,
    /// Covers the whole response, over all turns of the loop.
    pub max_tokens: Option<u32>,
    pub reasoning_effort: Option<String>,
    /// Most tokens of reasoning in a turn. Zero turns reasoning off.
    pub thinking_budget: Option<u32>,
    /// An Anthropic client's `thinking`, forwarded to an Anthropic provider. A config cannot set it.
    #[serde(skip)]
    pub thinking: Option<Value>,
    pub chat_template_kwargs: Option<Map<String, Value>>,
    pub parallel_tool_calls: Option<bool>,
    pub enable_tools: Option<bool>,
    pub enabled_tools: Option<Vec<String>>,
    pub nudge_tool_calls: Option<bool>,
    pub auto_heal_tool_calls: Option<bool>,
    pub max_tool_calls_per_message: Option<u32>,
    /// Seconds.
    pub tool_call_timeout: Option<f64>,
    pub confirm_tool_calls: Option<bool>,
    /// As `confirm_tool_calls`, but only for the tools that can change something.
    pub confirm_changes: Option<bool>,
    /// Code may read the `workdir`, and writes elsewhere.
    pub read_only: Option<bool>,
    pub constrain_tool_calls: Option<bool>,
    pub stream_tool_arguments: Option<bool>,
}

impl Options {
    /// Checks every range. The error names the field.
    pub fn validate(&self) -> Result<(), Error> {
        within("temperature", self.temperature, 0.0..=2.0)?;
        within("top_p", self.top_p, 0.0..=1.0)?;
        within("min_p", self.min_p, 0.0..=1.0)?;
        within("presence_penalty", self.presence_penalty, -2.0..=2.0)?;
        within("frequency_penalty", self.frequency_penalty, -2.0..=2.0)?;
        within("repetition_penalty", self.repetition_penalty, 0.01..=10.0)
            .map_err(|error| error.hint("1 means no penalty"))?;
        within("max_tokens", self.max_tokens, 1..=u32::MAX)
            .map_err(|error| error.hint("leave it unset for no limit"))?;
        within("max_tool_calls_per_message", self.max_tool_calls_per_message, 0..=limits::MAX_TOOL_CALLS)?;
        within("tool_call_timeout", self.tool_call_timeout, 0.001..=limits::MAX_TOOL_SECONDS)
            .map_err(|error| error.hint("it counts seconds"))?;

        let stops = self.stop.as_deref().unwrap_or_default();
        at_most("stop", stops.len(), limits::MAX_STOPS, "strings")?;
        for stop in stops {
            at_most("stop", stop.len(), limits::MAX_STOP_BYTES, "bytes in one string")?;
            if stop.is_empty() {
                return Err(Error::invalid("stop", "`stop` holds an empty string").hint("remove it"));
            }
        }
        if self.reasoning_effort.as_deref().is_some_and(|effort| !REASONING_EFFORTS.contains(&effort)) {
            let message = format!("`reasoning_effort` must be one of {}", REASONING_EFFORTS.join(", "));
            return Err(Error::invalid("reasoning_effort", message));
        }
        let enabled = self.enabled_tools.as_deref().unwrap_or_default();
        at_most("enabled_tools", enabled.len(), limits::MAX_TOOLS, "names")?;
        for name in enabled {
            at_most("enabled_tools", name.len(), limits::MAX_NAME_BYTES, "bytes in one name")?;
        }
        shallow("chat_template_kwargs", self.chat_template_kwargs.iter().flat_map(Map::values))
    }

    /// Fills what is unset from `defaults`. Template arguments merge key by key.
    #[must_use]
    pub fn or(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        let chat_template_kwargs = match (defaults.chat_template_kwargs, self.chat_template_kwargs) {
            (Some(base), Some(own)) => Some(base.into_iter().chain(own).collect()),
            (base, own) => own.or(base),
        };
        Self {
            system: self.system.or(defaults.system),
            temperature: self.temperature.or(defaults.temperature),
            top_k: self.top_k.or(defaults.top_k),
            top_p: self.top_p.or(defaults.top_p),
            min_p: self.min_p.or(defaults.min_p),
            presence_penalty: self.presence_penalty.or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(defaults.frequency_penalty),
            repetition_penalty: self.repetition_penalty.or(defaults.repetition_penalty),
            seed: self.seed.or(defaults.seed),
            stop: self.stop.or(defaults.stop),
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            reasoning_effort: self.reasoning_effort.or(defaults.reasoning_effort),
            thinking_budget: self.thinking_budget.or(defaults.thinking_budget),
            thinking: self.thinking,
            chat_template_kwargs,
            parallel_tool_calls: self.parallel_tool_calls.or(defaults.parallel_tool_calls),
            enable_tools: self.enable_tools.or(defaults.enable_tools),
            enabled_tools: self.enabled_tools.or(defaults.enabled_tools),
            nudge_tool_calls: self.nudge_tool_calls.or(defaults.nudge_tool_calls),
            auto_heal_tool_calls: self.auto_heal_tool_calls.or(defaults.auto_heal_tool_calls),
            max_tool_calls_per_message: self
                .max_tool_calls_per_message
                .or(defaults.max_tool_calls_per_message),
            tool_call_timeout: self.tool_call_timeout.or(defaults.tool_call_timeout),
            confirm_tool_calls: self.confirm_tool_calls.or(defaults.confirm_tool_calls),
            confirm_changes: self.confirm_changes.or(defaults.confirm_changes),
            read_only: self.read_only.or(defaults.read_only),
            constrain_tool_calls: self.constrain_tool_calls.or(defaults.constrain_tool_calls),
            stream_tool_arguments: self.stream_tool_arguments.or(defaults.stream_tool_arguments),
        }
    }
}
