//! Installing: the account, its files, a rehearsal, and the unit.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Uid, User};

use super::plan::Plan;
use super::{Manager, say};
use crate::config::{Config, SYSTEM_FILE};
use crate::terminal;

const SETPRIV: &str = "/usr/bin/setpriv";
const NEW_CONFIG: &str =
    "# Drover's config. Every key is optional. After a change, send the service SIGHUP.\n";
const NEW_ENVIRONMENT: &str = "# Keys and tokens for Drover's service, read when it starts.\n\
    # HF_TOKEN='hf_...'\n# ANTHROPIC_API_KEY='sk-ant-...'\n";

pub(super) fn install(manager: &dyn Manager, plan: &Plan) -> Result<()> {
    let (file, text) = (manager.file()?, manager.render(plan)?);
    let account = plan.account.create_if_missing()?;
    if plan.config.as_deref() == Some(SYSTEM_FILE) {
        create(Path::new(SYSTEM_FILE), NEW_CONFIG, 0o640, None, Some(account.gid.as_raw()))?;
    }
    // systemd reads it as root. Under launchd, the service's own shell does.
    let reader = Some(account.uid.as_raw()).filter(|_| cfg!(target_os = "macos"));
    create(Path::new(&plan.environment_file), NEW_ENVIRONMENT, 0o600, reader, None)?;
    let places = rehearse(plan, &account)?;

    let has_changed = fs::read_to_string(&file).ok().is_none_or(|old| old != text);
    if has_changed {
        let write = || {
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::write(&file, text)?;
            fs::set_permissions(&file, Permissions::from_mode(0o644))
        };
        write().with_context(|| format!("cannot write {}", file.display()))?;
    }
    manager
        .start(has_changed)
        .map_err(|error| anyhow!("{error:#}\nhint: the log is in `{}`", manager.log(plan)))?;
    say(format!(
        "The service is running as {}, and starts {}.\nunit         {}\n{places}environment  {}\nlog          {}",
        account.name,
        if plan.is_user { "with your session" } else { "at boot" },
        file.display(),
        plan.environment_file,
        manager.log(plan),
    ))?;
    if let Some(remedy) = manager.stops_at_logout(&account.name).filter(|_| plan.is_user) {
        terminal::warning(format!("the service will stop when you log out\nhint: {remedy}"));
    }
    Ok(())
}

/// Has Drover read its config as the service will, which shows a file that the account cannot open.
fn rehearse(plan: &Plan, account: &User) -> Result<String> {
    let mut command = as_account(&plan.program, account);
    command.args(["service", "locate"]).args(plan.config_arguments()).current_dir("/").stdin(Stdio::null());
    command.env_clear().envs(plan.environment.iter().cloned()).envs(plan.saved_environment());
    let cannot_run = |cause: &str| {
        format!(
            "the account {} cannot run {}: {cause}\nhint: install a package, or use --run-as or --user",
            account.name, plan.program
        )
    };
    let output = command.output().map_err(|error| anyhow!(cannot_run(&error.to_string())))?;
    let problem = String::from_utf8_lossy(&output.stderr);
    ensure!(!matches!(output.status.code(), Some(126 | 127)), cannot_run(problem.trim()));
    ensure!(
        output.status.success(),
        "the service would not start as {}: {}",
        account.name,
        problem.trim().trim_start_matches("error: ")
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn as_account(program: &str, account: &User) -> Command {
    let mut command = Command::new(program);
    if account.uid == Uid::effective() {
        return command;
    }
    // The standard library would drop the account's other groups, through which it may read a key.
    if Path::new(SETPRIV).exists() {
        command = Command::new(SETPRIV);
        command.args([format!("--reuid={}", account.uid), format!("--regid={}", account.gid)]);
        // Through a shell, since `setpriv` itself still has root's powers when it starts a program.
        command.args(["--init-groups", "/bin/sh", "-c", r#"exec "$0" "$@""#, program]);
    } else {
        command.uid(account.uid.as_raw()).gid(account.gid.as_raw());
    }
    command
}

/// The rehearsal's other side.
pub(super) fn locate(file: Option<&Path>) -> Result<()> {
    let config = Config::load(file)?;
    config.server.preflight()?;
    let skills: Vec<_> = config.skills.paths.iter().map(|path| path.to_string_lossy()).collect();
    say(format!(
        "config       {}\nmodels       {}\nskills       {}\nstate        {}",
        Config::path(file)?.display(),
        drover_fleet::models_dir(config.server.models_dir)?.display(),
        skills.join(", "),
        config.server.state_dir.display(),
    ))
}

/// Leaves a file that exists as it is.
fn create(path: &Path, text: &str, mode: u32, owner: Option<u32>, group: Option<u32>) -> Result<()> {
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        fchown(&file, owner, group)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(text.as_bytes())
    };
    match write() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result.with_context(|| format!("cannot create {}", path.display())),
    }
}
