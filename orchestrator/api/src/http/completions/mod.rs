//! `/v1/completions`: raw text, with no template and no tools.

mod reply;
mod request;

pub(super) use reply::Reply;
