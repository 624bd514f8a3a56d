//! What the safetensors and MLX workers share: everything about a `transformers` folder but the arithmetic.
//!
//! [`Folder::open`] reads the configs and refuses what no decoder can run. Its [`Source`] then finds each tensor by
//! name, whichever layout the checkpoint has, with what an adapter changes in it.
#![forbid(unsafe_code)]

mod adapter;
mod error;
mod folder;
mod kept;
mod names;
mod plan;
mod source;
mod stored;
mod tokenizer;
mod weight;

pub use error::Error;
pub use folder::{Folder, unsupported};
pub use kept::{Kept, window_tokens};
pub use plan::{CACHE_BLOCK_TOKENS, Sizes};
pub use source::{EMBEDDINGS, Source, WeightSource, mismatch};
pub use stored::{Stored, from_e2m1, from_e4m3, from_e8m0};
pub use tokenizer::FolderTokenizer;
pub use weight::{LowRank, Mode, Quantized, Weight};
