//! Telling whether a model's files have changed, without reading gigabytes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{gguf, read};

/// The place, size and times of every file that decides what the model or adapter at `path` computes.
///
/// The time of the last change is one that no program can set, so even a copy that keeps its times shows.
pub fn fingerprint(path: &Path) -> String {
    let files = match read::names(path) {
        Ok(names) => {
            let matters = |name: &&String| name.ends_with(".safetensors") || name.ends_with(".json");
            names.iter().filter(matters).map(|name| path.join(name)).collect()
        }
        Err(_) => gguf::shards(path),
    };
    let describe = |file: &Path| {
        let (file, metadata) = (file.canonicalize().ok()?, fs::metadata(file).ok()?);
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        Some(format!("{file:?} {} {times:?}\n", metadata.len()))
    };
    files.iter().filter_map(|file| describe(file)).collect()
}
