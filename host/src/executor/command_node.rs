//! Executes the step of a `command` node.

use std::{ffi::OsString, fs, io, path::Path};

use copse_proto::v1::{Step, StepReply};
use copse_workflow_core::command::{
    EXIT_CODE_OUTPUT, STDOUT_OUTPUT, format_input_variable, is_name_character, is_same_name,
};

use super::{
    StepContext, StepOutcome,
    command::join_paragraphs,
    create_failure_reply,
    result_file::{self, ExitedCommand},
    shell::{ShellCommand, StdoutLimit},
};
use crate::capabilities::Capabilities;

/// The maximum size of the output `stdout`. With `MAX_TAIL_BYTES` of standard error, it fits in a
/// reply.
const MAX_STDOUT_BYTES: usize = 1_000_000;
/// The maximum size of each stream in the reply's text, which is the feedback after a failure.
const MAX_TAIL_BYTES: usize = 16 << 10;
/// The maximum size of an exported input. Linux limits a variable to 128 KiB, and macOS limits the
/// whole environment to 1 MiB.
const MAX_VARIABLE_BYTES: usize = 100 << 10;
const INPUTS_DIRECTORY_VARIABLE: &str = "COPSE_INPUTS_DIR";

pub async fn execute_command_node(
    context: &StepContext<'_>,
    capabilities: &Capabilities,
) -> StepOutcome {
    let step = context.step;
    if !capabilities.allows_command(&step.command) {
        let text = "The command was not run, because it is not in the file that `copse run` was given. \
                    Add --allow-commands to run it.";
        return StepOutcome::Reply(create_failure_reply(text.into()));
    }
    let result = result_file::create_attempt_directory()
        .and_then(|directory| Ok((prepare_inputs(step, directory.path())?, directory)));
    let (Inputs { variables, prelude }, directory) = match result {
        Ok(prepared) => prepared,
        Err(error) => return result_file::create_start_failure(&error),
    };
    let has_stdout_output = step
        .outputs
        .iter()
        .any(|name| is_same_name(name, STDOUT_OUTPUT));
    let command = ShellCommand {
        line: &(prelude + &step.command),
        stdin_text: "",
        variables,
        stdout_limit: if has_stdout_output {
            StdoutLimit::Terminate(MAX_STDOUT_BYTES)
        } else {
            StdoutLimit::KeepTail(MAX_TAIL_BYTES)
        },
    };
    match result_file::run_with_result_file(command, directory.path(), context).await {
        Ok(exited_command) => StepOutcome::Reply(build_reply(exited_command, has_stdout_output)),
        Err(outcome) => *outcome,
    }
}

struct Inputs {
    variables: Vec<(OsString, OsString)>,
    /// Shell statements that precede the command. They contain the inputs' names, never their
    /// values.
    prelude: String,
}

/// Writes each input of `step` to a file under `attempt_directory`, and defines its variable.
fn prepare_inputs(step: &Step, attempt_directory: &Path) -> io::Result<Inputs> {
    let directory = attempt_directory.join("inputs");
    fs::create_dir(&directory)?;
    let mut variables = vec![(INPUTS_DIRECTORY_VARIABLE.into(), directory.clone().into())];
    let mut prelude = String::new();
    for (name, value) in &step.inputs {
        if !name.chars().all(is_name_character) {
            return Err(io::Error::other(format!(
                "{name:?} is not a valid input name"
            )));
        }
        fs::write(directory.join(name), value)?;
        let variable = format_input_variable(name);
        let is_read = step.command.match_indices(&variable).any(|(start, _)| {
            let suffix = &step.command[start + variable.len()..];
            !suffix.starts_with(is_shell_name_character)
        });
        if value.contains('\0') {
            if is_read {
                return Err(io::Error::other(format!(
                    "the input {name} contains a NUL character, which {variable} cannot hold; read \
                     ${INPUTS_DIRECTORY_VARIABLE}/{name} instead"
                )));
            }
        } else if value.len() <= MAX_VARIABLE_BYTES {
            variables.push((variable.into(), value.into()));
        } else if is_shell_name(&variable) {
            // An unexported variable has no size limit. The dot preserves trailing newlines.
            prelude.push_str(&format!(
                "{variable}=$(cat \"${INPUTS_DIRECTORY_VARIABLE}/{name}\" && echo .) || exit; \
                 {variable}=${{{variable}%.}}; "
            ));
        }
    }
    Ok(Inputs { variables, prelude })
}

fn is_shell_name(name: &str) -> bool {
    name.chars().all(is_shell_name_character)
}

fn is_shell_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Builds the reply. Copse decides whether a non-zero `exit_code` fails the step.
fn build_reply(
    ExitedCommand {
        status,
        output,
        mut reply,
    }: ExitedCommand,
    has_stdout_output: bool,
) -> StepReply {
    reply.outputs.retain(|name, _| {
        !is_same_name(name, STDOUT_OUTPUT) && !is_same_name(name, EXIT_CODE_OUTPUT)
    });
    let mut stdout = output.decode_stdout();
    if has_stdout_output {
        reply
            .outputs
            .insert(STDOUT_OUTPUT.into(), std::mem::take(&mut stdout));
    }
    match status.code() {
        Some(code) => {
            _ = reply
                .outputs
                .insert(EXIT_CODE_OUTPUT.into(), code.to_string())
        }
        None => reply.failed = Some(true),
    }
    reply.text = if status.success() {
        join_paragraphs(&[&reply.text, &stdout])
    } else {
        let stderr = output.join_stderr_lines(usize::MAX);
        let stderr_tail =
            &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(MAX_TAIL_BYTES))..];
        join_paragraphs(&[
            &format!("The command failed ({status})."),
            &reply.text,
            stderr_tail,
            &stdout,
        ])
    };
    reply
}
