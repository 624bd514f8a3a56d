//! The layout that `huggingface_hub` uses:
//!
//! ```text
//! models--OWNER--REPO/blobs/HASH              a file's contents
//! models--OWNER--REPO/snapshots/COMMIT/PATH   a link to its blob
//! models--OWNER--REPO/refs/main               the latest commit
//! .locks/models--OWNER--REPO/HASH.lock        held while the blob downloads
//! ```

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use drover_shared::{Format, inspect};

use super::listing::RemoteFile;
use super::{Error, HubName, choose};
use crate::memo::Memo;

/// Names in a file's path within its repository.
pub(super) const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Cache {
    pub root: PathBuf,
    /// Appends to a download. Tests put a disk that fills up in its place.
    pub append: fn(&mut File, &[u8]) -> io::Result<()>,
    complete: Complete,
}

/// The format and the path to load, of a model whose files are whole.
type Complete = Memo<Option<(Format, PathBuf)>>;

impl Cache {
    pub fn new(root: &Path) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.to_owned());
        Self { root, append: File::write_all, complete: Memo::default() }
    }

    /// The hub ignores case, so another spelling reaches the folder that is there already.
    pub fn repo(&self, name: &HubName) -> Repo {
        let same = |repo: &Repo| repo.name.repo().eq_ignore_ascii_case(name.repo());
        let mut spellings: Vec<Repo> = self.repos().into_iter().filter(same).collect();
        spellings.sort_by_key(|repo| repo.name.repo() == name.repo());
        spellings.pop().unwrap_or_else(|| self.locate(name.with_quant(None)))
    }

    pub fn repos(&self) -> Vec<Repo> {
        let name = |folder: &str| {
            HubName::parse(&format!("hf:{}", folder.strip_prefix("models--")?.replace("--", "/")))
        };
        names(&self.root).iter().filter_map(|folder| name(folder)).map(|name| self.locate(name)).collect()
    }

    fn locate(&self, name: HubName) -> Repo {
        let folder = format!("models--{}", name.repo().replace('/', "--"));
        let locks = self.root.join(".locks").join(&folder);
        Repo { name, locks, folder: self.root.join(folder), complete: self.complete.clone() }
    }

    /// `None` if the file system does not say.
    pub fn free_bytes(&self) -> Option<u64> {
        let disk = self.root.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
        let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        u64::try_from(free).ok().filter(|_| disk.blocks() > 0)
    }
}

/// One repository's place in the cache, which need not exist yet.
#[derive(Clone, Debug)]
pub(super) struct Repo {
    pub name: HubName,
    pub folder: PathBuf,
    pub locks: PathBuf,
    complete: Complete,
}

impl Repo {
    pub fn find(&self, quant: Option<&str>) -> Option<(HubName, PathBuf)> {
        if let Some(folder) = quant.is_none().then(|| self.transformers_folder()).flatten() {
            return Some((self.name.clone(), folder));
        }
        let files = self.files();
        let mut variants = choose::variants(files.keys().map(String::as_str));
        loop {
            let variant = choose::pick(self.name.repo(), &variants, quant).ok()?.clone();
            if let Some(model) = self.complete(&files, &variant) {
                return Some(model);
            }
            variants.retain(|other| *other != variant);
        }
    }

    pub fn models(&self) -> Vec<(HubName, PathBuf)> {
        let files = self.files();
        let variants = choose::variants(files.keys().map(String::as_str));
        let folder = self.transformers_folder().map(|folder| (self.name.clone(), folder));
        folder
            .into_iter()
            .chain(variants.iter().filter_map(|variant| self.complete(&files, variant)))
            .collect()
    }

    fn transformers_folder(&self) -> Option<PathBuf> {
        let mut candidates =
            self.snapshots().into_iter().filter(|folder| folder.join("config.json").exists());
        candidates.find(|folder| self.inspect(folder).is_some_and(|(format, _)| format != Format::Gguf))
    }

    fn inspect(&self, path: &Path) -> Option<(Format, PathBuf)> {
        self.complete.get(path, &[], || inspect(path).ok().map(|model| (model.format, model.path)))
    }

