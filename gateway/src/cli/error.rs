//! Converts a command's error to a message, a hint and an exit code.

use std::{fmt, io, process::ExitCode};

use anyhow::Result;
use copse_client::{ClientArgs, error_hints::get_hint, run_state::RunState};
use copse_core::{Error, text::SUGGESTION_PREFIX};
use copse_proto::v1::{ErrorReason, Run};
use serde_json::json;
use tonic::{Code, Status};

use super::output::{self, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Success = 0,
    Failed = 1,
    /// The exit code that clap also uses for usage errors.
    UsageError = 2,
    NotFound = 3,
    PermissionDenied = 4,
    Unreachable = 5,
    Denied = 6,
    Abstained = 7,
    RunFailed = 8,
    RunHalted = 9,
    RunNeedsHuman = 10,
    /// `workflow apply --check` found a difference between the files and the server.
    Drift = 11,
    /// The code that a shell reports for a process terminated by SIGINT.
    Interrupted = 130,
    /// The code that a shell reports for a process terminated by SIGPIPE.
    BrokenPipe = 141,
}

impl From<()> for ExitStatus {
    fn from((): ()) -> Self {
        Self::Success
    }
}

/// Returns the exit code of a command that followed `run` until it finished.
impl From<&Run> for ExitStatus {
    fn from(run: &Run) -> Self {
        match RunState::from_run(run) {
            RunState::Done | RunState::NotNeeded => Self::Success,
            RunState::Halted => Self::RunHalted,
            RunState::NeedsHuman => Self::RunNeedsHuman,
            _ => Self::RunFailed,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(exit_status: ExitStatus) -> Self {
        Self::from(exit_status as u8)
    }
}

/// A command-specific hint, printed after the error message. Attach it with `.context(Hint(…))`.
#[derive(Debug)]
pub struct Hint(pub String);

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Prints the error in `result`, if any, to standard error, and returns the exit code. A [`Status`]
/// in the error chain determines the code.
pub fn report_result(
    result: Result<impl Into<ExitStatus>>,
    client_args: Option<&ClientArgs>,
    is_json: bool,
) -> ExitStatus {
    let error = match result {
        Ok(exit_status) => return exit_status.into(),
        Err(error) => error,
    };
    let io_error = error.downcast_ref::<io::Error>();
    if client_args.is_some()
        && io_error.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitStatus::BrokenPipe;
    }
    let status = error.downcast_ref::<Status>().cloned();
    let status = status.unwrap_or_else(|| Status::unknown(""));
    let command_hint = error.downcast_ref::<Hint>().map(Hint::to_string);
    let mut causes = Vec::new();
    for cause in error.chain() {
        if cause.is::<Status>() {
            causes.push(format_status(&status, client_args));
            break;
        }
        causes.extend(Some(cause.to_string()).filter(|text| Some(text) != command_hint.as_ref()));
    }
    let mut message = causes.join(": ");
    // A service's suggestion of similar names is printed as the hint.
    let suggestion_offset = message.rfind(&format!(". {SUGGESTION_PREFIX}"));
    let suggestion = suggestion_offset
        .filter(|_| status.code() == Code::NotFound)
        .map(|offset| message.split_off(offset)[". ".len()..].to_owned());
    let hint = command_hint
        .or(suggestion)
        .or_else(|| get_hint(&status, client_args?));

    if is_json {
        let mut report = json!({"code": status.code() as i32, "message": message});
        if let Some(reason) = Error::get_reason(&status) {
            report["reason"] = reason.as_str_name().into();
        }
        if let Some(hint) = hint {
            report["advice"] = hint.into();
        }
        output::print_stderr(output::format_json(&report, false));
    } else {
        output::escape_lines(&format!("error: {message}")).for_each(output::print_stderr);
        let hint = hint.unwrap_or_default();
        output::escape_lines(&hint).for_each(|line| output::print_stderr(Text::from("  ") + line));
    }
    match status.code() {
        Code::InvalidArgument => ExitStatus::UsageError,
        Code::NotFound => ExitStatus::NotFound,
        Code::Unauthenticated | Code::PermissionDenied => ExitStatus::PermissionDenied,
        Code::Unavailable | Code::DeadlineExceeded | Code::Unimplemented => ExitStatus::Unreachable,
        _ => ExitStatus::Failed,
    }
}

/// Returns the message of `status`. For `Unavailable` it adds the address, because the transport's
/// message names only the service.
fn format_status(status: &Status, client_args: Option<&ClientArgs>) -> String {
    let is_locked = Error::get_reason(status) == Some(ErrorReason::NamespaceLocked);
    match client_args.filter(|_| status.code() == Code::Unavailable && !is_locked) {
        Some(client_args) => format!(
            "no service at {}: {}",
            client_args.address(),
            status.message()
        ),
        None => status.message().into(),
    }
}
