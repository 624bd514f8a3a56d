//! The copies of files that clients can fetch.
//!
//! A copy lies beside a work folder and not in it. So it stays as it was when its id was given out, and serving it
//! never walks a path that code can change. Its id names its folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use drover_chat::{Caller, FileCard};
use serde::{Deserialize, Serialize};

use super::store::{CHAIN, RUN, SCRATCH, SESSION};

pub const COPIES: &str = "files";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFile {
    pub card: FileCard,
    pub owner: Caller,
    pub created_ms: u64,
    /// What an upload said that it was for. Empty for a tool's file.
    pub purpose: String,
}

impl StoredFile {
    /// A new one for `folder`.
    pub fn new(folder: &Path, name: &str, owner: &Caller) -> Self {
        let place = folder.file_name().unwrap_or_default().to_string_lossy();
        let id = format!("file-{place}-{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        let media_type = mime_guess::from_path(name).first_or_octet_stream().essence_str().into();
        let created_ms =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64);
        let card = FileCard { id, name: name.into(), bytes: 0, media_type };
        Self { card, owner: owner.clone(), created_ms, purpose: String::new() }
    }

    /// Its description is written last, so a copy that was cut off is never listed.
    pub fn write(mut self, folder: &Path, mut content: impl Read) -> io::Result<Self> {
        let path = content_path(folder, &self.card.id);
        fs::create_dir_all(folder.join(COPIES))?;
        let written = File::create_new(&path).and_then(|mut copy| {
            self.card.bytes = io::copy(&mut content, &mut copy)?;
            copy.sync_data()?;
            fs::write(path.with_extension("json"), serde_json::to_vec(&self)?)
        });
        written.inspect_err(|_| remove(folder, &self.card.id)).map(|()| self)
    }
}

/// The name of the folder that an id belongs to. `None` for anything that is not an id, so none can be a path.
pub fn folder_of(id: &str) -> Option<&str> {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (folder, own) = id.strip_prefix("file-")?.rsplit_once('-')?;
    let digits = [SCRATCH, SESSION, RUN, CHAIN].into_iter().find_map(|kind| folder.strip_prefix(kind))?;
    (digits.len() == 32 && is_hex(digits) && own.len() == 16 && is_hex(own)).then_some(folder)
}

pub fn content_path(folder: &Path, id: &str) -> PathBuf {
    folder.join(COPIES).join(id)
}

pub fn read(folder: &Path, id: &str) -> Option<StoredFile> {
    serde_json::from_slice(&fs::read(content_path(folder, id).with_extension("json")).ok()?).ok()
}

/// The oldest first.
pub fn list(folder: &Path) -> Vec<StoredFile> {
    let names =
        fs::read_dir(folder.join(COPIES)).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut files: Vec<_> =
        names.filter_map(|name| read(folder, name.to_str()?.strip_suffix(".json")?)).collect();
    files.sort_by_key(|file| file.created_ms);
    files
}

pub fn remove(folder: &Path, id: &str) {
    let path = content_path(folder, id);
    let _ = (fs::remove_file(path.with_extension("json")), fs::remove_file(path));
}

/// Removes the oldest copies until the rest take at most `limit`.
pub fn trim(folder: &Path, limit: u64) {
    let mut total = 0;
    for file in list(folder).iter().rev() {
        total += file.card.bytes;
        if total > limit {
            remove(folder, &file.card.id);
        }
    }
}
