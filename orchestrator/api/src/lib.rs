//! The gRPC, OpenAI, Anthropic and Ollama front ends. Wire types stop here.
//!
//! A request passes `admission`, which checks where it comes from, its key and its size. A front end then turns it
//! into a [`drover_chat::Request`], hands that to the [`Service`], and turns the events or the error that come back
//! into its own dialect.
#![forbid(unsafe_code)]

mod admission;
mod failure;
mod grpc;
mod http;
mod lifecycle;
mod policy;
mod relay;
mod server;
mod service;
mod status;
mod telemetry;

pub use grpc::{connect_in_process, serve_grpc};
pub use http::serve_http;
pub use policy::{ImageHosts, Keys, Policy, Tls, Web};
pub use service::{Service, Setup};
