//! What a model's name means.

mod capabilities;
mod entry;
pub(crate) mod long_inputs;
mod removal;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_chat::{Error, ErrorKind};
use globset::{Glob, GlobMatcher};
use parking_lot::Mutex;

use crate::config::{ModelConfig, Source};
use crate::hub::{Hub, HubName};
use crate::ollama::{LATEST, Manifest, Store};
use crate::spec::file_error;
pub use entry::ModelInfo;
pub(crate) use entry::{Entry, Identity};

const MAX_NAME_BYTES: usize = 4096;

pub(crate) struct Catalog {
    pub shelf: Arc<Shelf>,
    configured: BTreeMap<String, Arc<Entry>>,
    /// The most specific first.
    globs: Vec<(GlobMatcher, Arc<Entry>)>,
    providers: Vec<String>,
    /// Paths that were loaded, by the names that they were given.
    adopted: Mutex<BTreeMap<String, Arc<Entry>>>,
    /// Downloaded models that were asked for, by their full and their short names.
    downloaded: Arc<Mutex<HashMap<HubName, Arc<Entry>>>>,
    /// Those of Ollama's store that were seen.
    from_ollama: Arc<Mutex<HashMap<String, Arc<Entry>>>>,
}

/// Where files and programs are found.
pub(crate) struct Shelf {
    pub hub: Hub,
    pub ollama: Store,
    pub workers: PathBuf,
}

impl Catalog {
    /// A catalog without configured models.
    pub fn new(hub: Hub, workers: PathBuf) -> Self {
        let (configured, globs, providers, adopted, downloaded, from_ollama) = Default::default();
        let shelf = Arc::new(Shelf { hub, ollama: Store::from_env(), workers });
        Self { shelf, configured, globs, providers, adopted, downloaded, from_ollama }
    }

