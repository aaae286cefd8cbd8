//! The supervisor: a second instance of this executable, which is the parent of a step's process.
//!
//! It leads a session of its own, so neither the terminal's signals nor the host's death end it. On
//! Linux it is a subreaper, so every descendant stays below it, whatever its session. It exits after
//! the last descendant, with the status of the first.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, ErrorKind, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{self, Command, ExitCode},
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, setsid, wait},
};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::process_table::ProcessTracker;

/// Requests SIGTERM for every process, and SIGKILL after `TERMINATION_GRACE`.
pub const TERMINATE_SIGNAL: Signal = Signal::TERM;
/// Requests SIGKILL for every process.
pub const KILL_SIGNAL: Signal = Signal::USR1;
/// The delay between SIGTERM and SIGKILL.
pub const TERMINATION_GRACE: Duration = Duration::from_secs(5);
/// The time that background processes have to finish writing after the first process exits.
const BACKGROUND_GRACE: Duration = Duration::from_secs(1);
/// The timeout for processes to exit after SIGKILL. Another user's process, or one in an
/// uninterruptible system call, may never exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval between checks for the host's death and for the exit of indirect descendants.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The first argument of a supervisor process.
const SUPERVISOR_ARGUMENT: &str = "--supervise-step";

/// What happens to the processes that have left the supervisor's session, as with `setsid`.
#[derive(Clone, Copy, PartialEq)]
pub enum DaemonPolicy {
    Kill,
    /// They continue to run if the first process exits with 0 before termination is requested.
    KeepAfterSuccess,
}

impl DaemonPolicy {
    fn as_str(self) -> &'static str {
        match self {
            Self::Kill => "kill-daemons",
            Self::KeepAfterSuccess => "keep-daemons",
        }
    }
}

/// Returns the command that supervises `program`. The caller appends the program's arguments.
pub fn build_command(program: &OsStr, policy: DaemonPolicy) -> io::Result<Command> {
    // `/proc/self/exe` stays valid after an upgrade has replaced the executable.
    let mut executable = PathBuf::from("/proc/self/exe");
    if !executable.exists() {
        executable = env::current_exe()?;
    }
    let mut command = Command::new(executable);
    command
        .arg0("supervisor")
        .args([SUPERVISOR_ARGUMENT, policy.as_str()])
        .arg(process::id().to_string())
        .arg(program);
    Ok(command)
}

/// If this process was started as a supervisor, supervises the step and returns the exit code. An
/// executable that runs a host must call this first in `main`.
pub fn run_supervisor_if_requested() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    if arguments.next()? != SUPERVISOR_ARGUMENT {
        return None;
    }
    let policy = if arguments.next()? == DaemonPolicy::KeepAfterSuccess.as_str() {
        DaemonPolicy::KeepAfterSuccess
    } else {
        DaemonPolicy::Kill
    };
    let host_pid = Pid::from_raw(arguments.next()?.to_str()?.parse().ok()?)?;
    let program: OsString = arguments.next()?;
    let mut command = Command::new(&program);
    command.args(arguments).process_group(0);

    let result = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .and_then(|runtime| runtime.block_on(supervise_command(command, host_pid, policy)));
    Some(match result {
        Ok(status) => propagate_status(status),
        Err(error) => {
            let _ = writeln!(io::stderr(), "cannot start {}: {error}", program.display());
            let is_missing = error.kind() == ErrorKind::NotFound;
            ExitCode::from(if is_missing { 127 } else { 126 })
        }
    })
}

/// Runs `command`, and returns its status after its descendants have exited.
async fn supervise_command(
    mut command: Command,
    host_pid: Pid,
    policy: DaemonPolicy,
) -> io::Result<Option<WaitStatus>> {
    setsid()?;
    // The handlers are installed first, so a signal either is handled or prevents the spawn.
    let mut child_signals = signal(SignalKind::child())?;
    let mut terminate_signals = signal(SignalKind::from_raw(TERMINATE_SIGNAL.as_raw()))?;
    let mut kill_signals = signal(SignalKind::from_raw(KILL_SIGNAL.as_raw()))?;
    let is_subreaper = become_subreaper();
    let first_pid = Pid::from_child(&command.spawn()?);

    let mut tracker = ProcessTracker::new(getpid());
    let mut first_status = None;
    let mut kill_deadline: Option<Instant> = None;
    let mut is_terminating = false;
    let mut keeps_daemons = false;
    loop {
        let was_running = first_status.is_none();
        let has_children = reap_children(first_pid, &mut first_status);
        if !has_children && (is_subreaper || tracker.list_processes().is_empty()) {
            return Ok(first_status);
        }
        if let Some(status) = first_status.filter(|_| was_running && kill_deadline.is_none()) {
            kill_deadline = Some(Instant::now() + BACKGROUND_GRACE);
            keeps_daemons =
                policy == DaemonPolicy::KeepAfterSuccess && status.exit_status() == Some(0);
        }
        // There is no grace after the host's death, because the step's next attempt can start
        // within a second.
        if getppid() != Some(host_pid) {
            keeps_daemons = false;
            kill_deadline = Some(advance_to_now(kill_deadline));
        }
        let overdue_time =
            kill_deadline.and_then(|time| Instant::now().checked_duration_since(time));
        if keeps_daemons && tracker.list_session_processes().is_empty() {
            return Ok(first_status);
        }
        match overdue_time {
            Some(time) if time > KILL_TIMEOUT => return Ok(first_status),
            Some(_) if keeps_daemons => tracker.kill_session_processes(),
            Some(_) => tracker.kill_processes(),
            None => {}
        }

        tokio::select! {
            _ = child_signals.recv() => {}
            _ = terminate_signals.recv(), if !is_terminating && overdue_time.is_none() => {
                (is_terminating, keeps_daemons) = (true, false);
                tracker.terminate_processes();
                kill_deadline = Some(Instant::now() + TERMINATION_GRACE);
            }
            _ = kill_signals.recv() => {
                keeps_daemons = false;
                kill_deadline = Some(advance_to_now(kill_deadline));
            }
            () = sleep(POLL_INTERVAL) => {}
        }
    }
}

fn advance_to_now(deadline: Option<Instant>) -> Instant {
    let now = Instant::now();
    deadline.map_or(now, |deadline| deadline.min(now))
}

/// Makes this process the parent of its orphaned descendants, and has the host's death interrupt
/// its sleep. Returns whether the former succeeded.
#[cfg(target_os = "linux")]
fn become_subreaper() -> bool {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::CHILD));
    rustix::process::set_child_subreaper(Some(getpid())).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn become_subreaper() -> bool {
    false
}

/// Reaps the children that have exited, and stores the status of `first_pid` in `first_status`.
/// Returns whether any child remains.
fn reap_children(first_pid: Pid, first_status: &mut Option<WaitStatus>) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == first_pid => _ = first_status.get_or_insert(status),
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Returns the exit code in `status`, or ends this process with the signal in `status`.
fn propagate_status(status: Option<WaitStatus>) -> ExitCode {
    if let Some(code) = status.and_then(WaitStatus::exit_status) {
        return ExitCode::from(code as u8);
    }
    let signal_number = status
        .and_then(WaitStatus::terminating_signal)
        .unwrap_or(Signal::KILL.as_raw());
    // `exec` restores the default action of the signals that this process handles.
    let script = format!("ulimit -c 0; kill -{signal_number} $$; exit 1");
    let _ = Command::new("/bin/sh").args(["-c", &script]).exec();
    ExitCode::from(128 + signal_number as u8)
}
