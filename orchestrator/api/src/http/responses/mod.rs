//! `/v1/responses`, without stored state.

mod input;
mod items;
mod open_call;
mod output;
mod reply;
mod request;
mod tools;

pub(super) use reply::Reply;

/// Marks a reasoning item's `encrypted_content` as a signature from an Anthropic provider.
const SIGNATURE_PREFIX: &str = "anthropic:";
