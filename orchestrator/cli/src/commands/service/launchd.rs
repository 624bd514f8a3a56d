//! The property list, and `launchctl`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Uid;

use super::{Manager, Plan, fill, run, say};
use crate::config::Paths;

const PLIST: &str = include_str!("../../../../../deploy/launchd/drover.plist.in");
const POLL: Duration = Duration::from_millis(200);
/// The plist's `ExitTimeOut`.
const MAX_POLLS: u32 = 3000;

pub struct Launchd {
    pub is_user: bool,
}

impl Launchd {
    fn domain(&self) -> String {
        if self.is_user { format!("gui/{}", Uid::effective()) } else { "system".into() }
    }

    fn control(&self, verb: &str) -> Result<String> {
        run("launchctl", &[verb, &format!("{}/drover", self.domain())])
    }

    /// `bootout` returns before the job has gone, and it cannot be loaded again until it has.
    fn unload(&self) {
        let _ = self.control("bootout");
        for _ in (0..MAX_POLLS).take_while(|_| self.control("print").is_ok()) {
            std::thread::sleep(POLL);
        }
    }
}

impl Manager for Launchd {
    fn file(&self) -> Result<PathBuf> {
        let folder = if self.is_user { "~/Library/LaunchAgents" } else { "/Library/LaunchDaemons" };
        Ok(Paths::here()?.resolve(Path::new(folder))?.join("drover.plist"))
    }

    fn render(&self, plan: &Plan) -> Result<String> {
        let words = [&*plan.environment_file].into_iter().chain(plan.command());
        let arguments: String =
            words.map(|word| format!("    <string>{}</string>\n", escape(word))).collect();
        let pair = |key: &str, value: &str| format!("  <key>{key}</key><string>{}</string>\n", escape(value));
        let environment: String =
            plan.environment.iter().map(|(name, value)| format!("  {}", pair(name, value))).collect();
        let account = if self.is_user { String::new() } else { pair("UserName", &plan.account.name) };
        let log = escape(&log_file(plan));
        Ok(fill(
            PLIST,
            &[("arguments", &arguments), ("environment", &environment), ("account", &account), ("log", &log)],
        ))
    }

    fn start(&self, has_changed: bool) -> Result<()> {
        if has_changed {
            self.unload();
        }
        self.control("enable")?;
        if self.control("print").is_err() {
            run("launchctl", &["bootstrap", &self.domain(), &self.file()?.to_string_lossy()])?;
        }
        self.control("kickstart").map(drop)
    }

    fn remove(&self) -> Result<()> {
        self.unload();
        Ok(std::fs::remove_file(self.file()?)?)
    }

    fn report(&self) -> Result<bool> {
        let report = self.control("print").unwrap_or_default();
        say(&report)?;
        Ok(report.contains("state = running"))
    }

    fn log(&self, plan: &Plan) -> String {
        format!("tail -f {}", log_file(plan))
    }

    fn stops_at_logout(&self, account: &str) -> Option<String> {
        Some(format!("`sudo drover service install --run-as {account}` runs it from boot"))
    }
}

fn log_file(plan: &Plan) -> String {
    let name = if plan.account.is_own { "drover.log" } else { "Library/Logs/drover.log" };
    plan.account.home.join(name).to_string_lossy().into_owned()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