    fn complete(&self, files: &Files, variant: &choose::Variant) -> Option<(HubName, PathBuf)> {
        let (_, path) = files.get(&variant.path)?.iter().find_map(|path| self.inspect(path))?;
        Some((self.name.with_quant(Some(&variant.tag)), path))
    }

    /// A quantization pulled before the repository last changed lies in an older snapshot.
    fn files(&self) -> Files {
        let mut files = Files::new();
        for snapshot in self.snapshots() {
            for path in walk(&snapshot, MAX_DEPTH) {
                let copy = snapshot.join(&path);
                files.entry(path).or_default().push(copy);
            }
        }
        files
    }

    /// The main branch's first, then the newest.
    fn snapshots(&self) -> Vec<PathBuf> {
        let main = fs::read_to_string(self.folder.join("refs/main")).unwrap_or_default();
        let root = self.folder.join("snapshots");
        let mut commits = names(&root);
        commits.sort_by_cached_key(|commit| {
            let modified = fs::metadata(root.join(commit)).and_then(|metadata| metadata.modified());
            Reverse((commit == main.trim(), modified.ok()))
        });
        commits.iter().map(|commit| root.join(commit)).collect()
    }

    pub fn place(&self, commit: &str, file: &RemoteFile) -> Place {
        let blobs = self.folder.join("blobs");
        Place {
            file: file.clone(),
            link: self.folder.join("snapshots").join(commit).join(&file.path),
            blob: blobs.join(&file.hash),
            partial: blobs.join(format!("{}.incomplete", file.hash)),
            lock: self.locks.join(format!("{}.lock", file.hash)),
        }
    }

    /// Links downloaded files into their snapshot, in order, and makes it the current one.
    pub fn publish(&self, commit: &str, places: &[Place]) -> Result<(), Error> {
        for place in places.iter().filter(|place| !place.is_linked() && place.blob.exists()) {
            let up = "../".repeat(place.file.path.split('/').count() + 1);
            let target = format!("{up}blobs/{}", place.file.hash);
            replace(&place.link, |path| std::os::unix::fs::symlink(target, path))?;
        }
        let main = self.folder.join("refs/main");
        // Writing nothing when nothing changed lets a read-only cache be pulled from.
        if fs::read_to_string(&main).is_ok_and(|current| current == commit) {
            return Ok(());
        }
        replace(&main, |path| fs::write(path, commit))
    }
}

/// The copies of each path in a repository, best first.
type Files = BTreeMap<String, Vec<PathBuf>>;

/// Where one file goes.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub file: RemoteFile,
    pub link: PathBuf,
    pub blob: PathBuf,
    pub partial: PathBuf,
    pub lock: PathBuf,
}

impl Place {
    /// Whether the snapshot has the file, untouched since it was checked and linked.
    pub fn is_linked(&self) -> bool {
        let (Ok(link), Ok(contents)) = (fs::symlink_metadata(&self.link), fs::metadata(&self.link)) else {
            return false;
        };
        contents.len() == self.file.size && contents.modified().ok() <= link.modified().ok()
    }

    pub fn present_bytes(&self) -> u64 {
        let length = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
        let whole = [&self.link, &self.blob].iter().any(|path| length(path) == self.file.size);
        if whole { self.file.size } else { length(&self.partial).min(self.file.size) }
    }
}

pub(super) fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent()
        .map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(|error| Error::disk(parent, &error)))
}

/// Creates `path` under a scratch name first, so that readers see the old one or the new.
fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
    create_parent(path)?;
    let scratch = path.with_file_name(format!(".{:016x}.tmp", fastrand::u64(..)));
    create(&scratch).and_then(|()| fs::rename(&scratch, path)).map_err(|error| {
        let _ = fs::remove_file(&scratch);
        Error::disk(path, &error)
    })
}

pub(super) fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

fn walk(folder: &Path, depth: usize) -> Vec<String> {
    let mut paths = Vec::new();
    for name in names(folder) {
        let path = folder.join(&name);
        if !path.is_dir() {
            paths.push(name);
        } else if depth > 1 {
            paths.extend(walk(&path, depth - 1).iter().map(|rest| format!("{name}/{rest}")));
        }
    }
    paths
}
