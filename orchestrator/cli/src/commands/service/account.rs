//! The account that the service runs as.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::unistd::{Gid, Group, Uid, User};

use super::run;

const OWN_NAME: &str = if cfg!(target_os = "macos") { "_drover" } else { "drover" };
const OWN_HOME: &str = "/var/lib/drover";

pub struct Account {
    pub name: String,
    pub home: PathBuf,
    /// It exists only for the service, and Drover makes it.
    pub is_own: bool,
}

impl Account {
    pub fn own() -> Result<Self> {
        let home = User::from_name(OWN_NAME)?.map_or_else(|| OWN_HOME.into(), |user| user.dir);
        Ok(Self { name: OWN_NAME.into(), home, is_own: true })
    }

    pub fn named(name: &str) -> Result<Self> {
        let user = find(name)?;
        Ok(Self { name: user.name, home: user.dir, is_own: false })
    }

    /// `HOME` wins over the account database, as it does for every other command.
    pub fn current() -> Result<Self> {
        let user =
            User::from_uid(Uid::effective())?.context("this account is not in the account database")?;
        Ok(Self { name: user.name, home: std::env::home_dir().unwrap_or(user.dir), is_own: false })
    }

    pub fn create_if_missing(&self) -> Result<User> {
        if self.is_own && User::from_name(&self.name)?.is_none() {
            let created = if cfg!(target_os = "macos") { create_on_macos() } else { create_on_linux() };
            created.map_err(|error| anyhow!("{error:#}\nhint: name an existing account with --run-as"))?;
        }
        let user = find(&self.name)?;
        if self.is_own && !self.home.exists() {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o755)
                .create(self.home.parent().unwrap_or(Path::new("/")));
            made.and_then(|()| DirBuilder::new().mode(0o700).create(&self.home))
                .and_then(|()| chown(&self.home, Some(user.uid.as_raw()), Some(user.gid.as_raw())))
                .with_context(|| format!("cannot create {}", self.home.display()))?;
        }
        Ok(user)
    }
}

fn find(name: &str) -> Result<User> {
    User::from_name(name)?
        .with_context(|| format!("there is no account named {name:?}\nhint: create it first"))
}

fn create_on_linux() -> Result<()> {
    let group =
        if Group::from_name(OWN_NAME)?.is_some() { &["--gid", OWN_NAME][..] } else { &["--user-group"] };
    let options = ["--system", "--no-create-home", "--home-dir", OWN_HOME, "--shell", "/usr/sbin/nologin"];
    run("/usr/sbin/useradd", &[group, &options, &[OWN_NAME]].concat()).map(drop)
}

fn create_on_macos() -> Result<()> {
    // Accounts below 500 stay off the login screen.
    let is_free = |id: &u32| {
        matches!(
            (User::from_uid(Uid::from_raw(*id)), Group::from_gid(Gid::from_raw(*id))),
            (Ok(None), Ok(None))
        )
    };
    let id = (450..500).find(is_free).context("every id from 450 to 499 is taken")?.to_string();
    for (folder, key, value) in [
        ("Groups", "PrimaryGroupID", &*id),
        ("Users", "UserShell", "/usr/bin/false"),
        ("Users", "NFSHomeDirectory", OWN_HOME),
        ("Users", "Password", "*"),
        ("Users", "PrimaryGroupID", &id),
        ("Users", "UniqueID", &id),
    ] {
        run("dscl", &[".", "-create", &format!("/{folder}/{OWN_NAME}"), key, value])?;
    }
    Ok(())
}
