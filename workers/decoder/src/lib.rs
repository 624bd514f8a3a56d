//! The one decoder, which a `Family` configures and a backend computes.
//!
//! This crate knows the weights' names and how the layers are wired. A [`Backend`] holds the weights, and its [`Ops`]
//! are a few fused operations over a packed batch: a step's tokens, from any number of sequences, are the rows of one
//! matrix. candle, the CUDA kernels and MLX each implement both.
//!
//! A step is [`Decoder::embed`], each [`Stage::forward`] in turn, and [`Decoder::logits`]. The backend makes those
//! calls, so it can move rows between devices, replay a stage as a graph, or put other rows among the embeddings.
//!
//! [`Caches`] holds the sequences of a backend without pages. [`Tower`] turns images into embeddings, over [`Arithmetic`].
#![forbid(unsafe_code)]

mod backend;
mod cache;
mod feed_forward;
mod load;
mod mixer;
mod model;
mod tower;

pub use backend::{Backend, ExpertWeights, Ops, Projection, Rotation};
pub use cache::{Caches, Store};
pub use feed_forward::Mixture;
pub use load::spread;
pub use mixer::{Attention, DeltaNet};
pub use model::{Decoder, Stage};
pub use tower::{Arithmetic, Scaler, Tower};
