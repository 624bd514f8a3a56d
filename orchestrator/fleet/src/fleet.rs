//! The fleet's public face.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{Model, ModelCard, ModelSource};
use drover_chat::{Caller, Error, KeepAlive};
use futures::stream::BoxStream;

use crate::catalog::{Catalog, ModelInfo};
use crate::config::{FleetSettings, ModelConfig};
use crate::hub::{Hub, Settings};
use crate::model::LocalModel;
use crate::pool::{DeviceInfo, PlacementInfo, Pool, Usage, WorkerInfo};
use crate::pull::{self, PullOptions, PullProgress};
use crate::schedule::{Claim, Need};

pub struct FleetConfig {
    pub models: BTreeMap<String, ModelConfig>,
    /// A name, or an absolute path.
    pub default_model: Option<String>,
    /// The configured providers. Their models are not the fleet's, even where a hub owner has the same name.
    pub providers: Vec<String>,
}

#[derive(Clone)]
pub struct Fleet {
    catalog: Arc<Catalog>,
    pool: Pool,
    default_model: Option<String>,
}

impl Fleet {
    /// A fleet that nothing has configured yet. Must be called inside a tokio runtime, and starts no worker.
    ///
    /// `models_dir` replaces the Hugging Face cache, and `workers_dir` holds the workers' programs.
    pub fn new(models_dir: Option<PathBuf>, workers_dir: PathBuf) -> Result<Self, Error> {
        let catalog = Arc::new(Catalog::new(Hub::new(Settings::from_env(models_dir)?)?, workers_dir));
        Ok(Self { catalog, pool: Pool::new(), default_model: None })
    }

    /// The same workers under a new config. Those of a model that it changes or drops stop once this fleet, and
    /// the responses that use the model, are gone.
    pub fn successor(&self, config: FleetConfig) -> Result<Self, Error> {
        let catalog = Arc::new(self.catalog.successor(config.models, config.providers)?);
        let name = |model: String| {
            if model.starts_with('/') { catalog.adopt(model.into()).name.clone() } else { model }
        };
        Ok(Self { default_model: config.default_model.map(name), catalog, pool: self.pool.clone() })
    }

    /// For this fleet and those that share its workers.
    pub fn apply(&self, settings: FleetSettings) {
        self.pool.apply(settings);
    }

    pub fn default_model(&self) -> Option<&str> {
        self.default_model.as_deref()
    }

    /// Each model's state is that of its `workers`.
    pub async fn models(&self, workers: &[WorkerInfo]) -> Result<Vec<ModelInfo>, Error> {
        let catalog = Arc::clone(&self.catalog);
        let mut models = crate::blocking(move || catalog.list()).await?;
        models.iter_mut().for_each(|model| add_state(model, workers));
        Ok(models)
    }

    /// The local model that a request for `name` would get, if there is one. Its state is that of its `workers`.
    pub async fn model(&self, name: &str, workers: &[WorkerInfo]) -> Result<Option<ModelInfo>, Error> {
        let found =
            if self.catalog.is_remote(name) { None } else { self.catalog.find_for_request(name).await? };
        let Some(entry) = found else { return Ok(None) };
        let mut model = entry.describe().await?;
        add_state(&mut model, workers);
        Ok(Some(model))
    }

    /// A model, and its placement or why it has none. It loads nothing, but asks a worker what the model would take.
    pub async fn show(
        &self,
        name: &str,
        may_name_path: bool,
    ) -> Result<(ModelInfo, Result<PlacementInfo, Error>), Error> {
        if self.catalog.is_remote(name) {
            return Err(Error::invalid(
                "model",
                format!("{name:?} is a provider's model, so its files are not here"),
            )
            .hint("name one that `drover ls` shows"));
        }
        let entry = self.catalog.find_or_glance(name, may_name_path).await?;
        let (mut model, placement) = (entry.describe().await?, self.pool.placement(&entry).await);
        add_state(&mut model, &self.workers().await);
        match placement {
            Err(error) if !model.downloaded => Err(error),
            placement => Ok((model, placement)),
        }
    }

    pub async fn workers(&self) -> Vec<WorkerInfo> {
        self.pool.workers().await
    }

    pub async fn devices_and_workers(&self) -> (Vec<DeviceInfo>, Vec<WorkerInfo>) {
        self.pool.devices_and_workers().await
    }

