//! The Landlock ruleset: which files a command may read and write.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};

use super::ABI_SIGNALS;
use crate::plan::Confinement;

/// Not all of `/proc`, which shows other processes' environments and command lines.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /var/cache/fontconfig
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /proc/filesystems
    /proc/sys/vm/overcommit_memory /sys/devices/system/cpu /sys/devices/system/node /sys/fs/cgroup
    /sys/kernel/mm/transparent_hugepage /dev/random /dev/urandom";
/// Not all of `/etc`, where services keep their keys, Drover included. A final `*` matches any ending.
const ETC: &str =
    "alternatives bash.bashrc ca-certificates ca-certificates.conf crypto-policies debian_version
    fonts gai.conf gitconfig group host.conf hostname hosts ImageMagick-* inputrc java* ld.so.* ld-musl-*
    locale.alias locale.conf localtime lsb-release magic magic.mime matplotlibrc mime.types networks
    nsswitch.conf os-release papersize passwd perl php pki/ca-trust pki/tls/cert.pem pki/tls/certs
    pki/tls/openssl.cnf profile protocols python3* R resolv.conf services shells ssl/cert.pem ssl/certs
    ssl/openssl.cnf terminfo texmf timezone";
const HIDDEN: &[&str] = &["/usr/local/etc", "/usr/local/var"];
const SINKS: &[&str] = &["/dev/null", "/dev/zero", "/dev/full"];

pub fn ruleset(confinement: &Confinement, level: i32) -> io::Result<RulesetCreated> {
    let abi = ABI::from(level);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))
        .map_err(io::Error::other)?;
    if level >= ABI_SIGNALS {
        ruleset = ruleset.scope(Scope::from_all(abi)).map_err(io::Error::other)?;
    }
    let hidden = confinement.hidden.iter().cloned().chain(HIDDEN.iter().map(PathBuf::from)).collect();
    let mut rules = Rules { ruleset: ruleset.create().map_err(io::Error::other)?, abi, hidden };

    for path in system_paths().iter().chain(&confinement.read) {
        rules.allow_reading(path)?;
    }
    for path in SINKS {
        if let Ok(device) = open_real(Path::new(path)) {
            rules.allow(device, AccessFs::from_file(abi))?;
        }
    }
    for path in &confinement.write {
        let folder = open_real(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot use the folder {}: {error}", path.display()))
        })?;
        rules.allow(folder, AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock))?;
    }
    Ok(rules.ruleset)
}

/// The kernel's Landlock level, lowered to `cap`.
pub fn abi(cap: Option<i32>) -> Result<i32, Errno> {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes no structure and only returns a number.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, ASK_VERSION) };
    match (Errno::result(version)? as i32).min(cap.unwrap_or(i32::MAX)) {
        ..=0 => Err(Errno::ENOSYS),
        level => Ok(level),
    }
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
    hidden: Vec<PathBuf>,
}

impl Rules {
    /// Landlock can only allow, so a folder with something hidden inside is granted entry by entry.
    fn allow_reading(&mut self, path: &Path) -> io::Result<()> {
        let Ok(file) = open_real(path) else { return Ok(()) };
        if !self.hidden.iter().any(|hidden| hidden != path && hidden.starts_with(path) && hidden.exists()) {
            return self.allow(file, AccessFs::from_read(self.abi));
        }
        self.allow(file, AccessFs::ReadDir.into())?;
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if !self.hidden.contains(&entry.path()) {
                self.allow_reading(&entry.path())?;
            }
        }
        Ok(())
    }

    fn allow(&mut self, file: OwnedFd, mut access: BitFlags<AccessFs>) -> io::Result<()> {
        if fstat(&file)?.st_mode & libc::S_IFMT != libc::S_IFDIR {
            access &= AccessFs::from_file(self.abi);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(file, access)).map_err(io::Error::other)?;
        Ok(())
    }
}

/// Opens a path that must hold no symlink. Code may have swapped one in since the path was checked.
fn open_real(path: &Path) -> io::Result<OwnedFd> {
    let file = open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))? != path {
        return Err(io::Error::other("it has become a symlink"));
    }
    Ok(file)
}

fn system_paths() -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let mut paths: Vec<PathBuf> = SYSTEM.split_whitespace().map(PathBuf::from).collect();
    let entries: Vec<_> =
        fs::read_dir(etc).into_iter().flatten().flatten().map(|it| it.file_name()).collect();
    for pattern in ETC.split_whitespace() {
        match pattern.strip_suffix('*') {
            Some(start) => paths.extend(
                entries
                    .iter()
                    .filter(|name| name.to_string_lossy().starts_with(start))
                    .map(|it| etc.join(it)),
            ),
            None => paths.push(etc.join(pattern)),
        }
    }
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}
