//! Models from Hugging Face, kept in its usual cache so that other tools share them.
//!
//! [`Hub::cached`] and [`Hub::list`] read only the disk. [`Hub::plan`] asks the hub what a name would
//! download, so that it can be refused first, and [`Hub::pull`] downloads it.

mod blob;
mod cache;
mod choose;
mod client;
mod error;
mod listing;
mod name;
mod plan;
mod pull;
mod remove;
mod settings;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::cache::Cache;
use self::client::Client;
pub use self::error::Error;
pub use self::name::HubName;
pub use self::plan::Plan;
pub use self::pull::Progress;
pub use self::remove::Removal;
pub use self::settings::Settings;

#[derive(Clone)]
pub struct Hub {
    cache: Cache,
    client: Client,
}

impl Hub {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Ok(Self { cache: Cache::new(&settings.cache), client: Client::new(settings)? })
    }

    /// The complete model that `name` means: its full name, and the path to load.
    pub fn cached(&self, name: &HubName) -> Option<(HubName, PathBuf)> {
        self.cache.repo(name).find(name.quant())
    }

    /// Every complete model, by name.
    pub fn list(&self) -> Vec<(HubName, PathBuf)> {
        self.cache.repos().iter().flat_map(cache::Repo::models).collect()
    }
}

/// Runs work that waits on the disk. It finishes even if the caller is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Interrupted)?
}