    /// Of all local models since the start, those of unfinished answers too.
    pub fn output_tokens(&self) -> u64 {
        self.pool.output_tokens()
    }

    /// Returns unless the fleet is deadlocked.
    pub fn touch(&self) {
        self.pool.settings();
    }

    pub async fn usage(&self) -> Usage {
        self.pool.usage().await
    }

    /// Downloads what is missing. Dropping the stream stops it, and keeps what has arrived.
    pub fn pull(
        &self,
        model: String,
        options: PullOptions,
    ) -> BoxStream<'static, Result<PullProgress, Error>> {
        pull::pull(Arc::clone(&self.catalog), model, options)
    }

    /// Waits until the model is ready, and gives the name that requests should use. Unlike a request, this
    /// may name a path. With `stay`, its workers do not expire unless the model has its own `keep_alive`.
    pub async fn load(&self, model: &str, stay: bool) -> Result<String, Error> {
        if self.catalog.is_remote(model) {
            return Ok(model.to_owned());
        }
        let entry = self.catalog.find_or_adopt(model).await?;
        let claim = entry.claim(Need::Loaded, &Caller::default()).await?;
        let keep_alive = claim.keep_alive.or(stay.then_some(KeepAlive::Forever));
        self.pool.lease(&entry, Claim { keep_alive, ..claim }).await?;
        Ok(entry.name.clone())
    }

    /// Loads the local model that a request for `name` would, if there is one.
    pub async fn warm(
        &self,
        name: &str,
        caller: &Caller,
        keep_alive: Option<KeepAlive>,
    ) -> Result<(), Error> {
        if let Some(entry) = self.catalog.find_for_request(name).await? {
            let claim = entry.claim(Need::Loaded, caller).await?;
            self.pool.lease(&entry, Claim { asked_keep_alive: keep_alive, ..claim }).await?;
        }
        Ok(())
    }

    /// Waits until the model's turns in flight have ended and its workers are gone. Gives their number.
    pub async fn unload(&self, model: &str) -> Result<usize, Error> {
        let entry = self.catalog.find_known(model).await?;
        Ok(self.pool.unload(&entry.name).await)
    }

    /// Unloads a downloaded model and deletes its files. Gives its full name, and the bytes that this frees.
    pub async fn remove(&self, model: &str, dry_run: bool) -> Result<(String, u64), Error> {
        let mut doomed = self.catalog.doomed(model).await?;
        if !dry_run {
            for entry in &doomed.entries {
                self.pool.unload(&entry.name).await;
            }
            // Unloading can take minutes, in which a pull may have begun to share a file.
            let (catalog, now) = (Arc::clone(&self.catalog), self.catalog.doomed(model).await?);
            let delete = move || {
                let result = now.removal.carry_out();
                catalog.forget(&now);
                result.map(|()| now)
            };
            doomed = crate::blocking(delete).await??;
        }
        Ok((doomed.name.to_string(), doomed.removal.bytes))
    }

    /// Refuses further turns, and stops every worker at once.
    pub async fn shutdown(&self) {
        self.pool.shutdown().await;
    }
}

#[async_trait]
impl ModelSource for Fleet {
    async fn find(&self, name: &str) -> Result<Option<Arc<dyn Model>>, Error> {
        let entry = self.catalog.find_for_request(name).await?;
        Ok(entry.map(|entry| Arc::new(LocalModel { entry, pool: self.pool.clone() }) as _))
    }

    async fn list(&self) -> Vec<ModelCard> {
        let models = self.models(&self.workers().await).await.unwrap_or_default();
        let models = models.into_iter().filter(|model| model.downloaded);
        let card = |model: ModelInfo| ModelCard {
            backend: model.backend.map(|format| format.to_string()).unwrap_or_default(),
            name: model.name,
            context: model.context,
            state: model.state,
            capabilities: Some(model.capabilities),
        };
        models.map(card).collect()
    }
}

fn add_state(model: &mut ModelInfo, workers: &[WorkerInfo]) {
    let own = workers.iter().filter(|worker| worker.model == model.name && worker.state != "stopping");
    if let Some(worker) = own.min_by_key(|worker| worker.state == "loading") {
        model.state = if worker.state == "loading" { "loading" } else { "ready" };
        model.context = Some(worker.context).filter(|context| *context > 0);
    }
}
