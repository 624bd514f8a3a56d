//! The gRPC, OpenAI and Anthropic front ends. Wire types stop here.
//!
//! Each front end turns what it receives into a [`drover_chat::Request`], hands that to the [`Service`]'s
//! agent, and turns the events or the error that come back into its own dialect.
#![forbid(unsafe_code)]

mod grpc;
mod http;
mod keys;
mod relay;
mod serving;
mod status;

use drover_agent::Agent;
use drover_fleet::Fleet;

pub use grpc::{connect_in_process, serve_grpc};
pub use http::serve_http;
pub use keys::Keys;
pub use serving::check_exposure;

/// What every front end serves.
#[derive(Clone)]
pub struct Service {
    pub agent: Agent,
    pub fleet: Fleet,
    pub keys: Keys,
}
