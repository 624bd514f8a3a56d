//! Finds interpreters, and the folders that they need in order to start.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::{Error, os};

const PROBE: &str = "import os, sys
os.write(1, b'\\0'.join(map(os.fsencode, ['', sys.executable, sys.base_prefix, sys.base_exec_prefix])))";
const PROBE_TIME: Duration = Duration::from_secs(30);

/// A Python installation, seen through any version manager's shim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Python {
    pub executable: PathBuf,
    pub(crate) folders: Vec<PathBuf>,
}

impl Python {
    /// Asks `program` where it lives. A virtual environment's folder stands for its interpreter.
    pub async fn locate(program: &Path) -> Result<Self, Error> {
        let inside = program.join("bin/python3");
        let program = if program.is_absolute() && inside.exists() { &inside } else { program };
        let search = std::env::var("PATH").unwrap_or_else(|_| os::PATH.join(":"));
        let path = find_program(program, &search)?;

        // `-I -S`: this runs unconfined, so no installed package may run with it.
        let mut probe = tokio::process::Command::new(&path);
        probe.args(["-I", "-S", "-c", PROBE]).stdin(Stdio::null()).kill_on_drop(true);
        let failed = |why: &str| Error::Start(format!("{} does not run as Python 3: {why}", path.display()));
        let output = tokio::time::timeout(PROBE_TIME, probe.output())
            .await
            .map_err(|_| failed("it did not answer"))?
            .map_err(|error| failed(&error.to_string()))?;
        let mut paths = output.stdout.split(|&byte| byte == 0).skip(1).map(OsStr::from_bytes).map(Path::new);
        let Some(executable) = paths.next().filter(|path| path.is_absolute()) else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(failed(stderr.lines().next().unwrap_or("it gave no answer")));
        };

        let mut folders = installation(executable);
        let environment = prefix_of(executable).filter(|prefix| prefix.join("pyvenv.cfg").exists());
        for prefix in paths.chain(environment) {
            if holds_only_python(prefix) {
                folders.push(prefix.to_owned());
            } else {
                folders.extend(program_folders(prefix));
            }
        }
        Ok(Self { executable: executable.to_owned(), folders })
    }
}

/// Looks for an executable file as a shell would. `path` is a list such as the value of `PATH`.
pub fn find_program(program: &Path, path: &str) -> Result<PathBuf, Error> {
    let runs =
        |file: &Path| file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    if program.as_os_str().as_bytes().contains(&b'/') {
        let problem = match program.metadata() {
            Ok(_) if runs(program) => return Ok(std::path::absolute(program)?),
            Ok(_) => "it is not an executable file".to_owned(),
            Err(error) => error.to_string(),
        };
        return Err(Error::Start(format!("cannot run {}: {problem}", program.display())));
    }
    std::env::split_paths(path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_absolute() && runs(file))
        .ok_or_else(|| Error::NotFound { program: program.display().to_string(), path: path.to_owned() })
}

pub(crate) fn host_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

/// What a program needs to read, wherever a version manager has put it.
pub(crate) fn installation(program: &Path) -> Vec<PathBuf> {
    let real = program.canonicalize().unwrap_or_else(|_| program.to_owned());
    let prefixes = [prefix_of(program), prefix_of(&real)].into_iter().flatten();
    prefixes.flat_map(program_folders).chain([real.clone()]).collect()
}

fn prefix_of(program: &Path) -> Option<&Path> {
    program.parent().filter(|folder| folder.ends_with("bin"))?.parent()
}

/// Never the whole prefix: `~/.cargo` and `~/.local` keep credentials beside `bin`.
fn program_folders(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    ["bin", "lib", "lib64", "libexec", "pyvenv.cfg"].into_iter().map(|name| prefix.join(name))
}

/// False for a prefix that has other uses: a home, `~/.local`, or a project that is its own environment.
fn holds_only_python(prefix: &Path) -> bool {
    let has_home = std::env::home_dir().is_some_and(|home| home.starts_with(prefix));
    !has_home
        && !prefix.ends_with(".local")
        && [".git", ".env"].iter().all(|name| !prefix.join(name).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_shows_the_path_that_was_searched() {
        let error = find_program(Path::new("no-such-program"), "/one:/two").unwrap_err();
        assert_eq!(error.to_string(), "`no-such-program` was not found; the PATH searched was /one:/two");
    }

    #[test]
    fn a_program_brings_its_libraries_but_not_its_neighbours() {
        let folders = installation(Path::new("/home/sam/.cargo/bin/tool"));
        assert!(folders.contains(&"/home/sam/.cargo/lib".into()));
        assert!(!folders.iter().any(|folder| Path::new("/home/sam/.cargo/credentials").starts_with(folder)));
    }
}
