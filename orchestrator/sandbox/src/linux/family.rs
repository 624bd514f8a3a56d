//! A program and its descendants. The launcher is their subreaper, so none can leave the tree.

use std::{fs, io};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::launcher;
use crate::plan::Plan;

pub struct Family {
    head: Pid,
}

impl Family {
    pub fn start(plan: &Plan) -> io::Result<Self> {
        // Executing `/proc/self/exe` has named this process `exe`.
        nix::sys::prctl::set_name(c"drover-launcher")?;
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut command = launcher::command(&plan.program.path, plan);
        command.args(&plan.program.args);
        let head = match &plan.confinement {
            Some(confinement) => super::spawn_confined(command, confinement, plan)?,
            None => launcher::spawn(command, plan)?,
        };
        Ok(Self { head })
    }

    pub fn head(&self) -> Pid {
        self.head
    }

    /// Kills the launcher's children, whose own children then become its. Returns whether there were any.
    ///
    /// A child's id cannot be reused until this thread reaps it, so no stranger is ever hit.
    pub fn kill(&self) -> bool {
        let children = children();
        for &child in &children {
            // A whole group dies at once, however fast it forks. The head began a new session, so each
            // group here was made by the family.
            if let Some(group) = getpgid(Some(child)).ok().filter(|&it| it.as_raw() > 1 && it != getpgrp()) {
                let _ = killpg(group, Signal::SIGKILL);
            }
            let _ = kill(child, Signal::SIGKILL);
        }
        !children.is_empty()
    }
}

pub fn children() -> Vec<Pid> {
    let this = Pid::this();
    let pid = |text: &str| text.parse().ok().map(Pid::from_raw);
    if let Ok(list) = fs::read_to_string(format!("/proc/self/task/{this}/children")) {
        return list.split_whitespace().filter_map(pid).collect();
    }
    // Kernels without CONFIG_PROC_CHILDREN.
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    all.filter_map(|entry| pid(entry.file_name().to_str()?)).filter(|&it| parent(it) == Some(this)).collect()
}

/// Whether a process or thread descends from the launcher.
pub fn contains(task: Pid) -> bool {
    std::iter::successors(parent(task), |&task| parent(task)).any(|ancestor| ancestor == Pid::this())
}

fn parent(task: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{task}/stat")).ok()?;
    // The process chooses its name, which may hold anything, so read from the last parenthesis on.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split_whitespace().nth(1)?.parse().ok().map(Pid::from_raw)
}
