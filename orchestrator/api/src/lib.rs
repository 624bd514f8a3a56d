//! The gRPC, OpenAI and Anthropic front ends. Wire types stop here.
//!
//! A request passes the `door`, which checks where it comes from, its key and its size. A front end then turns it
//! into a [`drover_chat::Request`], hands that to the [`Service`], and turns the events or the error that come back
//! into its own dialect.
#![forbid(unsafe_code)]

mod door;
mod grpc;
mod http;
mod image_links;
mod relay;
mod server;
mod service;
mod status;
mod telemetry;

pub use door::{Keys, Policy, Web};
pub use grpc::{connect_in_process, serve_grpc};
pub use http::serve_http;
pub use image_links::ImageHosts;
pub use server::Tls;
pub use service::{Service, Setup};
