//! One file on its way into the cache: locked, appended to, hashed and renamed. Everything here blocks.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha1::Sha1;
use sha2::Sha256;
use sha2::digest::DynDigest;

use super::Error;
use super::cache::{Cache, Place, create_parent};
use super::listing::RemoteFile;

/// Hashed between two looks at whether anyone is still waiting.
const STEP_BYTES: u64 = 64 << 20;

/// The right to write one blob, against other pulls and against `huggingface_hub`.
pub(super) struct Lock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl Lock {
    /// `None` while someone else holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>, Error> {
        create_parent(path)?;
        let failed = |error| Error::disk(path, &error);
        // Another account's lock file can be locked without the right to write it.
        let opened = OpenOptions::new().append(true).create(true).open(path);
        let file = opened.or_else(|error| File::open(path).map_err(|_| error)).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        // Some Python releases delete the file as they unlock it, which leaves us a lock on nothing.
        let inode = file.metadata().map_err(failed)?.ino();
        Ok(fs::metadata(path).is_ok_and(|current| current.ino() == inode).then_some(Self(file)))
    }
}

/// It owns the lock, so a write that outlives a cancelled pull still holds it.
pub(super) struct Blob {
    place: Place,
    file: File,
    /// `file` is the finished blob, being checked again, and not the partial one.
    finished: bool,
    hasher: Box<dyn DynDigest + Send>,
    /// Bytes hashed so far.
    pub length: u64,
    append: fn(&mut File, &[u8]) -> io::Result<()>,
    lock: Lock,
}

/// What [`Blob::settle`] found.
pub(super) enum Outcome {
    Stored,
    /// The bad bytes are gone.
    Mismatch(Lock),
}

impl Blob {
    /// Opens what there is of the file. [`Blob::catch_up`] must then read it to its end.
    pub fn open(cache: &Cache, place: Place, lock: Lock) -> Result<Self, Error> {
        let finished = place.blob.exists();
        let path = if finished { &place.blob } else { &place.partial };
        create_parent(path)?;
        let file = OpenOptions::new().read(true).append(!finished).create(!finished).open(path);
        let file = file.map_err(|error| Error::disk(path, &error))?;
        Ok(Self { hasher: hasher(&place.file), place, file, finished, length: 0, append: cache.append, lock })
    }

    /// Hashes some more of the bytes already on disk. False once there are none left.
    pub fn catch_up(&mut self) -> Result<bool, Error> {
        let mut buffer = vec![0; 1 << 20];
        let stop = self.length + STEP_BYTES;
        while self.length < stop {
            let count = self.file.read(&mut buffer).map_err(|error| Error::disk(self.path(), &error))?;
            if count == 0 {
                return Ok(false);
            }
            self.hasher.update(&buffer[..count]);
            self.length += count as u64;
        }
        Ok(true)
    }

    pub fn wants_more(&self) -> bool {
        !self.finished && self.length < self.place.file.size
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        (self.append)(&mut self.file, bytes).map_err(|error| Error::disk(self.path(), &error))?;
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Gives the file its final name if it is what the hub listed, and deletes it if not.
    pub fn settle(mut self) -> Result<Outcome, Error> {
        let hash = hex::encode(self.hasher.finalize_reset());
        let failed = |error| Error::disk(self.path(), &error);
        if self.length != self.place.file.size || hash != self.place.file.hash {
            fs::remove_file(self.path()).map_err(failed)?;
            return Ok(Outcome::Mismatch(self.lock));
        }
        if !self.finished {
            // Without this, a power cut could leave the name without the contents.
            self.file.sync_all().and_then(|()| fs::rename(self.path(), &self.place.blob)).map_err(failed)?;
        }
        Ok(Outcome::Stored)
    }

    fn path(&self) -> &Path {
        if self.finished { &self.place.blob } else { &self.place.partial }
    }
}

fn hasher(file: &RemoteFile) -> Box<dyn DynDigest + Send> {
    if file.hash.len() == 64 {
        return Box::new(Sha256::default());
    }
    let mut git = Sha1::default();
    git.update(format!("blob {}\0", file.size).as_bytes());
    Box::new(git)
}
