//! Deleting a model from the cache. No link is followed, so nothing outside its repository's folder can go.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use drover_shared::{gguf, sum};
use walkdir::WalkDir;

use super::blob::Lock;
use super::cache::{Repo, names};
use super::{Error, Hub, HubName, choose};

/// What would be deleted.
#[derive(Debug)]
pub struct Removal {
    /// The links come before their blobs, so a removal that is cut short leaves no broken model.
    files: Vec<PathBuf>,
    folder: PathBuf,
    pub bytes: u64,
}

impl Hub {
    /// `name` is a full name. The files in `used`, by their real paths, stay, as do those of the repository's other
    /// models. With its last file go its unfinished downloads, unless one is running.
    pub fn removal(&self, name: &HubName, used: &HashSet<PathBuf>) -> Removal {
        let repo = self.cache.repo(name);
        let snapshots = repo.folder.join("snapshots");
        let links = files_in(&snapshots);
        let in_repo = |link: &PathBuf| {
            let parts = link.strip_prefix(&snapshots).unwrap_or(link).components().skip(1);
            parts.collect::<PathBuf>().to_string_lossy().into_owned()
        };
        let paths: Vec<String> = links.iter().map(in_repo).collect();
        // A repository without a model of ours holds another program's files.
        let (is_ours, owns) = (name.quant().is_some() || repo.find(None).is_some(), owner_of(name, &paths));
        let is_its_own = |path: &str| is_ours && owns(path);
        let is_free = |file: &Path| !file.canonicalize().is_ok_and(|real| used.contains(&real));
        let (mut files, kept): (Vec<_>, Vec<_>) =
            links.into_iter().partition(|link| is_its_own(&in_repo(link)) && is_free(link));

        let blobs = repo.folder.join("blobs");
        let kept_blobs: HashSet<_> = kept.iter().filter_map(|link| blob_name(link)).collect();
        let own_blobs: HashSet<_> = files.iter().filter_map(|link| blob_name(link)).collect();
        let is_last = kept.is_empty() && !is_downloading(&repo);
        let goes = |blob: &String| (is_last || own_blobs.contains(blob)) && !kept_blobs.contains(blob);
        files.extend(
            names(&blobs).into_iter().filter(goes).map(|blob| blobs.join(blob)).filter(|it| is_free(it)),
        );
        if is_last {
            files.extend(["refs", ".no_exist"].iter().flat_map(|it| files_in(&repo.folder.join(it))));
        }
        let size =
            |file: &PathBuf| file.symlink_metadata().ok().filter(fs::Metadata::is_file).map(|it| it.len());
        Removal { bytes: sum(files.iter().filter_map(size)), files, folder: repo.folder }
    }
}

impl Removal {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn carry_out(&self) -> Result<(), Error> {
        for file in &self.files {
            match fs::remove_file(file) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(Error::disk(file, &error));
                }
                _ => {}
            }
        }
        for entry in WalkDir::new(&self.folder).contents_first(true).into_iter().flatten() {
            // Only an empty folder goes.
            let _ = fs::remove_dir(entry.path());
        }
        Ok(())
    }
}

/// Tells whether a path, among those of a repository, belongs to that model and no other.
fn owner_of(name: &HubName, paths: &[String]) -> impl Fn(&str) -> bool + use<> {
    let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
    let (own, others): (Vec<_>, Vec<_>) = choose::variants(paths.iter().copied())
        .into_iter()
        .partition(|it| Some(it.tag.as_str()) == name.quant());
    let files = |variants: &[choose::Variant]| -> HashSet<String> {
        let projectors = variants.iter().filter_map(|it| gguf::choose_projector(&it.path, &paths));
        variants.iter().flat_map(choose::Variant::paths).chain(projectors.map(Into::into)).collect()
    };
    let (own, others, is_gguf) = (files(&own), files(&others), name.quant().is_some());
    move |path| {
        if is_gguf {
            own.contains(path) && !others.contains(path)
        } else {
            !path.ends_with(".gguf") && !others.contains(path)
        }
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).follow_root_links(false).min_depth(1).into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path).collect()
}

fn blob_name(link: &Path) -> Option<String> {
    Some(link.read_link().ok()?.file_name()?.to_str()?.to_owned())
}

fn is_downloading(repo: &Repo) -> bool {
    names(&repo.locks).iter().any(|lock| matches!(Lock::try_take(&repo.locks.join(lock)), Ok(None)))
}
