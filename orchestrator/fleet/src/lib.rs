//! Local models: their names, files, placement and workers.
//!
//! A [`Fleet`] is a [`drover_agent::ModelSource`]. The catalog turns a name into a model, the pool leases
//! a worker for each of its turns (starting, placing and evicting workers as the schedule decides), and a
//! generation that loses its worker goes on with the next one from the same byte.
#![forbid(unsafe_code)]

mod catalog;
mod config;
mod fleet;
mod generation;
mod hub;
mod machine;
mod memo;
mod model;
mod ollama;
mod placement;
mod pool;
mod pull;
mod schedule;
mod spec;
mod survey;
mod worker;

use std::path::PathBuf;

use drover_chat::{Error, ErrorKind};

pub use catalog::ModelInfo;
pub use config::{FleetSettings, ModelConfig, Source};
pub use fleet::{Fleet, FleetConfig};
pub use pool::{DeviceInfo, ModelUsage, PlacementInfo, Totals, Usage, WorkerInfo};
pub use pull::{PullOptions, PullProgress};
pub use survey::{Survey, survey};

/// Where downloads go: the `configured` folder, or the Hugging Face cache.
pub fn models_dir(configured: Option<PathBuf>) -> Result<PathBuf, Error> {
    Ok(hub::Settings::from_env(configured)?.cache)
}

/// Runs work that would hold up other tasks.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let failed = |error| Error::new(ErrorKind::Internal, format!("a background task failed: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
