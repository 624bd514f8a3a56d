//! The work folders as clients and stored runs see them. Every method waits on the disk.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use drover_chat::limits::MAX_NAME_BYTES;
use drover_chat::units::show_size;
use drover_chat::{Caller, Error, ErrorKind};

use super::copies::{self, StoredFile};
use super::session_name;
use super::size::size_of;
use super::store::{CHAIN, RUN, Store};
use crate::write::write;
use crate::{ToolsConfig, beneath};

/// What file systems allow.
const MAX_FILE_NAME_BYTES: usize = 255;

#[derive(Clone)]
pub struct Files {
    store: Arc<Store>,
    max_size: u64,
}

impl Files {
    pub fn new(state_dir: &Path, config: &ToolsConfig) -> Self {
        Self { store: Arc::new(Store::new(state_dir, config.session_idle)), max_size: config.max_folder_size }
    }

    pub fn open(&self, caller: &Caller, id: &str) -> Result<(StoredFile, File), Error> {
        let (folder, file) = self.find(caller, id)?;
        Ok((file, File::open(copies::content_path(&folder, id)).map_err(|_| unknown())?))
    }

    /// The work folder keeps its own.
    pub fn delete(&self, caller: &Caller, id: &str) -> Result<(), Error> {
        self.find(caller, id).map(|(folder, _)| copies::remove(&folder, id))
    }

    /// The oldest first.
    pub fn list(&self, caller: &Caller, session_id: Option<&str>) -> Vec<StoredFile> {
        let names = session_id.map_or_else(|| self.store.names(), |id| vec![session_name(caller, id)]);
        let folders = names.iter().filter_map(|name| self.store.find(name));
        let mut files: Vec<_> =
            folders.flat_map(|it| copies::list(&it)).filter(|it| it.owner == *caller).collect();
        files.sort_by_key(|file| file.created_ms);
        files
    }

    /// Puts a file into a session's work folder, in place of any of that name.
    pub fn upload(
        &self,
        caller: &Caller,
        session_id: &str,
        name: &str,
        purpose: &str,
        content: &[u8],
    ) -> Result<StoredFile, Error> {
        for (field, text) in [("session_id", session_id), ("purpose", purpose)] {
            if text.is_empty() || text.len() > MAX_NAME_BYTES || text.contains(char::is_control) {
                let message = format!("`{field}` must be plain text of 1 to {MAX_NAME_BYTES} bytes");
                return Err(Error::invalid(field, message)
                    .hint("a file goes into the session that a request then names"));
            }
        }
        let is_name =
            !["", ".", ".."].contains(&name) && !name.contains(|c: char| c == '/' || c.is_control());
        if !is_name || name.len() > MAX_FILE_NAME_BYTES {
            let message = format!(
                "the name of `file` must have 1 to {MAX_FILE_NAME_BYTES} bytes, and no slash or control character"
            );
            return Err(Error::invalid("file", message).hint("send its name without its folder"));
        }
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::IsADirectory => {
                Error::invalid("file", format!("{name:?} is a folder in this session")).hint("rename `file`")
            }
            _ => Error::new(ErrorKind::NoRoom, format!("cannot store the file: {error}"))
                .hint("check the disk of `[server] state_dir`"),
        };
        let session = session_name(caller, session_id);
        let held = self
            .store
            .resume(&session)
            .map_or_else(|| self.store.hold(Some(&session)), Ok)
            .map_err(failed)?;
        if size_of(held.path()) + content.len() as u64 > self.max_size {
            let message =
                format!("with `file`, the session would hold more than {}", show_size(self.max_size));
            return Err(
                Error::invalid("file", message).hint("use a new session, or raise `[tools] max_folder_size`")
            );
        }
        let work = beneath::open_folder(&held.work(), None).map_err(failed)?;
        let before = beneath::open_in(&work, Path::new(name)).and_then(|file| file.metadata()).ok();
        write(&work, Path::new(name), content, before.as_ref()).map_err(failed)?;
        let file = StoredFile { purpose: purpose.into(), ..StoredFile::new(held.path(), name, caller) };
        file.write(held.path(), content).inspect(|_| copies::trim(held.path(), self.max_size)).map_err(failed)
    }

    /// Removes a session's folder now, unless a request is using it.
    pub fn end_session(&self, caller: &Caller, session_id: &str) {
        self.remove(&session_name(caller, session_id));
    }

    /// A background run has ended, so its session may expire again.
    pub fn release_session(&self, caller: &Caller, session_id: &str, run: &str) {
        self.store.unpin(&session_name(caller, session_id), run);
    }

    /// Of a run's copies, and of a chain's work folder.
    pub fn sizes(&self, run: &str, chain: &str) -> (u64, u64) {
        let copies = copies::list(&self.store.root().join(format!("{RUN}{run}")));
        (
            copies.iter().map(|file| file.card.bytes).sum(),
            size_of(&self.store.root().join(format!("{CHAIN}{chain}"))),
        )
    }

    pub fn remove_run(&self, run: &str) {
        self.remove(&format!("{RUN}{run}"));
    }

    pub fn remove_chain(&self, chain: &str) {
        self.remove(&format!("{CHAIN}{chain}"));
    }

    /// Removes the folders that no run or chain `is_known` by, once they have been idle for `age`.
    pub fn remove_orphans(&self, age: Duration, is_known: impl Fn(&str) -> bool) {
        for name in self.store.names() {
            if name.strip_prefix(RUN).or(name.strip_prefix(CHAIN)).is_some_and(|id| !is_known(id)) {
                self.store.retire(&self.store.root().join(name), age);
            }
        }
    }

    fn remove(&self, name: &str) {
        self.store.retire(&self.store.root().join(name), Duration::ZERO);
    }

    fn find(&self, caller: &Caller, id: &str) -> Result<(PathBuf, StoredFile), Error> {
        let folder = copies::folder_of(id).and_then(|name| self.store.find(name)).ok_or_else(unknown)?;
        let file = copies::read(&folder, id).filter(|file| file.owner == *caller).ok_or_else(unknown)?;
        Ok((folder, file))
    }
}

fn unknown() -> Error {
    Error::new(ErrorKind::NotFound, "there is no such file")
        .hint("a file lasts as long as its stored run or its session, and otherwise until its response ends")
}
