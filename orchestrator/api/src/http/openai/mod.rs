//! What OpenAI's three APIs have in common.

mod read;
mod write;

pub(super) use read::{include_usage, message, one_choice, response_format, role, text, tool_choice};
pub(super) use write::{Envelope, arguments, error, finish_reason, finite, logprobs, usage};
