//! The tier in system memory. What was used longest ago goes first.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Bytes, Hash, Key};

/// The service's thread has a clone, to change the limit while the engine's sleeps.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    limit: u64,
    bytes: u64,
    /// With the time of each one's last use.
    by_key: BTreeMap<Key, (Bytes, u64)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
}

impl Memory {
    pub fn limit(&self) -> u64 {
        self.0.lock().limit
    }

    pub fn set_limit(&self, limit: u64) {
        let mut entries = self.0.lock();
        entries.limit = limit;
        entries.trim();
    }

    pub fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    pub(super) fn get(&self, key: Key) -> Option<Bytes> {
        self.0.lock().by_key.get(&key).map(|(bytes, _)| bytes.clone())
    }

    pub(super) fn children(&self, parent: Hash) -> Vec<Key> {
        self.0.lock().by_key.range(Key::children(parent)).map(|(key, _)| *key).collect()
    }

    pub(super) fn put(&self, key: Key, bytes: Bytes) {
        let entries = &mut *self.0.lock();
        entries.remove(key);
        if bytes.len() as u64 <= entries.limit {
            entries.clock += 1;
            entries.bytes += bytes.len() as u64;
            entries.by_key.insert(key, (bytes, entries.clock));
            entries.by_use.insert(entries.clock, key);
            entries.trim();
        }
    }

    pub(super) fn touch(&self, key: Key) {
        if let Some(bytes) = self.get(key) {
            self.put(key, bytes);
        }
    }

    pub(super) fn remove(&self, key: Key) {
        self.0.lock().remove(key);
    }
}

impl Entries {
    fn trim(&mut self) {
        while self.bytes > self.limit
            && let Some((_, &oldest)) = self.by_use.first_key_value()
        {
            self.remove(oldest);
        }
    }

    fn remove(&mut self, key: Key) {
        if let Some((bytes, used)) = self.by_key.remove(&key) {
            self.bytes -= bytes.len() as u64;
            self.by_use.remove(&used);
        }
    }
}
