//! Executes a step by running the shell command in `--exec`.

use std::process::ExitStatus;

use copse_proto::v1::{StepReply, StepRetryLater};

use super::{
    StepContext, StepOutcome,
    provider_error::{ProviderError, parse_provider_error},
    result_file::{self, ExitedCommand},
    shell::{ShellCommand, StdoutLimit},
};
use crate::workspace::resolve_script_paths;

/// The maximum size of a command's standard output, which becomes the reply.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// The maximum number of trailing lines of standard error in a failure reply.
const MAX_STDERR_LINES: usize = 10;
/// `EX_TEMPFAIL` of `sysexits.h`.
const RETRY_LATER_EXIT_CODE: i32 = 75;

pub struct CommandExecutor {
    command_line: String,
}

impl CommandExecutor {
    pub fn new(command_line: String) -> Self {
        Self { command_line }
    }

    pub async fn execute_step(&self, context: &StepContext<'_>) -> StepOutcome {
        let step = context.step;
        let stdin_text = match step.bot.as_ref().map_or("", |bot| bot.prompt.trim_end()) {
            "" => format!("{}\n", step.text),
            prompt => format!("{prompt}\n\n{}\n", step.text),
        };
        let host_directory = std::env::current_dir().unwrap_or_default();
        let command_line = resolve_script_paths(
            &self.command_line,
            &host_directory,
            context.workspace_directory,
        );
        let directory = match result_file::create_attempt_directory() {
            Ok(directory) => directory,
            Err(error) => return result_file::create_start_failure(&error),
        };
        let command = ShellCommand {
            line: &command_line,
            stdin_text: &stdin_text,
            variables: Vec::new(),
            stdout_limit: StdoutLimit::Terminate(MAX_OUTPUT_BYTES),
        };
        let result = result_file::run_with_result_file(command, directory.path(), context).await;
        result.map_or_else(|outcome| *outcome, build_outcome)
    }
}

fn build_outcome(
    ExitedCommand {
        status,
        output,
        mut reply,
    }: ExitedCommand,
) -> StepOutcome {
    if reply.text.is_empty() {
        reply.text = output.decode_stdout();
    }
    let last_stderr_line = output.stderr_tail.iter().rfind(|line| !line.is_empty());
    // Some agents print their errors to standard error. One that has a result has recovered.
    let has_result = !reply.text.trim().is_empty() || status.success() && !reply.outputs.is_empty();
    let message = match last_stderr_line {
        Some(line) if !has_result => line.as_str(),
        _ => reply.text.trim(),
    };
    let provider_error = parse_provider_error(message);
    let (usage, reason) = (reply.usage, message.to_owned());
    if let Some(ProviderError::Transient { delay }) = provider_error {
        let delay = delay.and_then(|delay| delay.try_into().ok());
        return StepOutcome::RetryLater(StepRetryLater {
            delay,
            reason,
            usage,
        });
    }
    if status.code() == Some(RETRY_LATER_EXIT_CODE) {
        let detail = last_stderr_line.map_or(reason.as_str(), String::as_str);
        let reason = format!("the command exited with {RETRY_LATER_EXIT_CODE}: {detail}");
        let reason = reason.trim_end_matches([':', ' ']).into();
        return StepOutcome::RetryLater(StepRetryLater {
            delay: None,
            reason,
            usage,
        });
    }
    if !status.success() {
        let heading = format!(
            "The command failed ({status}).{}",
            get_exit_code_hint(status)
        );
        let text = join_paragraphs(&[
            &heading,
            &output.join_stderr_lines(MAX_STDERR_LINES),
            &reply.text,
        ]);
        reply = StepReply {
            text,
            failed: Some(true),
            ..reply
        };
    } else if provider_error.is_some() {
        let text = format!("The command printed only a provider's error: {reason}");
        reply = StepReply {
            text,
            failed: Some(true),
            ..reply
        };
    }
    StepOutcome::Reply(reply)
}

pub(super) fn join_paragraphs(paragraphs: &[&str]) -> String {
    let paragraphs: Vec<_> = paragraphs
        .iter()
        .copied()
        .filter(|text| !text.is_empty())
        .collect();
    paragraphs.join("\n\n")
}

/// Returns a hint for the exit codes that `sh` reserves, 126 and 127.
fn get_exit_code_hint(status: ExitStatus) -> &'static str {
    match status.code() {
        Some(126) => " A program in it cannot be run: make it executable, or correct --exec.",
        Some(127) => " A program in it was not found: install it, or correct --exec.",
        _ => "",
    }
}
