//! Opens files that must lie inside a folder, while untrusted code may be changing that folder.
//!
//! A path is first resolved and checked, then opened one name at a time with symlinks refused. One that is
//! swapped in between the two steps makes the second fail.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};

/// Enough to pass through a folder that cannot be listed.
#[cfg(target_os = "linux")]
const SEARCH: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlag = OFlag::O_SEARCH;
pub const NO_LINKS: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC);

/// Where `path` really leads, or `None` if that is outside `root`. Its last names need not exist yet.
pub fn resolve(root: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let whole = root.join(path);
    for existing in whole.ancestors() {
        let Ok(real) = existing.canonicalize() else { continue };
        let rest = whole.strip_prefix(existing).map_err(io::Error::other)?;
        if !real.starts_with(root) || rest.components().any(|part| part == Component::ParentDir) {
            break;
        }
        return Ok(Some(real.components().chain(rest.components()).collect()));
    }
    Ok(None)
}

/// Opens a folder by its real path. Missing folders below `create_under` are made.
pub fn open_folder(real: &Path, create_under: Option<&Path>) -> io::Result<OwnedFd> {
    let flags = SEARCH | OFlag::O_DIRECTORY | NO_LINKS;
    let mut folder = open("/", flags, Mode::empty())?;
    let mut reached = PathBuf::from("/");
    for name in real.iter().skip(1) {
        if create_under.is_some_and(|root| reached.starts_with(root)) {
            // If this fails for a reason that matters, so does the next step.
            let _ = mkdirat(&folder, name, Mode::from_bits_truncate(0o777));
        }
        folder = openat(&folder, name, flags, Mode::empty())?;
        reached.push(name);
    }
    Ok(folder)
}

/// Opens a regular file by its real path, for reading.
pub fn open_file(real: &Path) -> io::Result<File> {
    let (parent, name) = real.parent().zip(real.file_name()).ok_or(Errno::EISDIR)?;
    open_in(&open_folder(parent, None)?, Path::new(name))
}

pub fn open_in(folder: &OwnedFd, name: &Path) -> io::Result<File> {
    // Without O_NONBLOCK, a named pipe would hold this thread for ever.
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | NO_LINKS;
    let file = File::from(openat(folder, name, flags, Mode::empty()).map_err(|errno| match errno {
        Errno::ELOOP => io::Error::other("it is a broken symlink"),
        errno => errno.into(),
    })?);
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_symlink_swapped_in_after_the_check_is_refused() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["root/sub", "outside"] {
            fs::create_dir_all(top.join(folder)).unwrap();
            fs::write(top.join(folder).join("file"), folder).unwrap();
        }
        let real = resolve(&top.join("root"), Path::new("sub/file")).unwrap().unwrap();
        assert!(open_file(&real).is_ok());

        fs::remove_dir_all(top.join("root/sub")).unwrap();
        symlink(top.join("outside"), top.join("root/sub")).unwrap();
        assert!(open_file(&real).is_err());
    }
}
