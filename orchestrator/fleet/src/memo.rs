//! Remembers what was read from a model's files until they change. User interfaces list the models every few seconds.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_shared::fingerprint;
use parking_lot::Mutex;

/// By the model's path. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct Memo<T>(Arc<Mutex<HashMap<PathBuf, (String, T)>>>);

impl<T: Clone> Memo<T> {
    /// `others` are further files that `read` depends on. Callers that arrive together read once.
    pub fn get(&self, model: &Path, others: &[&Path], read: impl FnOnce() -> T) -> T {
        let stamp: String = others.iter().chain([&model]).map(|path| stamp(path)).collect();
        let mut known = self.0.lock();
        match known.get(model) {
            Some((same, value)) if *same == stamp => value.clone(),
            _ => known.entry(model.into()).insert_entry((stamp, read())).get().1.clone(),
        }
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// Covers a folder's entries; or a file, its shards, and the projectors and configs that may belong to it.
fn stamp(path: &Path) -> String {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let named = |file: &Path, parts: &[&str]| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        parts.iter().any(|part| name.contains(part))
    };
    let files: Vec<_> = if path.is_dir() {
        entries(path).collect()
    } else if named(path, &[".safetensors", "config.json"]) {
        path.parent().into_iter().flat_map(entries).collect()
    } else {
        path.ancestors().skip(1).take(2).flat_map(entries).filter(|file| named(file, &["mmproj"])).collect()
    };
    let describe = |file: &PathBuf| {
        let metadata = fs::metadata(file).ok()?;
        Some(format!("{file:?} {} {} {}\n", metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
    };
    files.iter().filter_map(describe).chain([fingerprint(path)]).collect()
}
