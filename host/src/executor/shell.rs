//! Runs a shell command, and captures its output.

use std::{
    borrow::Cow, collections::VecDeque, ffi::OsString, io, pin::pin, process::ExitStatus,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::StepContext;
use crate::{
    process_tree::{Pipes, ProcessSpec, ProcessTree},
    progress::ProgressBuffer,
};

/// The timeout for reading the pipes after the command exits, because background processes may
/// still write to them.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The maximum size of a log line. A longer line of standard error is split into several log lines.
const MAX_LOG_LINE_BYTES: u64 = 2048;
/// The maximum number of trailing lines of standard error that are kept.
const MAX_STDERR_TAIL_LINES: usize = 200;

pub struct ShellCommand<'a> {
    pub line: &'a str,
    pub stdin_text: &'a str,
    /// Added to the variables of the step.
    pub variables: Vec<(OsString, OsString)>,
    pub stdout_limit: StdoutLimit,
}

/// A size in bytes, and what happens when standard output exceeds it.
#[derive(Clone, Copy)]
pub enum StdoutLimit {
    Terminate(usize),
    /// The command continues, and the start of its output is discarded.
    KeepTail(usize),
}

pub enum CommandOutcome {
    Exited {
        status: ExitStatus,
        output: CommandOutput,
    },
    /// The command was terminated because its standard output exceeded this many bytes.
    OutputLimitExceeded(usize),
    Cancelled,
}

#[derive(Default)]
pub struct CommandOutput {
    pub stdout: Vec<u8>,
    pub stderr_tail: VecDeque<String>,
}

/// Runs `command` with `sh -c`. Its processes have exited on return, except the daemons of a
/// successful command.
pub async fn run_command(
    command: ShellCommand<'_>,
    context: &StepContext<'_>,
) -> io::Result<CommandOutcome> {
    let spec = ProcessSpec {
        program: "sh".into(),
        arguments: vec!["-c".into(), command.line.into()],
        working_directory: context.workspace_directory.into(),
        variables: context
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.clone()))
            .chain(command.variables)
            .collect(),
    };
    let (
        mut process_tree,
        Pipes {
            stdin,
            stdout,
            stderr,
        },
    ) = ProcessTree::spawn_allowing_daemons(spec)?;

    let mut output = CommandOutput::default();
    let overflow_token = CancellationToken::new();
    let exit_status = {
        let pipes = async {
            tokio::join!(
                write_stdin(stdin, command.stdin_text),
                read_stdout(
                    stdout,
                    command.stdout_limit,
                    &mut output.stdout,
                    &overflow_token
                ),
                log_stderr(stderr, &mut output.stderr_tail, context.progress),
            );
        };
        let supervision = async {
            let exit_status = tokio::select! {
                status = process_tree.wait() => Some(status?),
                () = context.cancellation.cancelled() => None,
                () = overflow_token.cancelled() => None,
            };
            if exit_status.is_none() {
                process_tree.terminate().await;
            }
            Ok(exit_status)
        };
        wait_and_drain_pipes(supervision, pipes).await?
    };
    drop(process_tree);

    Ok(match exit_status {
        _ if overflow_token.is_cancelled() => {
            CommandOutcome::OutputLimitExceeded(output.stdout.len() - 1)
        }
        Some(status) => CommandOutcome::Exited { status, output },
        None => CommandOutcome::Cancelled,
    })
}

/// Waits for `exit`, then for `pipes` for at most `PIPE_DRAIN_TIMEOUT`, because a
/// background process can keep them open indefinitely.
async fn wait_and_drain_pipes(
    exit: impl Future<Output = io::Result<Option<ExitStatus>>>,
    pipes: impl Future<Output = ()>,
) -> io::Result<Option<ExitStatus>> {
    let (mut exit, mut pipes) = (pin!(exit), pin!(pipes));
    tokio::select! {
        () = &mut pipes => exit.await,
        status = &mut exit => {
            let _ = timeout(PIPE_DRAIN_TIMEOUT, pipes).await;
            status
        }
    }
}

async fn write_stdin(mut stdin: ChildStdin, text: &str) {
    // A write error is ignored, because a command need not read its input.
    let _ = stdin.write_all(text.as_bytes()).await;
}

/// Adds the lines of `stderr` to the host's log and to the transcript in `progress`, and keeps the
/// trailing lines in `last_lines`.
async fn log_stderr(
    stderr: ChildStderr,
    last_lines: &mut VecDeque<String>,
    progress: &ProgressBuffer,
) {
    let mut stderr = BufReader::new(stderr);
    loop {
        let mut bytes = Vec::new();
        let mut limited_reader = (&mut stderr).take(MAX_LOG_LINE_BYTES);
        if !matches!(limited_reader.read_until(b'\n', &mut bytes).await, Ok(1..)) {
            return;
        }
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        tracing::info!("{line}");
        progress.push_log(&line);
        if last_lines.len() == MAX_STDERR_TAIL_LINES {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }
}

async fn read_stdout(
    mut stdout: ChildStdout,
    limit: StdoutLimit,
    bytes: &mut Vec<u8>,
    overflow_token: &CancellationToken,
) {
    // Reads incrementally, so that `bytes` keeps the data if this future is dropped.
    match limit {
        StdoutLimit::Terminate(max_bytes) => {
            let mut stdout = stdout.take(max_bytes as u64 + 1);
            while matches!(stdout.read_buf(bytes).await, Ok(1..)) {}
            if bytes.len() > max_bytes {
                overflow_token.cancel();
            }
        }
        StdoutLimit::KeepTail(max_bytes) => {
            bytes.reserve(4 * max_bytes);
            while matches!(stdout.read_buf(bytes).await, Ok(1..)) {
                bytes.drain(..bytes.len().saturating_sub(max_bytes));
            }
        }
    }
}

impl CommandOutput {
    /// Decodes standard output as UTF-8. Invalid bytes are replaced, so that they do not fail the
    /// step.
    pub fn decode_stdout(&self) -> String {
        let text = String::from_utf8_lossy(&self.stdout);
        if matches!(text, Cow::Owned(_)) {
            tracing::warn!("the output is not UTF-8; its invalid bytes become U+FFFD");
        }
        text.into_owned()
    }

    /// Returns the last `max_line_count` lines of standard error.
    pub fn join_stderr_lines(&self, max_line_count: usize) -> String {
        let first_index = self.stderr_tail.len().saturating_sub(max_line_count);
        let lines: Vec<_> = self
            .stderr_tail
            .range(first_index..)
            .map(String::as_str)
            .collect();
        lines.join("\n")
    }
}
