//! Finds the files that a call has made, by looking at the work folder before and after it.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use drover_agent::FileWatch;
use drover_chat::FileCard;
use parking_lot::Mutex;

use super::Workspace;
use super::copies::{self, StoredFile};
use crate::arguments::blocking;
use crate::beneath;

/// Of one call. The shallowest come first.
const MAX_FILES: usize = 64;
const MAX_BYTES: u64 = 512 << 20;
const MAX_SCANNED: usize = 10_000;
/// A network file system has a clock of its own.
const CLOCK_SLACK_SECONDS: i64 = 60;
/// With hidden folders, these hold what tools make for themselves.
const SKIPPED: [&str; 4] = ["node_modules", "target", "__pycache__", "venv"];

/// A file's length, and the seconds and nanoseconds of its last change.
type Stamp = (u64, i64, i64);

pub struct Watch {
    workspace: Arc<Workspace>,
    /// With the second in which it was taken.
    before: Mutex<(i64, HashMap<PathBuf, Stamp>)>,
}

impl Watch {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self { workspace, before: Mutex::default() }
    }

    async fn scan(&self) -> Vec<(PathBuf, Stamp)> {
        let Some(work) = self.workspace.existing_work() else { return Vec::new() };
        blocking(move || Ok(scan(&work))).await.unwrap_or_default()
    }
}

#[async_trait]
impl FileWatch for Watch {
    async fn before_call(&self) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64);
        let seen = self.scan().await.into_iter().collect();
        *self.before.lock() = (now, seen);
    }

    async fn after_call(&self) -> Vec<FileCard> {
        let (began, before) = std::mem::take(&mut *self.before.lock());
        let mut made = self.scan().await;
        // In a folder too large to scan, an old file can come into sight.
        made.retain(|(path, stamp)| {
            before.get(path) != Some(stamp) && stamp.1 >= began - CLOCK_SLACK_SECONDS
        });
        let Some(work) = self.workspace.existing_work().filter(|_| !made.is_empty()) else {
            return Vec::new();
        };
        let Ok(folder) = self.workspace.folder_for_copies().await else { return Vec::new() };
        let (owner, limit) = (self.workspace.scope.caller.clone(), self.workspace.max_size);
        let keep = move || {
            let (mut cards, mut room) = (Vec::new(), MAX_BYTES.min(limit));
            for (path, (bytes, ..)) in made.into_iter().take(MAX_FILES) {
                let Some(left) = room.checked_sub(bytes) else { continue };
                let name = path.strip_prefix(&work).unwrap_or(&path).to_string_lossy();
                let copy =
                    |file: fs::File| StoredFile::new(&folder, &name, &owner).write(&folder, file.take(bytes));
                match beneath::open_file(&path).and_then(copy) {
                    Ok(file) => {
                        cards.push(file.card);
                        room = left;
                    }
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => tracing::warn!(%error, "cannot keep a file that a tool made"),
                }
            }
            copies::trim(&folder, limit);
            Ok(cards)
        };
        blocking(keep).await.unwrap_or_default()
    }
}

/// The regular files, breadth first. No link is followed.
fn scan(work: &Path) -> Vec<(PathBuf, Stamp)> {
    let (mut files, mut folders, mut left) = (Vec::new(), VecDeque::from([work.to_owned()]), MAX_SCANNED);
    while let Some(folder) = folders.pop_front().filter(|_| left > 0) {
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().take(left).collect();
        left -= entries.len();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            match entry.metadata() {
                Ok(it) if it.is_file() => files.push((entry.path(), (it.len(), it.ctime(), it.ctime_nsec()))),
                Ok(it) if it.is_dir() && !name.starts_with('.') && !SKIPPED.contains(&name.as_str()) => {
                    folders.push_back(entry.path());
                }
                _ => {}
            }
        }
    }
    files
}
