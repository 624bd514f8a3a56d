//! Prefixes that are kept outside the engine, in system memory and on disk.
//!
//! A sequence is a chain of blocks, so a prefix that several share is kept once, and a longer turn adds only its end.
//! Under limited cuts a chain is of use only up to a length whose state was saved too.

mod disk;
mod folder;
mod key;
mod memory;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use self::disk::Disk;
pub use self::key::{Hash, Key, hash};
pub use self::memory::Memory;
use crate::engine::{BLOCK_TOKENS, LoadRequest, Token};

pub type Bytes = Arc<Vec<u8>>;

/// Restoring fewer tokens is not worth it.
const MIN_GAIN: usize = 16;

/// Blocks that are read ahead of the engine.
const READ_AHEAD: usize = 8;

#[derive(Default)]
pub struct PromptCache {
    /// The parent of every first block. It stands for the model.
    root: Hash,
    memory: Memory,
    disk: Option<Disk>,
    /// The largest so far.
    block_bytes: u64,
    state_bytes: u64,
}

/// How to bring a sequence of `start` tokens to `len`.
pub struct Plan {
    pub start: usize,
    pub len: usize,
    keys: Vec<Key>,
}

/// A plan under way.
pub struct Restore {
    /// Those still to come.
    pub keys: VecDeque<Key>,
    /// Their bytes, in order. It ends early at one that cannot be read.
    pub parts: Receiver<Bytes>,
}

impl PromptCache {
    pub fn new(request: &LoadRequest, identity: &str, memory: Memory) -> Self {
        let LoadRequest { prompt_cache_memory, prompt_cache_disk, ref prompt_cache_folder, .. } = *request;
        memory.set_limit(prompt_cache_memory);
        Self {
            root: hash(&[identity.as_bytes()]),
            memory,
            disk: (prompt_cache_disk > 0).then(|| Disk::open(prompt_cache_folder.into(), prompt_cache_disk)),
            ..Self::default()
        }
    }

    pub fn root(&self) -> Hash {
        self.root
    }

    pub fn disk_problem(&self) -> Option<&str> {
        self.disk.as_ref()?.problem()
    }

    pub fn writes_to_disk(&self) -> bool {
        self.writable_disk().is_some()
    }

    pub fn is_writing(&self) -> bool {
        self.disk.as_ref().is_some_and(Disk::is_writing)
    }

    /// What is put now would not reach the disk.
    pub fn is_behind(&self) -> bool {
        self.disk.as_ref().is_some_and(Disk::is_behind)
    }

    /// Whether a sequence of this length could be kept whole. A longer one would push its own start out.
    pub fn could_hold(&self, tokens: usize) -> bool {
        let limit = self.writable_disk().map_or(0, |disk| disk.limit).max(self.memory.limit());
        tokens.div_ceil(BLOCK_TOKENS) as u64 * self.block_bytes + self.state_bytes < limit
    }

    pub fn has(&self, key: Key) -> bool {
        self.writable_disk().map_or_else(|| self.memory.get(key).is_some(), |disk| disk.has(key))
    }

    /// It goes to memory too if `is_leaving` the engine, or if there is no disk.
    pub fn put(&mut self, key: Key, bytes: Vec<u8>, is_leaving: bool) {
        let largest = if key.is_state { &mut self.state_bytes } else { &mut self.block_bytes };
        *largest = (*largest).max(bytes.len() as u64);
        let bytes = Arc::new(bytes);
        if let Some(disk) = &self.disk {
            disk.put(key, bytes.clone());
        }
        if is_leaving || !self.writes_to_disk() {
            self.memory.put(key, bytes);
        }
    }

    /// Marks a chain as used, from its end back, so that its start is the last to go.
    pub fn touch(&mut self, chain: &[Key]) {
        for &key in chain.iter().rev() {
            self.memory.touch(key);
            self.disk.iter().for_each(|disk| disk.touch(key));
        }
    }

    pub fn forget(&mut self, key: Key) {
        self.memory.remove(key);
        self.disk.iter().for_each(|disk| disk.folder.remove(key));
    }

    /// The way to the longest prefix of `tokens`, if that is well beyond `usable`. The engine has the blocks of the
    /// first `held` tokens.
    pub fn plan(&self, tokens: &[Token], usable: usize, held: usize, needs_state: bool) -> Option<Plan> {
        if tokens.len() < usable + MIN_GAIN || self.memory.bytes() == 0 && self.disk.is_none() {
            return None;
        }
        let (mut parent, mut chain, mut best) = (self.root, Vec::new(), None);
        for (start, block) in (0..).step_by(BLOCK_TOKENS).zip(tokens.chunks(BLOCK_TOKENS)) {
            let whole = Key::block(parent, block);
            if start + BLOCK_TOKENS > usable {
                let mut stored: Vec<Key> = self.memory.children(parent);
                stored.extend(self.disk.iter().flat_map(|disk| disk.children(parent)));
                let ends =
                    stored.iter().filter(|key| key.is_state == needs_state).map(|key| key.with_state(false));
                let is_ours =
                    |key: &Key| block.get(..key.len).is_some_and(|part| Key::block(parent, part) == *key);
                if let Some(end) =
                    ends.filter(is_ours).filter(|key| stored.contains(key)).max_by_key(|key| key.len)
                {
                    best = Some((start, chain.len(), end));
                }
                match start + BLOCK_TOKENS {
                    end if end <= held => {}
                    _ if stored.contains(&whole) => chain.push(whole),
                    _ => break,
                }
            }
            parent = whole.hash;
        }
        let (start, blocks, end) = best.filter(|(start, _, end)| start + end.len >= usable + MIN_GAIN)?;
        chain.truncate(blocks);
        chain.push(end);
        chain.extend(needs_state.then(|| end.with_state(true)));
        Some(Plan { start: start - blocks * BLOCK_TOKENS, len: start + end.len, keys: chain })
    }

    /// Starts to read, on another thread, which ends when the result is dropped.
    pub fn read(&mut self, Plan { keys, .. }: Plan) -> Restore {
        self.touch(&keys);
        let at_hand = |key| self.memory.get(key).or_else(|| self.disk.as_ref()?.unwritten(key));
        let sources: Vec<(Key, Option<Bytes>)> = keys.iter().map(|&key| (key, at_hand(key))).collect();
        let folder = self.disk.as_ref().map(|disk| disk.folder.clone());
        let (sender, parts) = mpsc::sync_channel(READ_AHEAD);
        std::thread::spawn(move || {
            let read = |(key, bytes): (Key, Option<Bytes>)| {
                bytes.or_else(|| folder.as_ref()?.read(key).map(Arc::new))
            };
            sources.into_iter().map_while(read).try_for_each(|bytes| sender.send(bytes))
        });
        Restore { keys: keys.into(), parts }
    }

    fn writable_disk(&self) -> Option<&Disk> {
        self.disk.as_ref().filter(|disk| disk.problem().is_none())
    }
}
