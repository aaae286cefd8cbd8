//! Runs a shell command with `$COPSE_RESULT_FILE`, in which it may report its result as JSON.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, process::ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use copse_client::transcode;
use copse_proto::v1::{StepReply, StepRetryLater};
use serde_json::{Map, Value};
use tempfile::TempDir;

use super::{
    StepContext, StepOutcome, create_failure_reply,
    shell::{self, CommandOutcome, CommandOutput, ShellCommand},
};

/// A reply has at most 2^20 characters, and JSON may escape each as 6 bytes.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// The contents of `$COPSE_RESULT_FILE`: the fields of `StepReply`, and `retry_later`.
#[derive(Debug, Default, PartialEq)]
pub struct ResultFile {
    pub reply: StepReply,
    pub retry_later: Option<StepRetryLater>,
}

/// A command that exited by itself, and did not ask in its result file to be retried later.
pub struct ExitedCommand {
    pub status: ExitStatus,
    pub output: CommandOutput,
    /// The reply in the result file. It is a failure that names the cause if the file is invalid.
    pub reply: StepReply,
}

/// Creates a directory for one attempt's files, which only this user can open.
pub fn create_attempt_directory() -> io::Result<TempDir> {
    let permissions = fs::Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("copse-step-")
        .permissions(permissions)
        .tempdir()
}

/// Runs `command`, with its result file in `attempt_directory`. Returns `Err` if the step's outcome
/// does not depend on the exit status and the output.
pub async fn run_with_result_file(
    mut command: ShellCommand<'_>,
    attempt_directory: &Path,
    context: &StepContext<'_>,
) -> Result<ExitedCommand, Box<StepOutcome>> {
    let path = attempt_directory.join("result.json");
    command
        .variables
        .push(("COPSE_RESULT_FILE".into(), path.clone().into()));
    let outcome = shell::run_command(command, context).await;
    let ResultFile { reply, retry_later } =
        read_result_file(&path).unwrap_or_else(|error| ResultFile {
            reply: create_failure_reply(format!(
                "The command wrote an invalid $COPSE_RESULT_FILE: {error:#}."
            )),
            retry_later: None,
        });
    let usage = reply.usage;
    let create_failure = |text| {
        StepOutcome::Reply(StepReply {
            usage,
            ..create_failure_reply(text)
        })
    };
    Err(Box::new(match (outcome, retry_later) {
        (Ok(CommandOutcome::Exited { status, output }), None) => {
            return Ok(ExitedCommand {
                status,
                output,
                reply,
            });
        }
        (Ok(CommandOutcome::Exited { .. }), Some(report)) => {
            StepOutcome::RetryLater(StepRetryLater {
                usage: usage.or(report.usage),
                ..report
            })
        }
        (Ok(CommandOutcome::Cancelled), _) => {
            if let Some(usage) = usage {
                context.progress.set_usage(usage);
            }
            StepOutcome::Cancelled
        }
        (Ok(CommandOutcome::OutputLimitExceeded(max_bytes)), _) => create_failure(format!(
            "The command was ended for printing more than {max_bytes} bytes. \
             Write large results to a file in $COPSE_RUN_DIR, and reply with its name."
        )),
        (Err(error), _) => create_start_failure(&error),
    }))
}

pub fn create_start_failure(error: &io::Error) -> StepOutcome {
    StepOutcome::Reply(create_failure_reply(format!(
        "The command could not be run: {error}."
    )))
}

fn read_result_file(path: &Path) -> Result<ResultFile> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(ResultFile::default()),
        result => result?,
    };
    // Reading a FIFO would block.
    ensure!(metadata.is_file(), "it is not a regular file");
    let byte_count = metadata.len();
    ensure!(
        byte_count <= MAX_FILE_BYTES,
        "it has {byte_count} bytes, and the limit is {MAX_FILE_BYTES}"
    );
    parse_result_file(&fs::read_to_string(path)?)
}

fn parse_result_file(text: &str) -> Result<ResultFile> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(ResultFile::default());
    }
    let mut fields: Map<String, Value> =
        serde_json::from_str(text).context("expected one JSON object")?;
    if let Some(Value::Object(outputs)) = fields.get_mut("outputs") {
        outputs.retain(|_, value| !value.is_null());
        for value in outputs.values_mut().filter(|value| !value.is_string()) {
            *value = value.to_string().into();
        }
    }
    let retry_later = match fields
        .remove("retry_later")
        .or_else(|| fields.remove("retryLater"))
    {
        None | Some(Value::Null) => None,
        Some(value) => Some(parse_retry_later(value).context("retry_later")?),
    };
    let reply = transcode::deserialize_message(
        &transcode::get_descriptor::<StepReply>(),
        Value::Object(fields),
    );
    let reply = reply?.transcode_to()?;
    Ok(ResultFile { reply, retry_later })
}

fn parse_retry_later(mut value: Value) -> Result<StepRetryLater> {
    // A `Retry-After` header is a number of seconds.
    if let Some(delay) = value.get_mut("delay").filter(|delay| delay.is_number()) {
        *delay = format!("{delay}s").into();
    }
    let report =
        transcode::deserialize_message(&transcode::get_descriptor::<StepRetryLater>(), value);
    let mut report: StepRetryLater = report?.transcode_to()?;
    if report
        .delay
        .is_some_and(|delay| delay.seconds < 0 || delay.nanos < 0)
    {
        bail!("delay must not be negative");
    }
    report.reason = crate::throttle::truncate_reason(&report.reason);
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_and_any_json_value_are_read() {
        let text = "\u{feff}{\"usage\": {\"input_tokens\": 7, \"costMicros\": \"9\"}, \"failed\": false,\r\n\
            \"outputs\": {\"text\": \"a\\n\", \"list\": [1, \"b\"], \"number\": 3, \"none\": null},\r\n\
            \"retryLater\": {\"delay\": 1.5, \"reason\": \"busy\"}}\r\n";
        let ResultFile { reply, retry_later } = parse_result_file(text).unwrap();
        let usage = reply.usage.unwrap();
        assert_eq!(
            (usage.input_tokens, usage.cost_micros, reply.failed),
            (7, 9, Some(false))
        );
        let outputs: Vec<_> = reply.outputs.values().collect();
        assert_eq!(outputs, ["[1,\"b\"]", "3", "a\n"]);
        let delay = retry_later.unwrap().delay.unwrap();
        assert_eq!((delay.seconds, delay.nanos), (1, 500_000_000));
        assert_eq!(parse_result_file(" \n").unwrap(), ResultFile::default());
    }

    #[test]
    fn an_error_names_its_cause() {
        for (text, expected) in [
            (r#"{"outputs": {"a": 1}"#, "line 1"),
            ("{}\n{}", "line 2"),
            ("[]", "one JSON object"),
            (r#"{"output": {}}"#, "outputs"),
            (r#"{"usage": {"input_tokens": -1}}"#, "usage."),
            (
                r#"{"retry_later": {"delay": "soon"}}"#,
                "retry_later: delay",
            ),
            (r#"{"retry_later": {"delay": -3}}"#, "negative"),
        ] {
            let message = format!("{:#}", parse_result_file(text).unwrap_err());
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
