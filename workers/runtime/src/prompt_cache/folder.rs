//! The prompt cache's files, which all workers share: `PARENT/HASH-LENGTH.KIND`, each ending in a checksum.
//!
//! The folder is its own index, and a file's time of change is its last use.

use std::fs::{self, DirBuilder, DirEntry, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{Hash, Key};

const PARTIAL: &str = ".partial";

/// No write takes this long, so a partial file's writer has died.
const ABANDONED: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))
    }

    pub fn has(&self, key: Key) -> bool {
        self.path(key).is_file()
    }

    pub fn children(&self, parent: Hash) -> impl Iterator<Item = Key> {
        list(self.of(parent)).filter_map(move |file| Key::parse(parent, file.file_name().to_str()?))
    }

    /// `None` unless the file is whole, and was written for this key.
    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        let mut bytes = fs::read(self.path(key)).ok()?;
        let stated = bytes.split_off(bytes.len().checked_sub(4)?);
        (stated == checksum(key, &bytes)).then_some(bytes)
    }

    /// It is not synced, since the checksum catches what a power cut leaves.
    pub fn write(&self, key: Key, bytes: &[u8]) -> io::Result<()> {
        self.create()?;
        let mut file = tempfile::Builder::new().suffix(PARTIAL).tempfile_in(&self.0)?;
        file.write_all(bytes)?;
        file.write_all(&checksum(key, bytes))?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.of(key.parent))?;
        match file.persist(self.path(key)) {
            // Another worker has just cleared the empty folder away.
            Err(failure) if failure.error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    pub fn touch(&self, key: Key) {
        let _ = File::open(self.path(key)).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn remove(&self, key: Key) {
        let _ = fs::remove_file(self.path(key));
        // This fails unless it is empty.
        let _ = fs::remove_dir(self.of(key.parent));
    }

    /// Removes what dead writers left, and the least recently used files past `limit`.
    pub fn trim(&self, limit: u64) {
        let mut files = Vec::new();
        for entry in list(self.0.clone()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if name.ends_with(PARTIAL) && age().is_some_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(entry.path());
            }
            for key in Hash::from_str_radix(&name, 16).into_iter().flat_map(|parent| self.children(parent)) {
                files.extend(fs::metadata(self.path(key)).map(|it| (it.modified().ok(), it.len(), key)));
            }
        }
        files.sort_unstable();
        let mut kept = 0;
        for (_, bytes, key) in files.into_iter().rev() {
            kept += bytes;
            if kept > limit {
                self.remove(key);
            }
        }
    }

    fn of(&self, parent: Hash) -> PathBuf {
        self.0.join(format!("{parent:032x}"))
    }

    fn path(&self, key: Key) -> PathBuf {
        self.of(key.parent).join(key.file_name())
    }
}

fn list(folder: PathBuf) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn checksum(key: Key, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.file_name().as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}
