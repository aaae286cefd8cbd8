//! Executors produce the `StepReply` for a `Step`. The `step` module reports it.

mod agent;
mod command;
mod command_node;
mod custom;
mod environment;
mod provider_error;
mod result_file;
mod selection;
mod shell;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use copse_proto::v1::{Step, StepReply, StepRetryLater};
use tokio_util::sync::CancellationToken;

pub use self::{
    agent::{ToolChecker, run_tool_hook},
    command::CommandExecutor,
    command_node::execute_command_node,
    custom::{Executor, RetryLater},
    environment::build_step_variables,
    selection::{ExecutorArgs, Executors},
};
use crate::progress::ProgressBuffer;

/// The inputs of an executor for one attempt.
#[non_exhaustive]
pub struct StepContext<'a> {
    pub step: &'a Step,
    /// The working directory of the step's processes.
    pub workspace_directory: &'a Path,
    /// The run's own directory, `$COPSE_RUN_DIR`.
    pub run_directory: &'a Path,
    /// A directory for the executor's records of this run, which may not exist yet. It is outside
    /// the workspace, and is deleted with it.
    pub state_directory: &'a Path,
    /// The directories outside the workspace that `git commit` writes to, which a sandbox must
    /// allow. Empty unless the workspace is a worktree.
    pub git_directories: &'a [PathBuf],
    /// The environment variables that describe the step, and with which it calls Copse.
    pub variables: &'a [(&'static str, OsString)],
    /// Receives the attempt's transcript and usage.
    pub progress: &'a ProgressBuffer,
    /// Cancelled when the step is no longer assigned to this host.
    pub cancellation: &'a CancellationToken,
}

/// The result of one attempt. All of the attempt's processes have exited.
pub enum StepOutcome {
    Reply(StepReply),
    RetryLater(StepRetryLater),
    Cancelled,
}

pub fn create_failure_reply(text: String) -> StepReply {
    StepReply {
        text,
        failed: Some(true),
        ..StepReply::default()
    }
}
