//! A skill on disk. Everything here blocks.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use super::catalog::Content;
use super::frontmatter::{self, Manifest};
use crate::beneath;

pub const SKIPPED_FOLDERS: [&str; 3] = [".git", "node_modules", "__pycache__"];
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// Listing a skill's files stops after looking at so many.
const MAX_ENTRIES: usize = 10_000;

pub struct FolderSkill {
    pub name: String,
    pub description: String,
    pub hidden: bool,
    /// Its `SKILL.md`.
    pub file: PathBuf,
    /// A real path.
    pub folder: PathBuf,
}

impl FolderSkill {
    pub fn open(file: &Path, folder_name: &str) -> Result<Self, String> {
        let Manifest { name, description, hidden, .. } = read_manifest(file)?;
        let name = name.unwrap_or_else(|| folder_name.to_owned());
        let folder = file.parent().unwrap_or(file).to_owned();
        Ok(Self { name, description, hidden, file: file.to_owned(), folder })
    }

    pub fn content(&self) -> Result<Content, String> {
        let manifest =
            read_manifest(&self.file).map_err(|error| format!("{}: {error}", self.file.display()))?;
        let scripts = self.folder.join("scripts");
        let resources = list_files(&self.folder, |path| path != scripts && path != self.file);
        Ok(Content { body: manifest.body, directory: Some(self.folder.clone()), resources })
    }

    /// Up to `length` bytes of a resource from `offset` on, and its whole size.
    pub fn read(&self, resource: &str, offset: usize, length: usize) -> Result<(Vec<u8>, usize), String> {
        let (_, mut file) = self.open_inside(&self.folder, "Resource", resource)?;
        let mut read = || {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(offset as u64))?;
            (&file).take(length as u64).read_to_end(&mut bytes)?;
            Ok((bytes, file.metadata()?.len() as usize))
        };
        read().map_err(|error: io::Error| format!("Cannot read '{resource}': {error}"))
    }

    /// The script's real path, and the script.
    pub fn open_script(&self, script: &str) -> Result<(PathBuf, File), String> {
        let scripts = beneath::resolve(&self.folder, Path::new("scripts")).ok().flatten();
        let scripts =
            scripts.ok_or_else(|| format!("Script '{script}' is refused: scripts/ leaves the skill"))?;
        let plain = script.trim_start_matches("./");
        let inner = plain.strip_prefix("scripts/").unwrap_or(plain);
        // `scripts/scripts/` may exist too.
        let nested = |error| self.open_inside(&scripts, "Script", plain).map_err(|_| error);
        self.open_inside(&scripts, "Script", inner).or_else(nested).map_err(|error| {
            let mut known = list_files(&scripts, |_| true);
            known.truncate(20);
            if known.is_empty() { error } else { format!("{error}. Its scripts: {}", known.join(", ")) }
        })
    }

    fn open_inside(&self, root: &Path, kind: &str, relative: &str) -> Result<(PathBuf, File), String> {
        let (name, path) = (&self.name, Path::new(relative));
        let refused = |why: &str| format!("{kind} '{relative}' is refused: {why}");
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(refused("the path must be relative, without `..`"));
        }
        let missing = || format!("{kind} '{relative}' not found in skill '{name}'");
        if !root.is_dir() {
            return Err(missing());
        }
        let boundary = if root == self.folder { "the skill" } else { "scripts/" };
        let real = beneath::resolve(root, path).ok().flatten();
        let real = real.ok_or_else(|| refused(&format!("a symlink leads outside {boundary}")))?;
        match beneath::open_file(&real) {
            Ok(file) => Ok((real, file)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Err(missing())
            }
            Err(error) => Err(format!("{kind} '{relative}' of skill '{name}' cannot be read: {error}")),
        }
    }
}

fn read_manifest(file: &Path) -> Result<Manifest, String> {
    let mut bytes = Vec::new();
    let read = file
        .canonicalize()
        .and_then(|real| beneath::open_file(&real)?.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read it: {error}"))? as u64 {
        ..=MAX_MANIFEST_BYTES => frontmatter::parse(&bytes),
        _ => Err(format!("it is over {} MiB; move the bulk into resource files", MAX_MANIFEST_BYTES >> 20)),
    }
}

/// The sorted relative paths of the files that can be read under `root`.
fn list_files(root: &Path, wanted: impl Fn(&Path) -> bool) -> Vec<String> {
    let stays_inside = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(root));
    let entries = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| {
        wanted(entry.path())
            && !SKIPPED_FOLDERS.iter().chain(&[".DS_Store"]).any(|skipped| entry.file_name() == *skipped)
            && (!entry.path_is_symlink() || stays_inside(entry.path()))
    });
    let files = entries.take(MAX_ENTRIES).flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_str()?.to_owned())).collect()
}
