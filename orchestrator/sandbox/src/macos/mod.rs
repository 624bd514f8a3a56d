//! macOS: a deny-by-default Seatbelt profile, applied by the system's `sandbox-exec`.

mod family;
mod profile;

use std::io;
use std::path::{Path, PathBuf};

#[cfg_attr(not(target_os = "macos"), allow(unused_imports))]
pub use family::Family;

use crate::Layer;

pub const DESCRIPTORS: &str = "/dev/fd";
pub const LOCALE: &str = "en_US.UTF-8";
pub const PATH: &[&str] = &["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

/// Never looked up on PATH, where something else could stand in for it.
const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// The path as it was typed, links and all. After an upgrade it leads to the new binary, which serves too.
pub fn own_executable() -> io::Result<PathBuf> {
    std::path::absolute(std::env::current_exe()?)
}

/// `None` without Xcode or its command line tools.
fn developer_folder() -> Option<PathBuf> {
    let output = std::process::Command::new("/usr/bin/xcode-select").arg("-p").env_clear().output().ok()?;
    Path::new(str::from_utf8(&output.stdout).ok()?.trim_end_matches('\n')).canonicalize().ok()
}

pub fn layers() -> Vec<Layer> {
    const REMEDY: &str = "run Drover on a stock macOS, and not from inside another sandbox";
    let mut trial = std::process::Command::new(Path::new(SANDBOX_EXEC));
    trial.args(profile::arguments(&Default::default(), None)).arg("/usr/bin/true").current_dir("/");
    vec![match trial.output() {
        Ok(output) if output.status.success() => Layer::present("Seatbelt", "denies by default"),
        Ok(output) => {
            let why = String::from_utf8_lossy(&output.stderr);
            Layer::missing("Seatbelt", format!("not working ({}: {})", output.status, why.trim()), REMEDY)
        }
        Err(error) => Layer::missing("Seatbelt", format!("not available ({SANDBOX_EXEC}: {error})"), REMEDY),
    }]
}
