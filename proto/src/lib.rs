//! Generated code for the public API ([`v1`]) and the private worker protocol ([`worker`]).
#![forbid(unsafe_code)]

/// The largest gRPC message, in either direction. tonic's own limit of 4 MiB is below a long conversation.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub mod v1 {
    tonic::include_proto!("drover.v1");

    /// The encoded descriptors, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/drover.v1.bin"));
}

pub mod worker {
    tonic::include_proto!("drover.worker.v1");
}

/// How a worker's error starts when a grammar fails part-way through an answer.
pub const GRAMMAR_FAILURE: &str = "the output grammar could not be followed";
