//! `edit_file`: creates or changes one file in the work folder, all at once or not at all.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::replace::{Edit, MAX_FILE_BYTES};
use crate::arguments::{self, blocking};
use crate::beneath;
use crate::folders::{Paths, Workspace};

/// Two edits of one file at the same time would lose the first.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub fn edit_file(workspace: Arc<Workspace>) -> Arc<dyn Tool> {
    let description = "Edit a file in the work folder by replacing exact text that occurs once in it. \
                       To create a file, leave old_string empty.";
    let parameters = json!({
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "Relative to the work folder."},
            "old_string": {"type": "string", "description": "The text to replace, with its whitespace."},
            "new_string": {"type": "string", "description": "What takes its place."},
            "replace_all": {"type": "boolean", "description": "Replace every occurrence."},
        },
        "required": ["path", "new_string"],
    });
    Arc::new(EditFile { spec: ToolSpec::new("edit_file", description, parameters), workspace })
}

struct EditFile {
    spec: ToolSpec,
    workspace: Arc<Workspace>,
}

#[async_trait]
impl Tool for EditFile {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: Arguments, _: LiveOutput) -> ToolResult {
        let outcome = async {
            let Paths { work, quota, .. } = self.workspace.paths().await?;
            if work.starts_with(&quota.folder) && quota.used().await > quota.limit {
                return Err(format!("Cannot edit, because {}", quota.problem()));
            }
            blocking(move || {
                let path = arguments::text(&arguments, "path")?;
                let edit = Edit {
                    old: arguments::optional_text(&arguments, "old_string")?.unwrap_or_default(),
                    new: arguments::text(&arguments, "new_string")?,
                    all: arguments.get("replace_all") == Some(&Value::Bool(true)),
                };
                if path.len() > 4096 {
                    return Err("`path` is longer than 4096 bytes".into());
                }
                apply(&work, path, &edit).map_err(|error| format!("Cannot edit {path}: {error}"))
            })
            .await
        };
        arguments::result(outcome.await)
    }
}

fn apply(work: &Path, path: &str, edit: &Edit) -> io::Result<String> {
    let outside = || io::Error::other("it is outside the work folder; give a path relative to that folder");
    let real = beneath::resolve(work, Path::new(path))?.ok_or_else(outside)?;
    let Some((parent, name)) =
        real.parent().zip(real.file_name()).filter(|_| real != work && !path.ends_with('/'))
    else {
        return Err(io::Error::other("it is a folder"));
    };
    let name = Path::new(name);
    let missing = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other("it does not exist; to create it, leave old_string empty")
        }
        _ => error,
    };

    let _turn = ONE_AT_A_TIME.lock();
    let creating = edit.old.is_empty();
    let folder = beneath::open_folder(parent, creating.then_some(work)).map_err(missing)?;
    let file = match beneath::open_in(&folder, name) {
        Err(error) if creating && error.kind() == io::ErrorKind::NotFound => {
            write(&folder, name, edit.new.as_bytes(), None)?;
            return Ok(format!("Created {path}."));
        }
        opened => opened.map_err(missing)?,
    };
    let before = file.metadata()?;
    if !may_write(&before) {
        return Err(io::Error::other("it is read-only"));
    }
    let mut content = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
    let (content, count) = edit.apply(&content).map_err(io::Error::other)?;
    write(&folder, name, &content, Some(&before))?;
    Ok(if count == 1 { format!("Edited {path}.") } else { format!("Edited {path} in {count} places.") })
}

/// By the mode alone, because code has none of root's powers either.
fn may_write(file: &Metadata) -> bool {
    let in_group = || nix::unistd::getegid().as_raw() == file.gid() || supplementary_group(file.gid());
    let bit = match () {
        () if nix::unistd::geteuid().as_raw() == file.uid() => 0o200,
        () if in_group() => 0o020,
        () => 0o002,
    };
    file.mode() & bit != 0
}

#[cfg(target_os = "linux")]
fn supplementary_group(group: u32) -> bool {
    nix::unistd::getgroups().is_ok_and(|groups| groups.contains(&group.into()))
}

#[cfg(not(target_os = "linux"))]
fn supplementary_group(_: u32) -> bool {
    false
}

