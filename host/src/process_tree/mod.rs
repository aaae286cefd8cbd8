//! Starts a step's process, and ends it together with all its descendants.
//!
//! ```text
//! supervisor      the process between the host and the step's process; it outlives both
//! process_table   lists and signals the processes of a tree
//! secrets         the host's environment variables that a step must not inherit
//! ```

mod process_table;
mod secrets;
mod supervisor;

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use self::{process_table::ProcessTracker, supervisor::DaemonPolicy};
pub use self::{
    secrets::{protect_host_memory, remove_secret_variables},
    supervisor::run_supervisor_if_requested,
};

/// The variables with which a Git hook or alias names its repository. Inherited by a process in
/// another directory, they would direct its Git commands to the host's checkout.
pub const GIT_LOCATION_VARIABLES: [&str; 5] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
];

/// A unit test's executable cannot act as the supervisor, so there the process is started directly,
/// and only its process group is signalled.
const HAS_SUPERVISOR: bool = !cfg!(test);

pub struct ProcessSpec {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub working_directory: PathBuf,
    /// Added to the host's environment, after the host's secrets are removed from it.
    pub variables: Vec<(OsString, OsString)>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A process and its descendants. Dropping it kills all that remain, as does the host's death.
pub struct ProcessTree {
    supervisor: Child,
}

impl ProcessTree {
    /// Starts `spec.program`. If that fails, the tree exits like a shell: with 127 or 126, and the
    /// cause on standard error.
    pub fn spawn(spec: ProcessSpec) -> io::Result<(Self, Pipes)> {
        Self::spawn_with_policy(spec, DaemonPolicy::Kill)
    }

    /// Like [`Self::spawn`], but if the first process exits with 0, its descendants in other
    /// sessions continue to run.
    pub fn spawn_allowing_daemons(spec: ProcessSpec) -> io::Result<(Self, Pipes)> {
        Self::spawn_with_policy(spec, DaemonPolicy::KeepAfterSuccess)
    }

    fn spawn_with_policy(spec: ProcessSpec, policy: DaemonPolicy) -> io::Result<(Self, Pipes)> {
        let mut command = if HAS_SUPERVISOR {
            supervisor::build_command(&spec.program, policy)?
        } else {
            let mut command = std::process::Command::new(&spec.program);
            command.process_group(0);
            command
        };
        remove_secret_variables(&mut command);
        let working_directory = std::path::absolute(spec.working_directory)?;
        if std::env::current_dir().ok().as_ref() != Some(&working_directory) {
            for name in GIT_LOCATION_VARIABLES {
                command.env_remove(name);
            }
            command.env("PWD", &working_directory);
        }
        let mut supervisor = Command::from(command)
            .args(spec.arguments)
            .current_dir(working_directory)
            .envs(spec.variables)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let pipes = (
            supervisor.stdin.take(),
            supervisor.stdout.take(),
            supervisor.stderr.take(),
        );
        let tree = Self { supervisor };
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(io::Error::other("the process has no pipes"));
        };
        let pipes = Pipes {
            stdin,
            stdout,
            stderr,
        };
        Ok((tree, pipes))
    }

    /// Waits for every process to exit, and returns the status of the first. The others are killed
    /// one second after the first has exited. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let session_id = self.get_supervisor_pid();
        let status = self.supervisor.wait().await?;
        // The signal may have killed the supervisor itself, which leaves its session running.
        if let Some(session_id) = session_id.filter(|_| status.signal().is_some()) {
            ProcessTracker::new(session_id).kill_processes();
        }
        Ok(status)
    }

    /// Sends SIGTERM to every process, and SIGKILL to those that remain after
    /// `supervisor::TERMINATION_GRACE`. All have exited on return.
    pub async fn terminate(&mut self) {
        self.send_signal(supervisor::TERMINATE_SIGNAL, Signal::TERM);
        if !HAS_SUPERVISOR {
            let _ = tokio::time::timeout(supervisor::TERMINATION_GRACE, self.wait()).await;
            self.send_signal(supervisor::KILL_SIGNAL, Signal::KILL);
        }
        let _ = self.wait().await;
    }

    /// Returns `None` once the supervisor is reaped, because its id may then be reused.
    fn get_supervisor_pid(&self) -> Option<Pid> {
        Pid::from_raw(self.supervisor.id()?.try_into().ok()?)
    }

    fn send_signal(&self, supervisor_signal: Signal, group_signal: Signal) {
        let Some(pid) = self.get_supervisor_pid() else {
            return;
        };
        // An error means that the process has exited, so it is ignored.
        let _ = if HAS_SUPERVISOR {
            kill_process(pid, supervisor_signal)
        } else {
            kill_process_group(pid, group_signal)
        };
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.send_signal(supervisor::KILL_SIGNAL, Signal::KILL);
    }
}
