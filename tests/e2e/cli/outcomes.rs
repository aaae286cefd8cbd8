//! Tests how the CLI reports a run's outcome, its retry, and a repeated approval request.

use std::{fs::OpenOptions, io::Write};

use copse_tests::{Process, wait_until};
use futures_util::future::join_all;
use serde_json::Value;

use super::{CliFixture, CommandOutput, assert_contains_all, read_stderr};

/// A shell command that applies a workflow in which `ship` runs only if `review` outputs the
/// verdict `pass`.
const APPLY_GATED_WORKFLOW_COMMAND: &str = "copse workflow apply - >/dev/null <<'END'
id: gated
nodes: [{id: write, outputs: [draft]}, {id: review, outputs: [verdict]}, {id: ship}]
edges:
  - {source: write, target: review}
  - {source: review, target: ship, when: {output: verdict, eq: pass}}
END";

/// Returns an `--exec` flag whose command replies with `review` at the node named "review".
fn format_exec_flag(review: &str) -> String {
    format!(
        r#"--exec 'case $COPSE_NODE_ID in review) echo "{review}";; *) echo "$COPSE_NODE_ID text";; esac'"#
    )
}

fn format_apply_refund(amount: &str) -> String {
    format!(
        "copse workflow apply - >/dev/null <<'END'
id: refund
nodes: [{{id: ask, prompt: 'Refund {amount}?', approval: {{}}}}, {{id: pay, prompt: 'Refund {amount}.'}}]
edges: [{{source: ask, target: pay}}]
END"
    )
}

async fn wait_for_error_output(process: &Process, text: &str) {
    let find_text = async || read_stderr(process).find(text);
    wait_until(text, find_text).await.unwrap();
}

#[tokio::test]
async fn every_command_shows_the_outcome_and_exits_with_its_code() {
    let cases = [
        (
            "OUTPUT verdict: fail",
            9,
            "RUN_OUTCOME_HALTED",
            "halted (review: fail)  2/3",
            "The run halted at review: verdict = fail",
        ),
        (
            "EARLY-END needs-human",
            10,
            "RUN_OUTCOME_NEEDS_HUMAN",
            "needs a person  2/3",
            "The run needs a person",
        ),
        (
            "EARLY-END open-pr",
            0,
            "RUN_OUTCOME_NOT_NEEDED",
            "not needed (open-pr)  2/3",
            "The run was not needed: a step ended it early (open-pr).",
        ),
    ];
    let check_case =
        async |(review, code, outcome, state, reason): (&str, i32, &str, &str, &str)| {
            let (cli, exec_flag) = (CliFixture::new().await, format_exec_flag(review));
            cli.run_successfully(APPLY_GATED_WORKFLOW_COMMAND).await;
            let run_command = format!("copse run gated First {exec_flag} --print write");
            let output = cli.run_commands(&run_command).await;
            assert_eq!(output.exit_code, code, "{output:#?}");
            assert_contains_all(&output.stderr, &[reason]);
            if code == 0 {
                assert_eq!(output.stdout, "write text\n");
            } else {
                assert_eq!(output.stdout, "");
                assert_contains_all(&output.stderr, &["not accepted:\n\nwrite text\n"]);
            }
            assert_contains_all(&cli.run_successfully("copse runs list").await, &[state]);
            assert_contains_all(
                &cli.run_successfully("copse runs show First").await,
                &[reason],
            );

            let output = cli.run_commands(&format!("{run_command} --json")).await;
            let json: Value = serde_json::from_str(&output.stdout).unwrap();
            assert_eq!(
                (output.exit_code, &json["run"]["outcome"]),
                (code, &outcome.into())
            );
            let (filled_field, empty_field) = match code {
                0 => ("result", "partialResult"),
                _ => ("partialResult", "result"),
            };
            assert_eq!(json[filled_field][0]["value"], "write text");
            assert_eq!(json[empty_field], Value::Array(Vec::new()));

            let _host = cli.spawn_shell(&format!("exec copse host {exec_flag}"));
            for command in ["start gated Second --follow", "follow Second"] {
                let output = cli.run_commands(&format!("copse runs {command}")).await;
                assert_eq!(output.exit_code, code, "{output:#?}");
                assert_contains_all(&output.stdout, &[reason]);
            }
            assert_eq!(
                cli.run_commands("copse runs follow Second --json")
                    .await
                    .exit_code,
                code
            );
        };
    join_all(cases.into_iter().map(check_case)).await;
}

