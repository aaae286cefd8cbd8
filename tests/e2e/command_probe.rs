//! A temporary directory through which a test observes and controls the commands that a host runs.

use std::{
    fs::{self, File},
    io::Read,
    path::PathBuf,
};

use copse_tests::{Binary, Deployment, Process, ProcessSpec, wait_until};
use tempfile::TempDir;
use tokio::net::unix::pipe;

/// The shell functions that a command can call. `wait_at_gate` also returns when the test ends, so
/// that a failure leaks no process.
const SHELL_FUNCTIONS: &str = r#"
log_line() { echo "$*" >>"$STAGE/journal"; }
wait_at_gate() { while [ -d "$STAGE" ] && [ ! -e "$STAGE/gate-$1" ]; do sleep 0.02; done; }
hold_pipe() { mkfifo "$STAGE/liveness-pipe"; exec 9<>"$STAGE/liveness-pipe"; }
"#;

pub struct CommandProbe(TempDir);

impl CommandProbe {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn spawn_host(&self, deployment: &Deployment, script: &str) -> Process {
        self.spawn_host_with_flags(deployment, script, &[])
    }

    pub fn spawn_host_with_flags(
        &self,
        deployment: &Deployment,
        script: &str,
        flags: &[&str],
    ) -> Process {
        let spec = self.build_host_spec(deployment);
        let spec = spec.args(["--exec", &format!("{SHELL_FUNCTIONS}{script}")]);
        Process::spawn(&spec.args(flags)).unwrap()
    }

    /// Returns the specification of a `copse host` that has no executor yet.
    pub fn build_host_spec(&self, deployment: &Deployment) -> ProcessSpec {
        ProcessSpec::from_binary(Binary::Copse)
            .unwrap()
            .args([
                "host",
                "--address",
                &deployment.get_gateway().address.to_string(),
            ])
            .env("COPSE_WORK_DIR", self.get_path("runs"))
            .env("STAGE", self.0.path())
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    pub fn get_run_directory(&self, run_id: &str) -> PathBuf {
        self.get_path("runs").join(run_id)
    }

    /// Returns the lines that the commands have passed to `log_line`, in order.
    pub fn read_journal(&self) -> Vec<String> {
        let text = fs::read_to_string(self.get_path("journal")).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    pub async fn wait_for_line(&self, line: &str) {
        let find_line = async || self.read_journal().into_iter().find(|entry| entry == line);
        wait_until(line, find_line).await.unwrap();
    }

    /// Unblocks every command that calls `wait_at_gate <name>`.
    pub fn open_gate(&self, name: &str) {
        fs::write(self.get_path(&format!("gate-{name}")), "").unwrap();
    }

    /// Waits for the exit of the command that called `hold_pipe`, and of every process that it
    /// started afterwards. It waits for EOF on the pipe, because a pid check would count zombies as
    /// running.
    pub async fn wait_for_process_exit(&self) {
        let receiver = pipe::OpenOptions::new().open_receiver(self.get_path("liveness-pipe"));
        let mut receiver = File::from(receiver.unwrap().into_nonblocking_fd().unwrap());
        let read_eof = async || receiver.read(&mut [0]).ok();
        wait_until("the processes to end", read_eof).await.unwrap();
    }
}
