//! Whether a request may work in the folder that it names.

use std::path::{Path, PathBuf};

use drover_chat::Error;

/// The folder's real path.
pub fn check(text: &str, roots: &[PathBuf], private: &[PathBuf], is_written: bool) -> Result<PathBuf, Error> {
    let invalid = |problem: &str| Error::invalid("workdir", format!("workdir {text:?} {problem}"));
    let path = Path::new(text);
    if text.len() > 4096 {
        return Err(Error::invalid("workdir", "workdir is longer than 4096 bytes"));
    }
    if !path.is_absolute() {
        return Err(invalid("is not an absolute path").hint("give the folder's whole path on the server"));
    }
    // Judge the nearest folder that exists first, so that errors tell nothing about other places.
    let nearest = path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let inside = |root: &Path| root.canonicalize().is_ok_and(|root| nearest.starts_with(root));
    if private.iter().any(|path| inside(path)) || !roots.iter().any(|root| inside(root)) {
        let hint = "add the folder, or one above it, to `write` under [tools] in the service's config";
        return Err(invalid("is not under any folder in [tools] write").hint(hint));
    }
    match path.canonicalize() {
        Ok(real) if real == nearest && real.is_dir() => {}
        Ok(_) => return Err(invalid("is not a folder")),
        Err(error) => {
            return Err(invalid(&format!("cannot be used: {error}")).hint("create the folder first"));
        }
    }
    // The sandbox can hide part of a folder that it only lets code read, but not of one that code writes.
    if is_written && private.iter().any(|path| is_reached_through(path, &nearest)) {
        return Err(invalid("holds Drover's own config, keys or state folder")
            .hint("name a folder below it, move those out of it, or set `read_only`"));
    }
    Ok(nearest)
}

/// Also true of a file that does not exist yet, and of a link in `folder` that code could point elsewhere.
fn is_reached_through(path: &Path, folder: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    path.ancestors().filter_map(|part| part.canonicalize().ok()).any(|real| real.starts_with(folder))
}