#[tokio::test]
async fn a_failed_run_links_its_retry_and_is_not_retried_twice() {
    let cli = CliFixture::new().await;
    cli.run_successfully(APPLY_GATED_WORKFLOW_COMMAND).await;
    let failed_run_id = cli.run_successfully("copse runs start gated Task").await;
    let failed_run_id = failed_run_id.trim();
    cli.run_successfully("copse runs stop Task").await;
    cli.wait_for_output("copse runs list", "failed").await;
    let retry_command = format!("copse runs retry {failed_run_id}");
    let retry_run_id = cli.run_successfully(&retry_command).await;

    let repeated_output = cli.run_commands(&retry_command).await;
    assert_eq!(
        (repeated_output.exit_code, &repeated_output.stdout),
        (0, &retry_run_id)
    );
    assert_contains_all(&repeated_output.stderr, &["already has a retry under way"]);

    let _host = cli.spawn_shell(&format!("exec copse host {}", format_exec_flag("pass")));
    let follow_output = cli.run_commands(&format!("{retry_command} --follow")).await;
    assert_eq!(follow_output.exit_code, 0, "{follow_output:#?}");
    let repeated_output = cli.run_commands(&retry_command).await;
    assert_eq!(repeated_output.stdout, retry_run_id);
    assert_contains_all(&repeated_output.stderr, &["already has a finished retry"]);

    let show_output = cli
        .run_commands(&format!("copse runs show {failed_run_id}"))
        .await;
    assert_contains_all(
        &show_output.stdout,
        &[&format!("retried by  {retry_run_id}")],
    );
    assert!(
        !show_output.stderr.contains("copse runs retry"),
        "{show_output:#?}"
    );
    let show_output = cli
        .run_successfully(&format!("copse runs show {retry_run_id}"))
        .await;
    assert_contains_all(&show_output, &[&format!("retry of    {failed_run_id}")]);
    assert_contains_all(
        &cli.run_successfully("copse runs list").await,
        &["(stopped), retried"],
    );
}

#[tokio::test]
async fn a_piped_answer_to_a_superseded_approval_request_is_never_submitted() {
    let cli = CliFixture::new().await;
    cli.run_successfully(&format_apply_refund("10")).await;
    let run_process =
        cli.spawn_shell("mkfifo answers; exec copse run refund Task --exec cat <>answers");
    wait_for_error_output(&run_process, "Go on?").await;

    cli.run_successfully(&format_apply_refund("10,000")).await;
    let answer_pipe = OpenOptions::new()
        .write(true)
        .open(run_process.directory().join("answers"));
    answer_pipe.unwrap().write_all(b"y\ny\n").unwrap();
    wait_for_error_output(&run_process, "--attempt 2").await;
    assert_contains_all(
        &read_stderr(&run_process),
        &["Refund 10,000?", "no longer read"],
    );
    assert_contains_all(
        &cli.run_successfully("copse runs list").await,
        &["needs an answer"],
    );
    cli.assert_failure("copse runs approve Task", 2, &["--attempt 2"])
        .await;

    cli.run_successfully("copse runs approve Task --attempt 2")
        .await;
    let output = CommandOutput::from_process(run_process).await;
    assert_eq!(output.exit_code, 0, "{output:#?}");
    assert_contains_all(&output.stdout, &["Refund 10,000."]);
}
