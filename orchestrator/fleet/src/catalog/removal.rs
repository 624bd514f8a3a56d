//! Which files `drover rm` may delete for a name.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use drover_chat::{Error, ErrorKind};
use drover_shared::{gguf, inspect};

use super::{Catalog, Entry, untagged};
use crate::config::Source;
use crate::hub::{HubName, Removal};

pub(crate) struct Doomed {
    /// The download's full name.
    pub name: HubName,
    /// Those that would lose their files.
    pub entries: Vec<Arc<Entry>>,
    pub removal: Removal,
}

impl Catalog {
    /// A glob does not count, since it would match a mistyped name.
    pub async fn doomed(self: &Arc<Self>, name: &str) -> Result<Doomed, Error> {
        let (entry, catalog, name) =
            (self.find_exact(name).await?, Arc::clone(self), untagged(name).to_owned());
        crate::blocking(move || catalog.plan_removal(&name, entry)).await?
    }

    /// Call it once the files are gone.
    pub fn forget(&self, doomed: &Doomed) {
        doomed.entries.iter().for_each(|entry| entry.identity.forget_specs());
        self.downloaded.lock().retain(|_, entry| entry.name != doomed.name.to_string());
    }

    fn plan_removal(&self, typed: &str, entry: Option<Arc<Entry>>) -> Result<Doomed, Error> {
        let hub = &self.shelf.hub;
        let wanted = match entry.as_ref().map_or_else(|| Source::parse(typed), |it| it.config.source.clone())
        {
            Source::Hub(wanted) => wanted,
            Source::Path(path) if !path.is_absolute() => return Err(self.unknown(typed)),
            Source::Path(_) if entry.is_some_and(|entry| entry.config.is_ollamas) => {
                let message = format!("{typed:?} is in Ollama's store, which Drover never changes");
                return Err(Error::invalid("model", message).hint("remove it with `ollama rm`"));
            }
            Source::Path(path) => {
                let message = format!("{typed:?} is {}, which Drover did not download", path.display());
                return Err(Error::invalid("model", message).hint("delete it yourself, if it should go"));
            }
        };
        let found = hub.cached(&wanted);
        let name = found.as_ref().map_or(wanted, |(full, _)| full.clone());
        if matches!(Source::parse(typed), Source::Hub(short) if short.quant().is_none())
            && name.quant().is_some()
        {
            let all = hub.list().into_iter().filter(|(it, _)| it.repo() == name.repo());
            if let several @ [_, _, ..] = &*Vec::from_iter(all.map(|(it, _)| it.to_string())) {
                return Err(Error::invalid("model", format!("several models of {typed} are downloaded"))
                    .hint(format!("name one of {}", several.join(", "))));
            }
        }
        let (weights, mut used) = (found.and_then(|(_, path)| path.canonicalize().ok()), HashSet::new());
        let is_twin = entry.as_ref().is_none_or(|entry| entry.name == name.to_string());
        for other in self.entries().iter().filter(|it| entry.as_ref().is_none_or(|own| own.name != it.name)) {
            let files = files_of(other);
            if weights.as_ref().is_some_and(|weights| files.contains(weights)) {
                return Err(Error::invalid(
                    "model",
                    format!("model '{}' uses the files of {name}", other.name),
                )
                .hint(if is_twin && matches!(other.config.source, Source::Hub(_)) {
                    "remove it by that name"
                } else {
                    "take it out of the config first"
                }));
            }
            used.extend(files);
        }
        let removal = hub.removal(&name, &used);
        if removal.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, format!("nothing of {name} is downloaded"))
                .hint("`drover ls` shows what is"));
        }
        let twin = self.downloaded.lock().get(&name).cloned();
        Ok(Doomed { name, entries: entry.into_iter().chain(twin).collect(), removal })
    }
}

/// The real paths of all that a model reads, folders included.
fn files_of(entry: &Entry) -> HashSet<PathBuf> {
    let mut paths = Vec::from_iter(
        [&entry.config.adapter, &entry.config.chat_template, &entry.config.projector]
            .into_iter()
            .flatten()
            .cloned(),
    );
    for path in [entry.path().ok(), entry.draft_path().ok().flatten()].into_iter().flatten() {
        // A worker of the user's own may read files that we cannot.
        let files = inspect(&path).ok();
        paths.extend(files.as_ref().and_then(|files| entry.config.projector_for(files)));
        paths.extend(gguf::shards(&files.map_or(path, |files| files.path)));
    }
    let within = paths.iter().flat_map(|path| walkdir::WalkDir::new(path).max_depth(2)).flatten();
    within.filter_map(|entry| entry.path().canonicalize().ok()).collect()
}
