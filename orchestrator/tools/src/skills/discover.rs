//! Finds the skills under one folder.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;

use super::folder::{FolderSkill, SKIPPED_FOLDERS};
use crate::config::USUAL_SKILLS;

const MAX_DEPTH: usize = 10;
const MAX_FOLDERS: usize = 50_000;
/// File times are coarse, so a file this fresh could change again and keep its stamp.
const SETTLED: Duration = Duration::from_secs(2);

/// Changes whenever a file does.
type Stamp = (u64, u64, i64, i64);
type Loaded = Result<Arc<FolderSkill>, String>;

pub struct Finder {
    root: PathBuf,
    /// Every search walks the folders, but parses only the files that have changed.
    parsed: Mutex<HashMap<Place, (Stamp, Loaded)>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Place {
    /// In a folder with a real path. The file itself may be a symlink.
    file: PathBuf,
    /// The folder's name as the user sees it, which may be a symlink's.
    folder_name: String,
}

impl Finder {
    pub fn new(root: PathBuf) -> Self {
        Self { root, parsed: Mutex::default() }
    }

    pub fn find(&self, warnings: &mut Vec<String>) -> Vec<Arc<FolderSkill>> {
        let places = self.walk(warnings);
        let mut parsed = self.parsed.lock();
        let mut previous = std::mem::take(&mut *parsed);
        let mut skills = HashMap::<String, Arc<FolderSkill>>::new();
        for place in places {
            let stamp = stamp(&place.file);
            let loaded = match previous.remove(&place) {
                Some((old, loaded)) if Some(old) == stamp => loaded,
                _ => FolderSkill::open(&place.file, &place.folder_name).map(Arc::new),
            };
            match &loaded {
                Ok(skill) => add(&mut skills, skill, warnings),
                Err(problem) => warnings.push(format!("skipped {}: {problem}", place.file.display())),
            }
            parsed.extend(stamp.map(|stamp| (place, (stamp, loaded))));
        }
        skills.into_values().collect()
    }

    /// Breadth first, so that the limits cut off only the deepest folders.
    fn walk(&self, warnings: &mut Vec<String>) -> Vec<Place> {
        let unreadable = |path: &Path, error: io::Error| {
            format!("cannot search {} for skills: {error}; check it and [skills] paths", path.display())
        };
        let root = match self.root.canonicalize() {
            Ok(root) => root,
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.ends_with(USUAL_SKILLS) => {
                return Vec::new();
            }
            Err(error) => {
                warnings.push(unreadable(&self.root, error));
                return Vec::new();
            }
        };
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut seen = HashSet::from([root.clone()]);
        let mut queue = VecDeque::from([(name_of(&self.root), root, 0)]);
        let (mut places, mut cut_short) = (Vec::new(), false);
        while let Some((folder_name, folder, depth)) = queue.pop_front() {
            let mut entries: Vec<_> = match fs::read_dir(&folder) {
                Ok(entries) => {
                    entries.flatten().filter_map(|it| Some((it.file_name(), it.file_type().ok()?))).collect()
                }
                Err(error) => {
                    warnings.push(unreadable(&folder, error));
                    continue;
                }
            };
            // Capitals sort first, so `SKILL.md` beats `skill.md`.
            entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            let manifest =
                entries.iter().find(|(name, kind)| name.eq_ignore_ascii_case("SKILL.md") && !kind.is_dir());
            places.extend(manifest.map(|(name, _)| Place { file: folder.join(name), folder_name }));

            for (name, kind) in entries {
                if kind.is_file() || SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped) {
                    continue;
                }
                let path = folder.join(&name);
                let real = if kind.is_dir() { Ok(path.clone()) } else { path.canonicalize() };
                match real {
                    Ok(real) if !kind.is_dir() && !real.is_dir() || seen.contains(&real) => {}
                    Ok(_) if depth == MAX_DEPTH || seen.len() == MAX_FOLDERS => cut_short = true,
                    Ok(real) => {
                        seen.insert(real.clone());
                        queue.push_back((name_of(&path), real, depth + 1));
                    }
                    Err(_) if depth == 0 => {
                        warnings.push(format!("skipped {}: a broken symlink", path.display()))
                    }
                    Err(_) => {}
                }
            }
        }
        if cut_short {
            warnings.push(format!(
                "the search of {} stopped at {MAX_DEPTH} levels or {MAX_FOLDERS} folders; \
                 list folders that are nearer to the skills in [skills] paths",
                self.root.display()
            ));
        }
        places
    }
}

/// Within one source the shallowest skill keeps its name.
fn add(skills: &mut HashMap<String, Arc<FolderSkill>>, skill: &Arc<FolderSkill>, warnings: &mut Vec<String>) {
    match skills.entry(skill.name.clone()) {
        Entry::Vacant(free) => drop(free.insert(skill.clone())),
        Entry::Occupied(mut taken) => {
            let (kept, other) = (&taken.get().file, &skill.file);
            if kept.canonicalize().ok() != other.canonicalize().ok() {
                let (name, kept, other) = (&skill.name, kept.display(), other.display());
                warnings.push(format!("skipped {other}: {kept} is also named `{name}`; rename one of them"));
            } else if kept.is_symlink() {
                // One file under two paths. Its resources are beside the original.
                taken.insert(skill.clone());
            }
        }
    }
}

fn stamp(file: &Path) -> Option<Stamp> {
    let file = fs::metadata(file).ok()?;
    let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(file.ctime().try_into().ok()?))?;
    (changed.elapsed().ok()? > SETTLED).then(|| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
