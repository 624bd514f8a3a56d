//! One named model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use drover_chat::{Caller, Error, KeepAlive, ToolFormat};
use drover_shared::{Format, ModelFiles};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::long_inputs::LongInputs;
use super::{Shelf, capabilities, not_downloaded};
use crate::config::{ModelConfig, Source};
use crate::memo::Memo;
use crate::ollama;
use crate::schedule::{Claim, Need};
use crate::spec::{ModelId, Spec, file_error};

pub(crate) struct Entry {
    pub name: String,
    pub config: Arc<ModelConfig>,
    pub identity: Arc<Identity>,
    shelf: Arc<Shelf>,
    /// With the identity's epoch when it was read.
    spec: Mutex<Option<(u64, Arc<Spec>)>>,
    /// Held while the spec is read, so that requests that arrive together read it once.
    reading: tokio::sync::Mutex<()>,
    info: Memo<ModelInfo>,
}

/// Shared by the entries that the same workers serve.
pub(crate) struct Identity {
    pub id: ModelId,
    /// Fires once no catalog has such an entry, and no response uses one.
    pub gone: CancellationToken,
    pub long_inputs: LongInputs,
    epoch: AtomicU64,
    _guard: DropGuard,
}

impl Identity {
    /// The files may change while no worker holds them.
    pub fn forget_specs(&self) {
        self.epoch.fetch_add(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub name: String,
    pub source: String,
    pub backend: Option<Format>,
    pub downloaded: bool,
    /// Its files were downloaded from the hub.
    pub removable: bool,
    pub size_bytes: u64,
    pub context: Option<u32>,
    /// `unloaded`, `loading` or `ready`.
    pub state: &'static str,
    pub aliases: Vec<String>,
    /// Empty until the files are on disk.
    pub capabilities: Vec<&'static str>,
    pub problem: Option<String>,
    pub config: Arc<ModelConfig>,
    /// These are unknown until the files are on disk.
    pub files: Option<Arc<ModelFiles>>,
    pub modified: Option<SystemTime>,
    /// The chat template's source, and how the model writes calls.
    pub template: Option<(Arc<str>, ToolFormat)>,
}

impl Entry {
    pub fn new(name: String, config: ModelConfig, shelf: &Arc<Shelf>) -> Arc<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let (id, gone) = (LAST_ID.fetch_add(1, Ordering::Relaxed), CancellationToken::new());
        let (long_inputs, epoch) = Default::default();
        let identity = Arc::new(Identity { id, long_inputs, epoch, _guard: gone.clone().drop_guard(), gone });
        Self::with_identity(name, config, identity, shelf)
    }

    /// The entry for this name under a new config. It keeps the workers if they would be started the same way.
    pub fn successor(self: &Arc<Self>, config: ModelConfig) -> Arc<Self> {
        match &*self.config {
            old if *old == config => Arc::clone(self),
            old if old.loads_like(&config) => {
                Self::with_identity(self.name.clone(), config, Arc::clone(&self.identity), &self.shelf)
            }
            _ => Self::new(self.name.clone(), config, &self.shelf),
        }
    }

    fn with_identity(
        name: String,
        config: ModelConfig,
        identity: Arc<Identity>,
        shelf: &Arc<Shelf>,
    ) -> Arc<Self> {
        let (spec, reading, info) = Default::default();
        Arc::new(Self {
            name,
            config: Arc::new(config),
            identity,
            shelf: Arc::clone(shelf),
            spec,
            reading,
            info,
        })
    }

    /// Checks the files and the worker, unless that is remembered.
    pub async fn spec(self: &Arc<Self>) -> Result<Arc<Spec>, Error> {
        let _reading = self.reading.lock().await;
        let epoch = self.identity.epoch.load(Ordering::Relaxed);
        if let Some((_, spec)) = self.spec.lock().clone().filter(|(read_at, _)| *read_at == epoch) {
            return Ok(spec);
        }
        let entry = Arc::clone(self);
        let paths = crate::blocking(move || Ok((entry.path()?, entry.draft_path()?))).await.flatten()?;
        let spec = Spec::read(self.identity.id, &self.name, &self.config, paths, &self.shelf.workers).await;
        let spec = spec.map_err(|error| self.config.explain(error))?;
        Ok(Arc::clone(&self.spec.lock().insert((epoch, Arc::new(spec))).1))
    }

    pub async fn claim(self: &Arc<Self>, need: Need, caller: &Caller) -> Result<Claim, Error> {
        let keep_alive = self.config.keep_alive.or(self.config.preload.then_some(KeepAlive::Forever));
        let (spec, caller) = (self.spec().await?, caller.clone());
        Ok(Claim {
            spec,
            need,
            keep_alive,
            asked_keep_alive: None,
            caller,
            prefixes: Vec::new(),
            resumed: false,
        })
    }

    /// Reads the disk.
    pub fn path(&self) -> Result<PathBuf, Error> {
        self.locate(&self.config.source, &self.name)
    }

    pub(super) fn draft_path(&self) -> Result<Option<PathBuf>, Error> {
        self.config.draft.as_ref().map(|draft| self.locate(draft, &draft.to_string())).transpose()
    }

    fn locate(&self, source: &Source, name: &str) -> Result<PathBuf, Error> {
        match source {
            Source::Path(path) => Ok(path.clone()),
            Source::Hub(wanted) => {
                self.shelf.hub.cached(wanted).map(|(_, path)| path).ok_or_else(|| not_downloaded(name))
            }
        }
    }

    pub async fn describe(self: &Arc<Self>) -> Result<ModelInfo, Error> {
        let entry = Arc::clone(self);
        crate::blocking(move || entry.info(entry.path().ok())).await
    }

    /// Reads the files if they have changed.
    pub(super) fn info(&self, path: Option<PathBuf>) -> ModelInfo {
        let Some(path) = path else { return self.read_info(None) };
        let ModelConfig { chat_template, adapter, .. } = &*self.config;
        let others: Vec<_> = [chat_template, adapter].into_iter().flat_map(Option::as_deref).collect();
        self.info.get(&path, &others, || self.read_info(Some(&path)))
    }

    fn read_info(&self, path: Option<&Path>) -> ModelInfo {
        let inspected = path.map(drover_shared::inspect);
        let files = inspected.as_ref().and_then(|result| result.as_ref().ok());
        let error = inspected.as_ref().and_then(|result| result.as_ref().err());
        let error = error.filter(|error| self.config.worker.is_none() || error.is_missing());
        let unusable = || files.filter(|_| self.config.is_ollamas).and_then(ollama::problem);
        let error = error.map(file_error).or_else(unusable);
        let template = files.and_then(|files| capabilities::template(files, &self.config));
        let can =
            |files| capabilities::of(files, &self.config, template.as_ref().map(|(template, _)| template));
        ModelInfo {
            name: self.name.clone(),
            source: if self.config.is_ollamas { "ollama".into() } else { self.config.source.to_string() },
            backend: self.config.backend.or(files.map(|files| files.backend())),
            downloaded: inspected.is_some() && error.is_none(),
            removable: path.is_some() && matches!(self.config.source, Source::Hub(_)),
            size_bytes: files.map_or(0, |files| files.size_bytes),
            context: self.config.context.or(files.map(|files| files.trained_context)),
            state: "unloaded",
            aliases: self.config.aliases.clone(),
            capabilities: files.map(can).unwrap_or_default(),
            problem: error.map(|error| error.to_string()),
            config: Arc::clone(&self.config),
            files: files.cloned().map(Arc::new),
            modified: path.and_then(|path| path.metadata().ok()?.modified().ok()),
            template: template.map(|(template, text)| (text.into(), template.format())),
        }
    }
}
