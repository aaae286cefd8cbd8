//! A child process that is killed when its handle is dropped.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, ExitStatus, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{ProcessSpec, wait_until};

const LOG_FILE: &str = "process.log";

#[derive(Debug)]
pub struct Process {
    child: Child,
    description: String,
    directory: TempDir,
}

impl Process {
    /// Starts `spec` in a new temporary directory, with stdout and stderr redirected to one log
    /// file.
    pub fn spawn(spec: &ProcessSpec) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let log = File::create(directory.path().join(LOG_FILE))?;
        let child = spec
            .to_command()
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start `{spec}`"))?;
        Ok(Self {
            child,
            description: spec.to_string(),
            directory,
        })
    }

    /// Runs `spec` to completion. Fails unless it exits with code 0.
    pub async fn run(spec: &ProcessSpec) -> Result<()> {
        let mut process = Self::spawn(spec)?;
        let status = process.wait_for_exit().await?;
        ensure!(status.success(), "{status} from {process}");
        Ok(())
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the working directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the stdout and stderr that the process has written so far.
    pub fn read_log(&self) -> String {
        let bytes = fs::read(self.directory().join(LOG_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for a complete line that contains `marker`, and returns the text after `marker` on
    /// that line.
    pub async fn wait_for_output(&mut self, marker: &str) -> Result<String> {
        let result = wait_until("a line of output", async || {
            // Checks for an exit before reading the log, so that the final output is not missed.
            let has_exited = !matches!(self.child.try_wait(), Ok(None));
            let suffix = find_line_suffix(&self.read_log(), marker);
            (has_exited || suffix.is_some()).then_some(suffix)
        })
        .await;
        result
            .unwrap_or_default()
            .with_context(|| format!("no line with {marker:?} from {self}"))
    }

    /// Sends SIGTERM, and does not wait.
    pub fn send_sigterm(&mut self) -> Result<()> {
        self.send_signal(Signal::TERM)
    }

    pub fn send_signal(&mut self, signal: Signal) -> Result<()> {
        // After the child is reaped, its pid may belong to another process.
        ensure!(
            self.child.try_wait()?.is_none(),
            "the process has already exited: {self}"
        );
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.send_sigterm()?;
        self.wait_for_exit().await
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Blocks until the process exits. For `Drop` implementations, which cannot await.
    pub(crate) fn block_until_exit(&mut self) {
        let _ = self.child.wait();
    }

    /// Waits until the process exits, without sending a signal.
    pub async fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        let result = wait_until("an exit", async || self.child.try_wait().transpose()).await;
        Ok(result.with_context(|| format!("still running: {self}"))??)
    }
}

fn find_line_suffix(log: &str, marker: &str) -> Option<String> {
    let (_, after_marker) = log.split_once(marker)?;
    let (suffix, _) = after_marker.split_once('\n')?;
    Some(suffix.to_owned())
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "`{}`, which printed:\n{}",
            self.description,
            self.read_log()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot kill `{}`: {error}", self.description);
        }
        if thread::panicking() {
            eprintln!("---- {self}");
        }
    }
}
