//! The unit, and `systemctl`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::unistd::Group;

use super::{Manager, Plan, fill, run};
use crate::config::Paths;

const UNIT: &str = include_str!("../../../../../deploy/systemd/drover.service.in");
/// What only the system's manager can do.
const SYSTEM: &str = include_str!("../../../../../deploy/systemd/system.in");
const NAME: &str = "drover.service";

pub struct Systemd {
    pub is_user: bool,
}

impl Systemd {
    fn scope(&self) -> &'static str {
        if self.is_user { "--user" } else { "--system" }
    }

    fn control(&self, arguments: &[&str]) -> Result<()> {
        run("systemctl", &[&[self.scope()], arguments].concat()).map(drop)
    }
}

impl Manager for Systemd {
    fn file(&self) -> Result<PathBuf> {
        let folder = if self.is_user { "~/.config/systemd/user" } else { "/etc/systemd/system" };
        Ok(Paths::here()?.resolve(Path::new(folder))?.join(NAME))
    }

    fn render(&self, plan: &Plan) -> Result<String> {
        // systemd takes no such program, but it does take such an argument.
        let needs_shell = plan.program.contains(['"', '\'', '\\', '$']);
        let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].into_iter().filter(|_| needs_shell);
        let words: Vec<_> = shell.chain(plan.command()).map(|word| quote(&word.replace('$', "$$"))).collect();
        let setting =
            |(name, value): &(&str, String)| format!("Environment={}\n", quote(&format!("{name}={value}")));
        // A group that does not exist would keep the service from starting.
        let gpu_groups =
            ["video", "render"].into_iter().filter(|name| matches!(Group::from_name(name), Ok(Some(_))));
        let groups: String = gpu_groups.map(|name| format!("SupplementaryGroups={name}\n")).collect();
        let system = fill(SYSTEM, &[("account", &plan.account.name.replace('%', "%%")), ("groups", &groups)]);
        let (unit, system, target) = match self.is_user {
            true => ("", "", "default.target"),
            false => (
                "Wants=network-online.target\nAfter=network-online.target nvidia-persistenced.service\n",
                &*system,
                "multi-user.target",
            ),
        };
        Ok(fill(
            UNIT,
            &[
                ("scope", if self.is_user { " --user" } else { "" }),
                ("unit", unit),
                ("command", &words.join(" ")),
                ("environment", &plan.environment.iter().map(setting).collect::<String>()),
                ("environment_file", &as_glob(&plan.environment_file)),
                ("system", system),
                ("target", target),
            ],
        ))
    }

    fn start(&self, has_changed: bool) -> Result<()> {
        self.control(&["daemon-reload"])
            .context("systemd cannot be reached, so the unit is written but not started")?;
        self.control(&["enable", NAME])?;
        self.control(&[if has_changed { "restart" } else { "start" }, NAME])
    }

    fn remove(&self) -> Result<()> {
        let is_reachable = match self.control(&["daemon-reload"]) {
            // Without systemd, as in a container, nothing can be running.
            Err(error) if Path::new("/run/systemd/system").exists() => {
                bail!("{error}\nhint: for --user, log in as that account, and not through su or sudo")
            }
            reloaded => reloaded.is_ok(),
        };
        if is_reachable {
            self.control(&["disable", "--now", NAME])?;
        }
        std::fs::remove_file(self.file()?)?;
        if is_reachable { self.control(&["daemon-reload"]) } else { Ok(()) }
    }

    fn report(&self) -> Result<bool> {
        let status = Command::new("systemctl").args([self.scope(), "status", "--no-pager", NAME]).status();
        Ok(status.context("cannot run systemctl")?.success())
    }

    fn log(&self, _: &Plan) -> String {
        format!("journalctl {} drover", if self.is_user { "--user-unit" } else { "--unit" })
    }

    fn stops_at_logout(&self, account: &str) -> Option<String> {
        let linger = run("loginctl", &["show-user", "--property=Linger", "--value", account]);
        linger.ok().is_none_or(|it| it.trim() != "yes").then(|| "run `loginctl enable-linger`".into())
    }
}

fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

/// `EnvironmentFile` takes no quotes, and is a pattern.
fn as_glob(path: &str) -> String {
    ["\\", "*", "?", "["]
        .iter()
        .fold(path.replace('%', "%%"), |path, sign| path.replace(sign, &format!("\\{sign}")))
}
