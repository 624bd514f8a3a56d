//! `drover service`: puts `drover serve` under systemd or launchd.

mod account;
mod install;
mod launchd;
mod plan;
mod systemd;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail, ensure};
use nix::unistd::Uid;

use self::install::{install, locate};
use self::plan::Plan;
use crate::args::{self, ManagerKind, ServiceAction};
use crate::terminal::{self, plain};

/// systemd or launchd, for the system or for the user.
trait Manager {
    fn file(&self) -> Result<PathBuf>;
    fn render(&self, plan: &Plan) -> Result<String>;
    /// `has_changed` asks for a restart of a service that already runs.
    fn start(&self, has_changed: bool) -> Result<()>;
    /// Stops the service, and removes the file.
    fn remove(&self) -> Result<()>;
    /// Prints the manager's own report, and returns whether the service runs.
    fn report(&self) -> Result<bool>;
    /// The command that shows the log.
    fn log(&self, plan: &Plan) -> String;
    /// The remedy, if the user's service would stop at logout.
    fn stops_at_logout(&self, account: &str) -> Option<String>;
}

pub fn service(args: args::Service, config: Option<&Path>) -> Result<()> {
    let native = if cfg!(target_os = "macos") { ManagerKind::Launchd } else { ManagerKind::Systemd };
    let manager = |kind, is_user| -> Box<dyn Manager> {
        match kind {
            ManagerKind::Systemd => Box::new(systemd::Systemd { is_user }),
            ManagerKind::Launchd => Box::new(launchd::Launchd { is_user }),
        }
    };
    let (ours, other) = (manager(native, args.user), manager(native, !args.user));
    let command = format!("`drover service install{}`", if args.user { " --user" } else { "" });
    let is_missing = || {
        let elsewhere = other.file().is_ok_and(|file| file.exists());
        let hint = match (elsewhere, args.user) {
            (true, true) => "the system has one; leave out --user",
            (true, false) => "you have one of your own; add --user",
            (false, _) => &format!("{command} adds one"),
        };
        let message =
            |file: PathBuf| format!("no service is installed: there is no {}\nhint: {hint}", file.display());
        anyhow::Ok(Some(ours.file()?).filter(|file| !file.exists()).map(message))
    };
    match &args.action {
        ServiceAction::Install(options) => {
            ensure!(
                !args.user || options.run_as.is_none(),
                "--run-as is for a system service\nhint: leave out --user"
            );
            let plan = Plan::new(args.user, options.run_as.as_deref(), config)?;
            if options.print {
                let text = manager(options.manager.unwrap_or(native), args.user).render(&plan)?;
                return Ok(io::stdout().write_all(text.as_bytes())?);
            }
            require_root(args.user)?;
            install(&*ours, &plan)
        }
        ServiceAction::Uninstall => {
            if let Some(message) = is_missing()? {
                terminal::notice(message);
                return Ok(());
            }
            require_root(args.user)?;
            ours.remove()?;
            say("Stopped and removed the service. Its config, environment file, models and account stay.")
        }
        ServiceAction::Status => {
            is_missing()?.map_or(Ok(()), |message| Err(anyhow!(message)))?;
            ensure!(ours.report()?, "the service is not running\nhint: {command} starts it");
            Ok(())
        }
        ServiceAction::Locate => locate(config),
    }
}

fn require_root(is_user: bool) -> Result<()> {
    ensure!(
        is_user || Uid::effective().is_root(),
        "a system service needs root\nhint: use sudo, or add --user for a service of your own"
    );
    Ok(())
}

/// Runs one of the system's own commands, and returns what it printed.
fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output().map_err(|error| {
        anyhow!("cannot run {program}: {error}\nhint: without a service manager, run `drover serve` yourself")
    })?;
    if !output.status.success() {
        bail!(
            "`{program} {}` failed: {}",
            arguments.join(" "),
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Replaces each `{{name}}` in one pass, so that a value is never searched for more of them.
fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let piece = |piece: &str| {
        let filled = piece.split_once("}}").and_then(|(name, rest)| {
            values.iter().find(|(known, _)| *known == name).map(|(_, value)| format!("{value}{rest}"))
        });
        filled.unwrap_or_else(|| piece.to_owned())
    };
    template.split("{{").map(piece).collect()
}

fn say(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", plain(text.as_ref().trim_end()))?)
}
