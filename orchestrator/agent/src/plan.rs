//! A request that has passed every check, with its model and its tools.

use std::sync::Arc;

use drover_chat::{Message, Request, ToolChoice};

use crate::enabled_tools::EnabledTools;
use crate::{Model, Turn};

pub const DEFAULT_MAX_TOOL_CALLS: u32 = 25;

pub(crate) struct Plan {
    /// With the model's defaults filled in.
    pub(crate) request: Request,
    pub(crate) model: Arc<dyn Model>,
    pub(crate) tools: EnabledTools,
}

impl Plan {
    /// The turn that the request itself asks for, after the messages that the loop has `added`.
    pub(crate) fn turn(&self, added: &[Message]) -> Turn {
        let request = &self.request;
        let forbidden = self.max_calls() == 0 && !self.tools.is_empty();
        Turn {
            request_id: request.id.clone(),
            messages: [&request.messages, added].concat(),
            raw_prompt: request.raw_prompt.clone(),
            tools: self.tools.specs(),
            hosted_tools: self.tools.hosted.clone(),
            tool_choice: if forbidden { ToolChoice::None } else { request.tool_choice.clone() },
            must_answer: false,
            response_format: request.response_format.clone(),
            logprobs: request.logprobs,
            logit_bias: request.logit_bias.clone(),
            ignore_eos: request.ignore_eos,
            options: request.options.clone(),
            max_calls: None,
            progress: None,
            caller: request.caller.clone(),
            session_id: request.session_id.clone(),
            keep_alive: request.keep_alive,
        }
    }

    pub(crate) fn max_calls(&self) -> u32 {
        if self.tools.is_empty() || self.request.tool_choice == ToolChoice::None {
            return 0;
        }
        self.request.options.max_tool_calls_per_message.unwrap_or(DEFAULT_MAX_TOOL_CALLS)
    }

    pub(crate) fn nudges(&self, by_default: bool) -> bool {
        let wanted = self.request.options.nudge_tool_calls;
        wanted.unwrap_or(by_default && self.tools.is_server_loop()) && self.request.response_format.is_none()
    }
}
