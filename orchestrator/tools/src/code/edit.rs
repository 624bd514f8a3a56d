//! `edit_file`: creates or changes one file in the work folder, all at once or not at all.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use drover_agent::{LiveOutput, Tool, ToolResult};
use drover_chat::{Arguments, ToolSpec};
use parking_lot::Mutex;
use serde_json::{Value, json};
use similar::TextDiff;

use super::replace::{Edit, MAX_FILE_BYTES};
use crate::arguments::{self, blocking};
use crate::folders::{Paths, Workspace};
use crate::write::{may_write, write};
use crate::{beneath, output};

/// Of the diff that the model reads, and of the one that a person approves.
const RESULT_DIFF_BYTES: usize = 2 << 10;
const PREVIEW_DIFF_BYTES: usize = 256 << 10;
/// After this the diff is still right, but may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(1);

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
            "append": {"type": "boolean", "description": "Add new_string as the file's last lines."},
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

    fn is_idle(&self) -> bool {
        self.workspace.is_read_only()
    }

    fn only_reads(&self) -> bool {
        self.workspace.is_read_only()
    }

    async fn preview(&self, arguments: Arguments) -> Option<String> {
        self.run(arguments, Purpose::Preview).await.ok()
    }

    async fn call(&self, arguments: Arguments, _: LiveOutput) -> ToolResult {
        arguments::result(self.run(arguments, Purpose::Change).await)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Change,
    Preview,
}

impl EditFile {
    async fn run(&self, arguments: Arguments, purpose: Purpose) -> Result<String, String> {
        if self.workspace.is_read_only() {
            return Err(
                "Cannot edit, because the work folder is read-only. Describe the change instead.".into()
            );
        }
        let Paths { work, quota, .. } = self.workspace.paths().await?;
        if work.starts_with(&quota.folder) && quota.used().await > quota.limit {
            return Err(format!("Cannot edit, because {}", quota.problem()));
        }
        blocking(move || {
            let path = arguments::path(&arguments)?;
            let edit = Edit {
                old: arguments::optional_text(&arguments, "old_string")?.unwrap_or_default(),
                new: arguments::text(&arguments, "new_string")?,
                all: arguments.get("replace_all") == Some(&Value::Bool(true)),
                append: arguments.get("append") == Some(&Value::Bool(true)),
            };
            apply(&work, path, &edit, purpose).map_err(|error| format!("Cannot edit {path}: {error}"))
        })
        .await
    }
}

fn apply(work: &Path, path: &str, edit: &Edit, purpose: Purpose) -> io::Result<String> {
    let real = super::in_work_folder(work, path)?;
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

    let creating = edit.old.is_empty() || edit.append;
    if purpose == Purpose::Preview && creating && !real.exists() {
        return Ok(diff(path, b"", edit.new.as_bytes(), PREVIEW_DIFF_BYTES));
    }
    let turn = ONE_AT_A_TIME.lock();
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
    let (changed, count) = edit.apply(&content).map_err(io::Error::other)?;
    if purpose == Purpose::Change {
        write(&folder, name, &changed, Some(&before))?;
    }
    drop(turn);
    let places = if count == 1 { String::new() } else { format!(" in {count} places") };
    Ok(match purpose {
        Purpose::Change => {
            format!("Edited {path}{places}.\n{}", diff(path, &content, &changed, RESULT_DIFF_BYTES))
        }
        Purpose::Preview => diff(path, &content, &changed, PREVIEW_DIFF_BYTES),
    })
}

fn diff(path: &str, old: &[u8], new: &[u8], limit: usize) -> String {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
    output::cut(&lines.unified_diff().context_radius(2).header(path, path).to_string(), limit)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    use std::path::PathBuf;

    use nix::sys::stat::Mode;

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
        apply(work, path, &Edit { old, new, all: false, append: false }, Purpose::Change)
            .map_err(|error| error.to_string())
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
