//! Lists and signals the processes of one supervisor's tree.

use std::collections::{HashMap, HashSet};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProcessEntry {
    pid: Pid,
    parent_pid: Option<Pid>,
    group_id: Option<Pid>,
    session_id: Option<Pid>,
}

/// Finds the members of a supervisor's session, and their descendants in other sessions.
pub struct ProcessTracker {
    /// The supervisor's process id, which is also its session id.
    supervisor_pid: Pid,
    /// The result of the previous listing. Without a subreaper, it is the only link to a process in
    /// another session whose parent has since exited.
    known_pids: HashSet<Pid>,
}

impl ProcessTracker {
    pub fn new(supervisor_pid: Pid) -> Self {
        Self {
            supervisor_pid,
            known_pids: HashSet::new(),
        }
    }

    /// Lists the tree's processes, except the supervisor.
    pub fn list_processes(&mut self) -> Vec<ProcessEntry> {
        self.select_processes(read_process_table())
    }

    /// Like [`Self::list_processes`], without those that have left the supervisor's session.
    pub fn list_session_processes(&mut self) -> Vec<ProcessEntry> {
        let mut processes = self.list_processes();
        processes.retain(|process| process.session_id == Some(self.supervisor_pid));
        processes
    }

    /// Sends SIGTERM once to each process, and SIGCONT so that a stopped process handles it.
    pub fn terminate_processes(&mut self) {
        // Signalling a group also reaches a member that was forked after the listing.
        let group_ids: HashSet<_> = self
            .list_processes()
            .into_iter()
            .filter_map(|process| process.group_id)
            .filter(|group_id| *group_id != self.supervisor_pid)
            .collect();
        for group_id in group_ids {
            let _ = kill_process_group(group_id, Signal::TERM);
            let _ = kill_process_group(group_id, Signal::CONT);
        }
    }

    pub fn kill_processes(&mut self) {
        let processes = self.list_processes();
        self.send_sigkill(&processes);
    }

    pub fn kill_session_processes(&mut self) {
        let processes = self.list_session_processes();
        self.send_sigkill(&processes);
    }

    fn send_sigkill(&self, processes: &[ProcessEntry]) {
        // An error means that the process has exited or belongs to another user, so it is ignored.
        for process in processes {
            if process.group_id == Some(process.pid) && process.pid != self.supervisor_pid {
                let _ = kill_process_group(process.pid, Signal::KILL);
            }
            let _ = kill_process(process.pid, Signal::KILL);
        }
    }

    fn select_processes(&mut self, table: Vec<ProcessEntry>) -> Vec<ProcessEntry> {
        let mut selected = Vec::new();
        let mut others_by_parent: HashMap<_, Vec<_>> = HashMap::new();
        for process in table {
            if process.session_id == Some(self.supervisor_pid)
                || self.known_pids.contains(&process.pid)
            {
                selected.push(process);
            } else {
                let siblings = others_by_parent.entry(process.parent_pid).or_default();
                siblings.push(process);
            }
        }
        let mut index = 0;
        while let Some(parent_pid) = selected.get(index).map(|process| process.pid) {
            selected.extend(
                others_by_parent
                    .remove(&Some(parent_pid))
                    .unwrap_or_default(),
            );
            index += 1;
        }
        selected.retain(|process| process.pid != self.supervisor_pid);
        self.known_pids = selected.iter().map(|process| process.pid).collect();
        selected
    }
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|number| *number > 0)?)
}

#[cfg(target_os = "linux")]
fn read_process_table() -> Vec<ProcessEntry> {
    let read_entry = |entry: std::fs::DirEntry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The fields follow the command name, which is in parentheses and may contain any byte.
        let fields = stat.rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(fields).ok()?.split_whitespace().skip(1);
        Some(ProcessEntry {
            pid,
            parent_pid: parse_pid(fields.next()?),
            group_id: parse_pid(fields.next()?),
            session_id: parse_pid(fields.next()?),
        })
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(read_entry).collect()
}

#[cfg(not(target_os = "linux"))]
fn read_process_table() -> Vec<ProcessEntry> {
    let output = std::process::Command::new("/bin/ps")
        .args(["-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid="])
        .output();
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    let parse_line = |line: &str| {
        let mut fields = line.split_whitespace();
        let pid = parse_pid(fields.next()?)?;
        Some(ProcessEntry {
            pid,
            parent_pid: parse_pid(fields.next()?),
            group_id: parse_pid(fields.next()?),
            // This fails for a process that has exited, such as `ps` itself.
            session_id: Some(rustix::process::getsid(Some(pid)).ok()?),
        })
    };
    let text = String::from_utf8_lossy(&stdout);
    text.lines().filter_map(parse_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the sorted ids that `tracker` selects from `(pid, parent_pid, session_id)` rows.
    fn select_pids(tracker: &mut ProcessTracker, rows: &[(i32, i32, i32)]) -> Vec<i32> {
        let table = rows
            .iter()
            .map(|&(pid, parent_pid, session_id)| ProcessEntry {
                pid: Pid::from_raw(pid).unwrap(),
                parent_pid: Pid::from_raw(parent_pid),
                group_id: Pid::from_raw(pid),
                session_id: Pid::from_raw(session_id),
            });
        let processes = tracker.select_processes(table.collect());
        let mut pids: Vec<_> = processes
            .iter()
            .map(|process| process.pid.as_raw_pid())
            .collect();
        pids.sort();
        pids
    }

    #[test]
    fn a_tree_includes_other_sessions_and_orphans_but_no_unrelated_process() {
        let mut tracker = ProcessTracker::new(Pid::from_raw(10).unwrap());
        let rows = [
            (5, 1, 5),
            (10, 5, 10),
            (11, 10, 10),
            (12, 11, 12),
            (13, 12, 12),
            (20, 5, 20),
        ];
        assert_eq!(select_pids(&mut tracker, &rows), [11, 12, 13]);

        let rows_after_parents_exit = [
            (5, 1, 5),
            (10, 5, 10),
            (13, 1, 12),
            (14, 1, 10),
            (20, 5, 20),
        ];
        assert_eq!(
            select_pids(&mut tracker, &rows_after_parents_exit),
            [13, 14]
        );
    }
}
