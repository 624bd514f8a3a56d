//! `/v1/responses`.

mod history;
mod input;
mod items;
mod open_call;
mod output;
mod reply;
mod request;
mod routes;
mod stored;
mod tools;

#[cfg(test)]
pub(super) use reply::Reply;
pub(super) use routes::{cancel, create, delete, input_items, retrieve};

/// Marks a reasoning item's `encrypted_content` as a signature from an Anthropic provider.
const SIGNATURE_PREFIX: &str = "anthropic:";
