//! The tier on disk. A thread of its own writes, so that no step waits for the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::folder::Folder;
use super::{Bytes, Hash, Key};

/// While this much waits to be written, nothing more is taken.
const MAX_BACKLOG_BYTES: usize = 256 << 20;

/// The folder is measured, and trimmed, each time that this part of the limit has been written.
const TRIM_PART: u64 = 16;

pub struct Disk {
    pub limit: u64,
    pub folder: Folder,
    shared: Arc<Shared>,
    writer: Sender<Job>,
}

#[derive(Default)]
struct Shared {
    backlog: Mutex<BTreeMap<Key, Bytes>>,
    problem: OnceLock<String>,
}

enum Job {
    Write(Key, Bytes),
    Touch(Key),
}

impl Disk {
    pub fn open(path: PathBuf, limit: u64) -> Self {
        let (folder, shared) = (Folder(path), Arc::<Shared>::default());
        let (writer, jobs) = mpsc::channel();
        let theirs = (folder.clone(), shared.clone());
        std::thread::spawn(move || write(&theirs.0, limit, &jobs, &theirs.1));
        Self { limit, folder, shared, writer }
    }

    /// Why nothing more is written. What is there is still read.
    pub fn problem(&self) -> Option<&str> {
        self.shared.problem.get().map(String::as_str)
    }

    pub fn is_writing(&self) -> bool {
        !self.shared.backlog.lock().is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.shared.backlog.lock().values().map(|bytes| bytes.len()).sum::<usize>() >= MAX_BACKLOG_BYTES
    }

    pub fn unwritten(&self, key: Key) -> Option<Bytes> {
        self.shared.backlog.lock().get(&key).cloned()
    }

    pub fn has(&self, key: Key) -> bool {
        self.unwritten(key).is_some() || self.folder.has(key)
    }

    pub fn children(&self, parent: Hash) -> Vec<Key> {
        let mut keys: Vec<Key> =
            self.shared.backlog.lock().range(Key::children(parent)).map(|it| *it.0).collect();
        keys.extend(self.folder.children(parent));
        keys
    }

    pub fn put(&self, key: Key, bytes: Bytes) {
        if self.problem().is_none() && !self.is_behind() && (bytes.len() as u64) < self.limit {
            self.shared.backlog.lock().insert(key, bytes.clone());
            let _ = self.writer.send(Job::Write(key, bytes));
        }
    }

    pub fn touch(&self, key: Key) {
        let _ = self.writer.send(Job::Touch(key));
    }
}

fn write(folder: &Folder, limit: u64, jobs: &Receiver<Job>, shared: &Shared) {
    // The limit may have been lowered since the last run.
    folder.trim(limit);
    let mut room = 0;
    for job in jobs {
        match job {
            Job::Touch(key) => folder.touch(key),
            Job::Write(key, bytes) => {
                let size = bytes.len() as u64 + 4;
                if size > room {
                    room = size.max(limit / TRIM_PART);
                    folder.trim(limit.saturating_sub(room));
                }
                room -= size;
                if shared.problem.get().is_none()
                    && let Err(error) = folder.write(key, &bytes)
                {
                    let _ = shared.problem.set(format!(
                        "the prompt cache on disk is off, because {} cannot be written: {error}; mend that or lower \
                         `[fleet] prompt_cache_disk`, and unload the model",
                        folder.0.display()
                    ));
                }
                shared.backlog.lock().remove(&key);
            }
        }
    }
}
