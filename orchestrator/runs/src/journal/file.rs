//! Opens the journal's file, and deals with one that is damaged.

use std::fs;
use std::path::{Path, PathBuf};

use drover_chat::{Error, ErrorKind};
use rusqlite::{Connection, ErrorCode, ffi};

use super::tables::SCHEMA;
use crate::run::now_ms;

const NAME: &str = "journal.db";
/// Left when damage shows while the service runs.
const DAMAGED: &str = "damaged";
/// Checking reads the whole file, so a larger one is checked only after damage has shown.
const ALWAYS_CHECKED_BYTES: u64 = 32 << 20;

pub(super) struct Database {
    folder: Option<PathBuf>,
    connection: Option<Connection>,
}

impl Database {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, connection: None }
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let Some(folder) = &self.folder else {
            return Err(Error::new(ErrorKind::InvalidRequest, "only a service stores runs")
                .hint("start one with `drover serve`"));
        };
        let connection = match &mut self.connection {
            Some(connection) => connection,
            closed => closed.insert(open_or_replace(folder).map_err(|error| failure(folder, &error))?),
        };
        work(connection).map_err(|error| failure(folder, &error))
    }
}

fn open_or_replace(folder: &Path) -> rusqlite::Result<Connection> {
    // If this fails, so does the open, with a reason.
    let _ = fs::create_dir_all(folder);
    let opened = match open(folder) {
        Err(error) if is_damage(&error) => {
            let kept = format!("journal-damaged-{}.db", now_ms());
            for ending in ["-wal", "-shm", ""] {
                let _ = fs::rename(
                    folder.join(format!("{NAME}{ending}")),
                    folder.join(format!("{kept}{ending}")),
                );
            }
            let path = folder.join(kept);
            tracing::warn!(%error, "the journal of runs is damaged; it is kept as {}, and a new one begins", path.display());
            open(folder)
        }
        opened => opened,
    };
    opened.inspect(|_| drop(fs::remove_file(folder.join(DAMAGED))))
}

fn open(folder: &Path) -> rusqlite::Result<Connection> {
    let path = folder.join(NAME);
    let db = Connection::open(&path)?;
    // Or closing a damaged file would fold its log into it, and delete that.
    db.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let is_small = fs::metadata(&path).is_ok_and(|file| file.len() <= ALWAYS_CHECKED_BYTES);
    if is_small || folder.join(DAMAGED).exists() {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(verdict)));
        }
    }
    // With `secure_delete`, what a client deletes is overwritten. `fullfsync` is what makes a Mac's disk sync.
    db.execute_batch(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608;
         PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA fullfsync = ON;",
    )?;
    db.execute_batch(SCHEMA)?;
    Ok(db)
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn failure(folder: &Path, error: &rusqlite::Error) -> Error {
    let failed = |kind| Error::new(kind, format!("the journal of runs failed: {error}"));
    match error.sqlite_error_code() {
        _ if is_damage(error) => {
            let _ = fs::write(folder.join(DAMAGED), "");
            failed(ErrorKind::Internal).hint("restart the service, which keeps the damaged file and begins a new one")
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => failed(ErrorKind::NoRoom)
            .hint("make room on the disk of `[server] state_dir`, or send the request without storing it (`store: false`)"),
        _ => failed(ErrorKind::Internal),
    }
}
