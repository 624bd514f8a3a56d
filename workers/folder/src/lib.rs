//! What the safetensors and MLX workers share: everything about a `transformers` folder but the arithmetic.
//!
//! [`Folder::open`] reads the configs and refuses what no decoder can run. Its [`Source`] then finds each tensor by
//! name, whichever layout the checkpoint has, with what an adapter changes in it.
#![forbid(unsafe_code)]

mod adapter;
mod error;
mod folder;
mod plan;
mod source;
mod tokenizer;

pub use error::Error;
pub use folder::{Folder, unsupported};
pub use plan::{CACHE_BLOCK_TOKENS, Sizes};
pub use source::{EMBEDDINGS, LowRank, Quantized, Source, Weight, WeightSource, mismatch, read_into};
pub use tokenizer::FolderTokenizer;
