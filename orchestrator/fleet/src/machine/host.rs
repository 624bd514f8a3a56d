//! System memory, and what a process does with the machine.

use std::fs;
use std::path::Path;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub(super) struct Held {
    pub resident: u64,
    /// Without mapped files, which the system already counts as available.
    pub private: u64,
}

/// Counters that grow while a process works.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    pub cpu_ms: u64,
    pub read_bytes: u64,
}

pub(super) fn total() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    system.total_memory()
}

/// What is available, plus the `ours` bytes that our workers would give back.
pub(super) fn capacity(ours: u64) -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    if cfg!(target_os = "macos") {
        // About Metal's budget, for as long as no worker has asked it.
        return system.total_memory() / 4 * 3;
    }
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let in_cgroup = cgroup_room(Path::new("/sys/fs/cgroup"), &groups).unwrap_or(u64::MAX);
    system.available_memory().min(in_cgroup).saturating_add(ours)
}

pub(super) fn held_by(pid: u32) -> Option<Held> {
    let resident = with_process(pid, ProcessRefreshKind::nothing().with_memory(), Process::memory)?;
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    Some(Held { resident, private: field(&status, "RssAnon:").map_or(resident, |kib| kib << 10) })
}

pub(crate) fn activity(pid: u32) -> Option<Activity> {
    with_process(pid, ProcessRefreshKind::nothing().with_cpu().with_disk_usage(), |process| Activity {
        cpu_ms: process.accumulated_cpu_time(),
        read_bytes: process.disk_usage().total_read_bytes,
    })
}

fn with_process<T>(pid: u32, what: ProcessRefreshKind, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let (mut system, pid) = (System::new(), Pid::from_u32(pid));
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, what.without_tasks());
    system.process(pid).map(read)
}

/// The least room under any limit from our cgroup up to the root. sysinfo reads the root alone, which
/// misses a systemd unit's `MemoryMax`.
fn cgroup_room(mount: &Path, groups: &str) -> Option<u64> {
    let rooms = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, usage, prefix) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current", ""),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
            _ => return None,
        };
        let room = |group: &Path| {
            let read = |name: &str| fs::read_to_string(root.join(group).join(name)).ok();
            let number = |name: &str| read(name)?.trim().parse::<u64>().ok();
            let stat = read("memory.stat").unwrap_or_default();
            let files = |list: &str| field(&stat, &format!("{prefix}{list}_file")).unwrap_or(0);
            let used = number(usage)?.saturating_sub(files("active") + files("inactive"));
            Some(number(limit)?.saturating_sub(used))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

/// The number on the line that starts with the word `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(name)).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_room(mount.path(), groups)
    }

    #[test]
    fn a_parents_limit_counts_and_cached_files_do_not() {
        let files = [
            ("a/memory.max", "1000\n"),
            ("a/memory.current", "700\n"),
            ("a/memory.stat", "anon 400\ninactive_file 200\nactive_file 100\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/memory.current", "10\n"),
        ];
        assert_eq!(room("0::/a/b\n", &files), Some(600));
        assert_eq!(room("0::/other\n", &files), None);
    }

    #[test]
    fn a_version_one_container_sees_its_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "500"), ("memory/memory.usage_in_bytes", "100")];
        assert_eq!(room("5:cpu:/\n4:memory:/docker/1f\n", &files), Some(400));
    }

    #[test]
    fn this_process_is_seen() {
        let held = held_by(std::process::id()).unwrap();
        assert!(0 < held.private && held.resident > 0);
        assert!(capacity(0) > 0);
    }
}