    /// A catalog with these configured models, and this one's others.
    pub fn successor(
        &self,
        models: BTreeMap<String, ModelConfig>,
        providers: Vec<String>,
    ) -> Result<Self, Error> {
        let entry = |(name, config): (String, ModelConfig)| match self.configured.get(&name) {
            Some(old) => (name, old.successor(config)),
            None => (name.clone(), Entry::new(name, config, &self.shelf)),
        };
        let configured: BTreeMap<String, Arc<Entry>> = models.into_iter().map(entry).collect();
        let mut globs = Vec::new();
        for entry in configured.values() {
            for alias in &entry.config.aliases {
                let glob = Glob::new(alias).map_err(|error| Error::invalid("aliases", error.to_string()))?;
                globs.push((glob.compile_matcher(), Arc::clone(entry)));
            }
        }
        globs.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.glob().glob().replace(['*', '?'], "").len()));
        let mut adopted = self.adopted.lock().clone();
        adopted.retain(|name, _| !configured.contains_key(name));
        Ok(Self {
            shelf: Arc::clone(&self.shelf),
            configured,
            globs,
            providers,
            adopted: Mutex::new(adopted),
            downloaded: Arc::clone(&self.downloaded),
            from_ollama: Arc::clone(&self.from_ollama),
        })
    }

    pub fn is_remote(&self, name: &str) -> bool {
        let provider = name.split_once('/').map(|(provider, _)| provider);
        !self.configured.contains_key(name)
            && self.providers.iter().any(|known| Some(known.as_str()) == provider)
    }

    /// An inference request may not name a path, and never starts a download.
    pub async fn find_for_request(&self, name: &str) -> Result<Option<Arc<Entry>>, Error> {
        let found = self.find_exact(name).await?.or_else(|| self.find_by_glob(name));
        let error = match Source::parse(untagged(name)) {
            _ if found.is_some() => return Ok(found),
            Source::Hub(hub_name) => not_downloaded(&hub_name.to_string()),
            Source::Path(_) if name.starts_with(['/', '.', '~']) => Error::new(
                ErrorKind::NotFound,
                format!("a request may not name the path {name:?} as its model"),
            )
            .hint("add it to the config, or run `drover load PATH` and use the name that it prints"),
            Source::Path(_) => return Ok(None),
        };
        Err(Error { field: Some("model".into()), ..error })
    }

    /// What a command means by a name. A glob never hides a path or a name on the hub.
    pub async fn resolve(&self, name: &str) -> Result<Result<Arc<Entry>, Source>, Error> {
        Ok(match (self.find_exact(name).await?, Source::parse(untagged(name))) {
            (Some(entry), _) => Ok(entry),
            (None, Source::Path(path)) if !path.is_absolute() => {
                Ok(self.find_by_glob(name).ok_or_else(|| self.unknown(name))?)
            }
            (None, source) => Err(source),
        })
    }

    pub async fn find_or_adopt(&self, name: &str) -> Result<Arc<Entry>, Error> {
        match self.resolve(name).await? {
            Ok(entry) => Ok(entry),
            Err(Source::Hub(name)) => Err(not_downloaded(&name.to_string())),
            Err(Source::Path(path)) => {
                let checked = path.clone();
                crate::blocking(move || drover_shared::inspect(&checked))
                    .await?
                    .map_err(|error| file_error(&error))?;
                Ok(self.adopt(path))
            }
        }
    }

    /// A path gets an entry that no catalog keeps.
    pub async fn find_or_glance(&self, name: &str, may_name_path: bool) -> Result<Arc<Entry>, Error> {
        match self.resolve(name).await? {
            Ok(entry) => Ok(entry),
            Err(Source::Hub(name)) => Err(not_downloaded(&name.to_string())),
            Err(Source::Path(_)) if !may_name_path => Err(self.unknown(name)),
            Err(Source::Path(path)) => {
                Ok(Entry::new(base_name(&path), ModelConfig::of(Source::Path(path)), &self.shelf))
            }
        }
    }

    pub async fn find_known(&self, name: &str) -> Result<Arc<Entry>, Error> {
        let by_source =
            |source: Source| self.entries().into_iter().find(|entry| entry.config.source == source);
        self.resolve(name).await?.map_or_else(by_source, Some).ok_or_else(|| self.unknown(name))
    }

    /// Reads the disk.
    pub fn list(&self) -> Vec<ModelInfo> {
        let downloaded =
            self.shelf.hub.list().into_iter().map(|(name, path)| self.downloaded(name).info(Some(path)));
        let info = |entry: &Arc<Entry>| entry.info(entry.path().ok());
        let mut models: Vec<ModelInfo> = self.entries().iter().map(info).chain(downloaded).collect();
        for manifest in self.shelf.ollama.manifests() {
            let is_hidden = models.iter().any(|model| untagged(&model.name) == untagged(&manifest.name));
            let found = manifest.config().filter(|_| !is_hidden);
            models.extend(found.map(|config| info(&self.ollama_entry(manifest, config))));
        }
        models
    }

    /// A short name may mean another quantization once a pull has ended.
    pub fn forget_short_name(&self, name: &HubName) {
        self.downloaded
            .lock()
            .retain(|key, entry| key.repo() != name.repo() || key.to_string() == entry.name);
    }

    fn entries(&self) -> Vec<Arc<Entry>> {
        self.configured.values().chain(self.adopted.lock().values()).cloned().collect()
    }

    async fn find_exact(&self, name: &str) -> Result<Option<Arc<Entry>>, Error> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::invalid("model", format!("`model` is longer than {MAX_NAME_BYTES} bytes")));
        }
        if let Some(entry) = self.find_named(name).or_else(|| self.find_named(untagged(name))) {
            return Ok(Some(entry));
        }
        if let Source::Hub(short) = Source::parse(untagged(name))
            && let Some(entry) = self.find_downloaded(short).await?
        {
            return Ok(Some(entry));
        }
        let (shelf, name) = (Arc::clone(&self.shelf), name.to_owned());
        let read = move || shelf.ollama.find(&name).and_then(|manifest| Some((manifest.config()?, manifest)));
        Ok(crate::blocking(read).await?.map(|(config, manifest)| self.ollama_entry(manifest, config)))
    }

    fn find_named(&self, name: &str) -> Option<Arc<Entry>> {
        let aliased =
            || self.configured.values().find(|entry| entry.config.aliases.iter().any(|it| it == name));
        let named = self.configured.get(name).cloned().or_else(|| self.adopted.lock().get(name).cloned());
        named.or_else(|| aliased().cloned())
    }

    async fn find_downloaded(&self, short: HubName) -> Result<Option<Arc<Entry>>, Error> {
        if let Some(entry) = self.downloaded.lock().get(&short) {
            return Ok(Some(Arc::clone(entry)));
        }
        let (shelf, wanted) = (Arc::clone(&self.shelf), short.clone());
        let Some((full, _)) = crate::blocking(move || shelf.hub.cached(&wanted)).await? else {
            return Ok(None);
        };
        let entry = self.downloaded(full);
        self.downloaded.lock().insert(short, Arc::clone(&entry));
        Ok(Some(entry))
    }

    fn find_by_glob(&self, name: &str) -> Option<Arc<Entry>> {
        self.globs
            .iter()
            .find(|(glob, _)| glob.is_match(name) || glob.is_match(untagged(name)))
            .map(|(_, entry)| Arc::clone(entry))
    }

    fn downloaded(&self, name: HubName) -> Arc<Entry> {
        let new = || Entry::new(name.to_string(), ModelConfig::of(Source::Hub(name.clone())), &self.shelf);
        Arc::clone(self.downloaded.lock().entry(name.clone()).or_insert_with(new))
    }

    /// Ollama may have replaced the model since it was last seen.
    fn ollama_entry(&self, Manifest { name, .. }: Manifest, config: ModelConfig) -> Arc<Entry> {
        let mut known = self.from_ollama.lock();
        let entry = match known.get(&name) {
            Some(old) => old.successor(config),
            None => Entry::new(name.clone(), config, &self.shelf),
        };
        known.insert(name, Arc::clone(&entry));
        entry
    }

    /// Names a path after its file, with a number if that name is taken.
    pub fn adopt(&self, path: PathBuf) -> Arc<Entry> {
        let base = base_name(&path);
        let source = Source::Path(path);
        let mut adopted = self.adopted.lock();
        if let Some(entry) = adopted.values().find(|entry| entry.config.source == source) {
            return Arc::clone(entry);
        }
        let (mut name, mut number) = (base.clone(), 1);
        while adopted.contains_key(&name) || self.configured.contains_key(&name) {
            number += 1;
            name = format!("{base}-{number}");
        }
        let entry = Entry::new(name.clone(), ModelConfig::of(source), &self.shelf);
        adopted.insert(name, Arc::clone(&entry));
        entry
    }

    fn unknown(&self, name: &str) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no model named {name:?}"))
            .hint("`drover ls` shows the names; a path or `owner/repo[:QUANT]` on Hugging Face works too")
    }
}

pub(crate) fn not_downloaded(name: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("model '{name}' is not downloaded"))
        .hint(format!("run `drover pull {name}`"))
}

/// Ollama's clients add `:latest` to a name without a tag.
fn untagged(name: &str) -> &str {
    name.strip_suffix(LATEST).unwrap_or(name)
}

fn base_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(".gguf").replace(|c: char| c.is_control(), "_");
    if name.is_empty() { "model".into() } else { name }
}
