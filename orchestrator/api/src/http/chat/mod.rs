//! `/v1/chat/completions`.

mod reply;
mod request;

pub(super) use reply::{Reply, appended};