/// Writes beside the file and renames, so a crash or a full disk leaves the old content whole.
fn write(folder: &OwnedFd, name: &Path, content: &[u8], before: Option<&Metadata>) -> io::Result<()> {
    let draft = format!(".drover-{}", uuid::Uuid::new_v4().simple());
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | beneath::NO_LINKS;
    let mode = Mode::from_bits_truncate(if before.is_some() { 0o600 } else { 0o666 });
    let mut file = File::from(openat(folder, draft.as_str(), flags, mode)?);
    let mut finish = || {
        file.write_all(content)?;
        if let Some(before) = before {
            // Only root can keep another's ownership.
            let _ = fchown(&file, Some(before.uid()), Some(before.gid()))
                .or_else(|_| fchown(&file, None, Some(before.gid())));
            file.set_permissions(Permissions::from_mode(before.mode() & 0o777))?;
        }
        file.sync_all()?;
        let version = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let now = beneath::open_in(folder, name).and_then(|file| file.metadata()).ok();
        if now.as_ref().map(version) != before.map(version) {
            return Err(io::Error::other("something else changed it meanwhile; read it again"));
        }
        Ok(renameat(folder, draft.as_str(), folder, name)?)
    };
    finish().inspect_err(|_| {
        let _ = unlinkat(folder, draft.as_str(), UnlinkatFlags::NoRemoveDir);
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use super::*;

    fn project() -> (tempfile::TempDir, PathBuf) {
        let top = tempfile::tempdir().unwrap();
        let work = top.path().canonicalize().unwrap().join("work");
        fs::create_dir(&work).unwrap();
        fs::write(top.path().join("secret"), "old").unwrap();
        fs::write(work.join("file"), "old").unwrap();
        (top, work)
    }

    fn edit(work: &Path, path: &str, old: &str, new: &str) -> Result<String, String> {
        apply(work, path, &Edit { old, new, all: false }).map_err(|error| error.to_string())
    }

    #[test]
    fn it_creates_files_and_keeps_modes_and_links() {
        let (_top, work) = project();
        assert_eq!(edit(&work, "a/b/new é.txt", "", "hi").unwrap(), "Created a/b/new é.txt.");
        assert_eq!(fs::read(work.join("a/b/new é.txt")).unwrap(), b"hi");

        fs::set_permissions(work.join("file"), Permissions::from_mode(0o751)).unwrap();
        symlink("../file", work.join("a/link")).unwrap();
        edit(&work, work.join("a/link").to_str().unwrap(), "old", "new").unwrap();
        assert_eq!(fs::read(work.join("file")).unwrap(), b"new");
        assert_eq!(fs::metadata(work.join("file")).unwrap().mode() & 0o777, 0o751);
        assert!(work.join("a/link").is_symlink());
        assert_eq!(fs::read_dir(&work).unwrap().count(), 2);
    }

    #[test]
    fn a_refused_edit_changes_nothing() {
        let (top, work) = project();
        symlink("../secret", work.join("out")).unwrap();
        symlink("..", work.join("up")).unwrap();
        symlink("../absent", work.join("dangling")).unwrap();
        nix::unistd::mkfifo(&work.join("pipe"), Mode::S_IRWXU).unwrap();
        fs::write(work.join("locked"), "old").unwrap();
        fs::set_permissions(work.join("locked"), Permissions::from_mode(0o444)).unwrap();
        let secret = top.path().join("secret");
        for (path, old, reason) in [
            ("../secret", "old", "outside"),
            (secret.to_str().unwrap(), "old", "outside"),
            ("out", "old", "outside"),
            ("up/new", "", "outside"),
            ("nowhere/../../new", "", "outside"),
            ("dangling", "", "broken symlink"),
            ("pipe", "old", "not a regular file"),
            ("", "", "a folder"),
            ("folder/", "", "a folder"),
            ("locked", "old", "read-only"),
            ("file", "", "already exists"),
            ("no/such", "old", "does not exist"),
        ] {
            let error = edit(&work, path, old, "new").unwrap_err();
            assert!(error.contains(reason), "{path}: {error}");
        }
        assert_eq!([secret, work.join("file")].map(|path| fs::read(path).unwrap()), [b"old"; 2]);
        assert_eq!([top.path(), &work].map(|folder| fs::read_dir(folder).unwrap().count()), [2, 6]);
    }

    #[test]
    fn edits_at_the_same_time_all_land() {
        let (_top, work) = project();
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| edit(&work, "file", "old", "old+").unwrap());
            }
        });
        assert_eq!(fs::read(work.join("file")).unwrap(), b"old++++++++");
    }
}
