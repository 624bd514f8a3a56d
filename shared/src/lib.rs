//! Model files: formats, headers and configs, and the form in which a worker says what a model would take.
//!
//! [`inspect`] turns a path into [`ModelFiles`], reading only headers and configs. Workers that load a
//! `transformers` folder themselves use the readers in [`folder`], so that every backend understands
//! the same spellings.
#![forbid(unsafe_code)]

mod cache_type;
mod error;
mod fingerprint;
pub mod folder;
mod footprint;
mod format;
pub mod gguf;
mod inspect;
mod read;
mod shard;
mod weights;

pub use cache_type::CacheType;
pub use error::{FileError, Problem};
pub use fingerprint::fingerprint;
pub use footprint::{BATCH_TOKENS, Cost, Footprint, Plan, Size};
pub use format::Format;
pub use inspect::{ModelFiles, Task, inspect};
pub use shard::Shard;
pub use weights::{LayerWeights, Weights, sum};

/// Far above any real model. It bounds what a header can make us allocate.
const MAX_LAYERS: u32 = 4096;

/// Assumed when a model's files do not say.
const DEFAULT_CONTEXT: u32 = 4096;

/// `DROVER_LOG` as a filter. A bare level is for Drover's own crates, since libraries log request bodies and headers.
pub fn log_filter(setting: &str) -> String {
    if setting.contains('=') { setting.into() } else { format!("drover={setting}") }
}
