//! Work folders on disk, which several Drover processes may share.
//!
//! A folder in use carries a shared `flock`, which the kernel drops if its holder dies. A sweep takes only
//! folders that it can lock alone. A session's modification time says when it was last used.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::remove::remove_tree;
use super::short_link;

pub const SCRATCH: &str = "scratch-";
pub const SESSION: &str = "session-";
/// A stored run's copies of files, and the work folder of a chain of them. Only their runs' end removes these.
pub const RUN: &str = "run-";
pub const CHAIN: &str = "chain-";
/// In a session's folder, with the name of a background run that may still come back to it.
const PIN: &str = "pin-";

pub struct Store {
    root: PathBuf,
    idle: Duration,
}

/// Keeps a folder from being swept. Dropping it may block.
pub struct HeldFolder {
    path: PathBuf,
    lock: File,
    is_kept: bool,
}

impl Store {
    pub fn new(state_dir: &Path, idle: Duration) -> Self {
        Self { root: state_dir.join("tools"), idle }
    }

    pub fn names(&self) -> Vec<String> {
        fs::read_dir(&self.root)
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|it| it.file_name().into_string())
            .collect()
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of that name, or a new scratch one.
    pub fn hold(&self, kept: Option<&str>) -> io::Result<HeldFolder> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(&self.root)?;
        let name = kept.map_or_else(scratch_name, str::to_owned);
        let path = self.root.canonicalize()?.join(name);
        loop {
            private.create(&path)?;
            // A sweep may take the folder before we hold it.
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            lock.lock_shared()?;
            if is_at(&lock, &path) {
                let folder = HeldFolder { path, lock, is_kept: kept.is_some() };
                private.create(folder.work())?;
                private.create(folder.temp())?;
                return Ok(folder);
            }
        }
    }

    /// The folder of that name, if there is one that has not expired.
    pub fn resume(&self, name: &str) -> Option<HeldFolder> {
        self.find(name).and_then(|_| self.hold(Some(name)).ok())
    }

    /// Its path, without counting that as a use.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let path = self.root.join(name);
        if name.starts_with(SESSION) {
            self.retire(&path, self.idle);
        }
        path.exists().then_some(path)
    }

    /// Keeps a session's folder while a background run is parked, however long that is.
    pub fn pin(&self, session: &HeldFolder, run: &str) -> io::Result<()> {
        fs::create_dir_all(self.root.join(format!("{RUN}{run}")))?;
        File::create(session.path.join(format!("{PIN}{run}"))).map(drop)
    }

    pub fn unpin(&self, session: &str, run: &str) {
        let _ = fs::remove_file(self.root.join(session).join(format!("{PIN}{run}")));
    }

    fn is_pinned(&self, path: &Path) -> bool {
        let names =
            fs::read_dir(path).into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
        let mut runs = names.filter_map(|name| Some(format!("{RUN}{}", name.strip_prefix(PIN)?)));
        runs.any(|run| self.root.join(run).exists())
    }

    /// Removes expired sessions, and the scratch folders of processes that died.
    pub fn sweep(&self) {
        for name in self.names() {
            if name.starts_with(SESSION) || name.starts_with(SCRATCH) {
                let idle = if name.starts_with(SESSION) { self.idle } else { Duration::ZERO };
                self.retire(&self.root.join(name), idle);
            }
        }
    }

    /// Removes a folder that nobody holds, if it has been idle for so long.
    pub fn retire(&self, path: &Path, idle: Duration) {
        let Ok(lock) = File::open(path) else { return };
        let expired = || {
            let used = lock.metadata().and_then(|metadata| metadata.modified());
            used.is_ok_and(|used| used.elapsed().unwrap_or_default() >= idle)
        };
        // Renaming frees the session's name at once, however long the removal takes.
        let doomed = self.root.join(scratch_name());
        if lock.try_lock().is_ok()
            && expired()
            && !self.is_pinned(path)
            && is_at(&lock, path)
            && fs::rename(path, &doomed).is_ok()
        {
            remove(&doomed);
        }
    }
}

impl HeldFolder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    pub fn temp(&self) -> PathBuf {
        self.path.join("home")
    }

    pub fn short_temp(&self) -> PathBuf {
        short_link::make(&self.path, &self.temp()).unwrap_or_else(|| self.temp())
    }
}

impl Drop for HeldFolder {
    fn drop(&mut self) {
        if self.is_kept {
            let _ = self.lock.set_modified(SystemTime::now());
        } else {
            remove(&self.path);
        }
    }
}

fn remove(path: &Path) {
    short_link::remove(path);
    if let Err(error) = remove_tree(path) {
        tracing::warn!(path = %path.display(), %error, "could not remove a work folder");
    }
}

fn scratch_name() -> String {
    format!("{SCRATCH}{}", uuid::Uuid::new_v4().simple())
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::symlink_metadata(path)), (Ok(a), Ok(b)) if a.ino() == b.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn age(folder: &Path) {
        File::open(folder).unwrap().set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    }

    #[test]
    fn a_sweep_spares_what_another_process_holds() {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Store::new(root.path(), HOUR));
        let held = [theirs.hold(None).unwrap(), theirs.hold(Some("session-busy")).unwrap()];
        held.iter().for_each(|folder| age(&folder.path));
        let abandoned = root.path().join("tools/scratch-of-a-crash/work");
        fs::create_dir_all(&abandoned).unwrap();

        ours.sweep();
        assert!(held.iter().all(|folder| folder.work().exists()));
        assert_eq!(ours.names().len(), 2);
    }

    #[test]
    fn a_session_lasts_until_it_has_been_idle() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::new(root.path(), HOUR);
        assert!(store.resume("session-one").is_none());
        let folder = store.hold(Some("session-one")).unwrap().path.clone();
        assert_eq!(fs::metadata(&folder).unwrap().mode() & 0o777, 0o700);

        store.sweep();
        assert!(store.resume("session-one").is_some());
        age(&folder);
        assert!(store.resume("session-one").is_none());
        assert_eq!(store.names().len(), 0);
    }
}
