//! A program and its descendants. macOS has no subreaper, so those that leave the process group are
//! recognised by a mark in the environment that they inherit.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{SANDBOX_EXEC, developer_folder, profile};
use crate::launcher;
use crate::plan::Plan;

const MARK: &str = "DROVER_CALL";

pub struct Family {
    head: Pid,
    /// `NAME=value`, as `ps` shows it.
    mark: String,
}

impl Family {
    pub fn start(plan: &Plan) -> io::Result<Self> {
        let mut command = match &plan.confinement {
            Some(confinement) => {
                let mut command = launcher::command(Path::new(SANDBOX_EXEC), plan);
                command
                    .args(profile::arguments(confinement, developer_folder().as_deref()))
                    .arg(&plan.program.path);
                command
            }
            None => launcher::command(&plan.program.path, plan),
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let value = format!("{}-{}", Pid::this(), now.as_nanos());
        command.args(&plan.program.args).env(MARK, &value);
        Ok(Self { head: launcher::spawn(command, plan)?, mark: format!("{MARK}={value}") })
    }

    pub fn head(&self) -> Pid {
        self.head
    }

    /// Returns whether anything was left to kill.
    pub fn kill(&self) -> bool {
        let listing =
            Command::new("/bin/ps").args(["-axEww", "-o", "pid=,ppid=,pgid=,state=,command="]).output();
        let listing = listing.map(|output| output.stdout).unwrap_or_default();
        let members = members(&String::from_utf8_lossy(&listing), self.head.as_raw(), &self.mark);
        let _ = nix::sys::signal::killpg(self.head, Signal::SIGKILL);
        members.into_iter().filter(|&pid| kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok()).count() > 0
    }
}

/// The living processes that are in `group` or carry `mark`, and their descendants.
fn members(listing: &str, group: i32, mark: &str) -> Vec<i32> {
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let mut number = || words.next()?.parse::<i32>().ok();
        let (pid, parent, own_group) = (number().filter(|&pid| pid > 1)?, number()?, number()?);
        let alive = !words.next()?.starts_with('Z');
        alive.then(|| (pid, parent, own_group == group || words.any(|word| word == mark)))
    };
    let rows: Vec<_> = listing.lines().filter_map(parse).collect();
    let mut members: Vec<_> = rows.iter().filter(|row| row.2).map(|row| row.0).collect();
    while let Some(row) = rows.iter().find(|row| members.contains(&row.1) && !members.contains(&row.0)) {
        members.push(row.0);
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_by_group_mark_and_descent() {
        let listing = "    1     0     1 Ss   /sbin/launchd
   50    40    50 Ss   bash -c work
   51     1    51 Ss   sleep 100 HOME=/x DROVER_CALL=40-7
   52    51    52 S    env -i sleep 100
   53    50    50 Z    <defunct>
   60     1    60 Ss   sleep 100 DROVER_CALL=40-77";
        assert_eq!(members(listing, 50, "DROVER_CALL=40-7"), [50, 51, 52]);
    }
}
