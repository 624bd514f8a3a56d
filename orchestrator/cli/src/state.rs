//! The state folder: private to its account, marked with its format, and held by one service at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

/// Raise it, and migrate in [`claim`], whenever an older Drover would misread the folder.
///
/// 2 added the journal of runs, and work folders that last as long as a run. Format 1 has neither, and all else is alike.
const FORMAT: u32 = 2;
const VERSION_FILE: &str = "version";
const NEW_VERSION_FILE: &str = "version.new";
const JOURNAL: &str = "runs";
const LOCK_FILE: &str = "service.lock";
pub const PROMPT_CACHE: &str = "prompt-cache";
/// What a folder can hold before any service has marked it.
const UNMARKED: [&str; 7] =
    ["tools", PROMPT_CACHE, LOCK_FILE, VERSION_FILE, NEW_VERSION_FILE, "lost+found", ".DS_Store"];
const CHOOSE: &str = "set `state_dir` under [server] to another folder";

/// The kernel releases the folder when this is dropped, or the process dies.
pub struct Claim {
    pub journal: PathBuf,
    _lock: File,
}

/// The format that the folder is marked with, if any. It is an error if this Drover cannot use it.
pub fn check(folder: &Path) -> Result<Option<u32>> {
    let text = read_short(&folder.join(VERSION_FILE)).unwrap_or_default();
    match text.trim().parse::<u32>() {
        _ if text.is_empty() => Ok(None),
        Ok(format @ 1..=FORMAT) => Ok(Some(format)),
        Ok(newer) if newer > FORMAT => bail!(
            "the state folder {} has format {newer}, and this Drover knows only up to {FORMAT}\n\
             hint: upgrade Drover, or {CHOOSE}",
            folder.display()
        ),
        _ => bail!(
            "the state folder {} has a `version` that is not Drover's\nhint: {CHOOSE}",
            folder.display()
        ),
    }
}

/// Like [`check`], and also an error if a service could not make the folder its own. It changes nothing.
pub fn inspect(folder: &Path) -> Result<Option<u32>> {
    let (name, failed) = (folder.display(), |error| unusable(folder, error));
    if !folder.try_exists().map_err(failed)? {
        return Ok(None);
    }
    ensure!(
        fs::metadata(folder).map_err(failed)?.uid() == nix::unistd::geteuid().as_raw(),
        "the state folder {name} belongs to another account\nhint: {CHOOSE}, such as a new one inside it"
    );
    let format = check(folder)?;
    // Making somebody's home or a shared folder private would do harm.
    let mut entries = fs::read_dir(folder).map_err(failed)?.flatten();
    ensure!(
        format.is_some() || entries.all(|entry| UNMARKED.iter().any(|known| entry.file_name() == *known)),
        "the state folder {name} holds files that are not Drover's\nhint: {CHOOSE}, such as a new one inside it"
    );
    Ok(format)
}

pub fn claim(folder: &Path) -> Result<Claim> {
    let (name, failed) = (folder.display(), |error| unusable(folder, error));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
    let format = inspect(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(failed)?;

    let path = folder.join(LOCK_FILE);
    let mut lock = File::options().create(true).append(true).open(&path).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(failed(error)),
        Err(TryLockError::WouldBlock) => bail!(
            "another service, process {}, is using the state folder {name}\nhint: stop it, or {CHOOSE}",
            read_short(&path).unwrap_or_default().trim()
        ),
    }
    // On a full disk, the service matters more than naming it.
    let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
    if format != Some(FORMAT) {
        mark(folder).map_err(failed)?;
        format.inspect(|old| tracing::info!("the state folder went from format {old} to {FORMAT}"));
    }
    Ok(Claim { journal: folder.join(JOURNAL), _lock: lock })
}

/// A power cut leaves the old mark or the new one.
fn mark(folder: &Path) -> io::Result<()> {
    let mut file = File::create(folder.join(NEW_VERSION_FILE))?;
    writeln!(file, "{FORMAT}")?;
    file.sync_all()?;
    fs::rename(folder.join(NEW_VERSION_FILE), folder.join(VERSION_FILE))
}

fn unusable(folder: &Path, error: io::Error) -> anyhow::Error {
    anyhow!("cannot use the state folder {}: {error}\nhint: {CHOOSE}", folder.display())
}

fn read_short(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(64))
}
