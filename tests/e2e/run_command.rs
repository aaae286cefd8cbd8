//! `copse run`, standalone and against a server.

use std::{fs, os::unix::fs::PermissionsExt};

use copse_tests::wait_until;
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    doc_runner::DocRunner,
    workflow_files::{assert_exit_code, set_up_workspace},
};

/// A mock agent for `examples/review.yaml`: the critic rejects the first draft.
const MOCK_AGENT_SCRIPT: &str = r#"#!/bin/sh
[ "$*" = -p ] && grep -q . || exit 1
case $COPSE_NODE_ID.$COPSE_ATTEMPT in
  critic.1) printf 'OUTPUT verdict: revise\n\nOUTPUT notes: Shorter.\n' ;;
  critic.*) printf '**OUTPUT verdict:** Good.\n\nOUTPUT notes: Fine now.\n' ;;
  *) echo "Draft $COPSE_ATTEMPT" ;;
esac
"#;
const APPROVAL_WORKFLOW: &str = "id: gated
nodes: [{id: make, outputs: [thing]}, {id: ask, prompt: Ship it?, approval: {}}, {id: ship}]
edges: [{source: make, target: ask}, {source: ask, target: ship}]";
const REVIEW_COMMAND: &str = "copse run $EXAMPLES/review.yaml 'A haiku' --exec 'claude -p'";

/// Prepends a mock `claude` to the runner's `PATH`. It exists until the returned directory is
/// dropped.
async fn install_mock_agent(runner: &DocRunner) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("claude");
    fs::write(&program, MOCK_AGENT_SCRIPT).unwrap();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let set_path_command = format!("PATH='{}':$PATH", directory.path().display());
    runner.run_commands(&set_path_command).await;
    directory
}

async fn set_up_standalone_workspace() -> (DocRunner, TempDir) {
    let (runner, directory) = set_up_workspace().await;
    let setup_commands = "unset COPSE_ADDRESS; mkdir temporary; TMPDIR=$PWD/temporary";
    runner.run_commands(setup_commands).await;
    (runner, directory)
}

#[tokio::test]
async fn only_the_result_is_on_stdout_and_no_temporary_file_remains() {
    let (runner, _directory) = set_up_standalone_workspace().await;
    let _agent = install_mock_agent(&runner).await;

    let draft = runner
        .run_commands(&format!("{REVIEW_COMMAND} --print writer 2>progress"))
        .await;
    assert_eq!(draft, "Draft 2\n");
    let progress = runner.run_commands("cat progress").await;
    assert!(progress.contains("critic"), "{progress}");

    let final_output = runner
        .run_commands(&format!("{REVIEW_COMMAND} 2>progress"))
        .await;
    assert!(
        final_output.contains("## critic.notes\n\nFine now.\n"),
        "{final_output}"
    );

    let json = runner
        .run_commands(&format!("{REVIEW_COMMAND} --json --print critic.notes"))
        .await;
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["result"][0]["value"], "Fine now.");
    assert_eq!(json["run"]["status"], "RUN_STATUS_DONE");
    let find_command = "find $TMPDIR $COPSE_WORK_DIR -mindepth 1";
    assert_eq!(runner.run_commands(find_command).await, "");
}

#[tokio::test]
async fn a_task_on_standard_input_reaches_the_command_as_text() {
    let (runner, _directory) = set_up_standalone_workspace().await;
    let run_command =
        r"printf 'Größe\n$(exit 1)\n' | copse run weekly - --exec 'cat >>seen; echo ok'";
    runner.run_commands(run_command).await;
    let input = runner.run_commands("cat seen").await;
    assert!(input.contains("task: Größe\n$(exit 1)\n"), "{input}");
}

#[tokio::test]
async fn each_error_has_its_exit_code_and_a_hint() {
    let (runner, directory) = set_up_standalone_workspace().await;
    fs::write(directory.path().join("bad.yaml"), "id: a\nnode: []").unwrap();
    fs::write(directory.path().join("gated.yaml"), APPROVAL_WORKFLOW).unwrap();
    for (arguments, code, expected_hint) in [
        ("weakly task --exec 'touch ran'", 3, "delivery, weekly"),
        (
            "none.yaml task --exec 'touch ran'",
            2,
            "cannot read none.yaml",
        ),
        (
            "bad.yaml task --exec 'touch ran'",
            2,
            "bad.yaml:2:1: node: unknown field",
        ),
        ("weekly ' ' --exec 'touch ran'", 2, "the task is empty"),
        (
            "weekly task --exec 'touch ran' --print writter",
            2,
            "Did you mean \"writer\"",
        ),
        (
            "gated.yaml task --exec 'touch ran'",
            2,
            "pipe the answers in",
        ),
        (
            "weekly task --exec no-such-agent",
            8,
            "install it, or correct --exec",
        ),
        (
            "weekly task --exec 'echo No credit >&2; false'",
            8,
            "No credit",
        ),
    ] {
        let output = assert_exit_code(&runner, code, &format!("copse run {arguments}")).await;
        assert!(output.contains(expected_hint), "{arguments}\n{output}");
    }
    assert!(!directory.path().join("ran").exists());
}

#[tokio::test]
async fn a_missing_token_or_an_unreachable_server_prints_a_hint() {
    let (mut runner, run_command) = (
        DocRunner::with_key().await,
        "copse run weekly task --exec date",
    );
    assert!(
        assert_exit_code(&runner, 4, run_command)
            .await
            .contains("COPSE_TOKEN")
    );
    let command_with_token =
        format!("export COPSE_TOKEN=$(copse token --kind owner); {run_command}");
    runner.run_commands(&command_with_token).await;
    runner.deployment.kill().unwrap();
    assert!(
        assert_exit_code(&runner, 5, run_command)
            .await
            .contains("copse serve")
    );
}

#[tokio::test]
async fn an_approval_is_answered_on_standard_input() {
    let (runner, directory) = set_up_standalone_workspace().await;
    fs::write(directory.path().join("gated.yaml"), APPROVAL_WORKFLOW).unwrap();
    let run_command = "copse run gated.yaml task --exec 'touch $COPSE_NODE_ID; echo ok'";
    assert_exit_code(&runner, 8, &format!("echo n | {run_command}")).await;
    assert_exit_code(&runner, 2, &format!("true | {run_command}")).await;
    assert!(directory.path().join("make").exists() && !directory.path().join("ship").exists());

    let output = runner
        .run_commands(&format!("echo Yes | {run_command}"))
        .await;
    assert!(output.contains("Ship it?"), "{output}");
    assert!(directory.path().join("ship").exists());
}

#[tokio::test]
async fn on_a_server_an_approval_can_be_answered_by_another_process() {
    let (runner, directory) = set_up_workspace().await;
    fs::write(directory.path().join("gated.yaml"), APPROVAL_WORKFLOW).unwrap();
    let mut run_process =
        runner.spawn_shell("exec copse run gated.yaml task --exec 'echo $COPSE_NODE_ID-ok'");
    let selector = run_process
        .wait_for_output("copse runs approve ")
        .await
        .unwrap();
    runner
        .run_commands(&format!("copse runs approve {selector}"))
        .await;
    assert!(
        run_process.wait_for_exit().await.unwrap().success(),
        "{run_process}"
    );
    assert!(
        run_process.read_log().ends_with("\nship-ok\n"),
        "{run_process}"
    );
}

#[tokio::test]
async fn on_a_server_the_run_is_kept_and_a_saved_workflow_is_never_replaced() {
    let (runner, _directory) = set_up_workspace().await;
    let _agent = install_mock_agent(&runner).await;
    runner.run_commands(REVIEW_COMMAND).await;
    let list_output = runner.run_commands("copse runs list").await;
    assert!(
        list_output.contains("A haiku") && list_output.contains("done"),
        "{list_output}"
    );

    let output = assert_exit_code(&runner, 3, "copse run weakly task --exec cat").await;
    assert!(output.contains("Did you mean \"weekly\""), "{output}");

    let edited_workflow_command =
        "sed 's/max: 3/max: 2/' $EXAMPLES/review.yaml | copse run - task --exec cat";
    let output = assert_exit_code(&runner, 1, edited_workflow_command).await;
    assert!(output.contains("copse workflow apply"), "{output}");
    assert!(
        runner
            .run_commands("copse workflow export review")
            .await
            .contains("max: 3")
    );
}

#[tokio::test]
async fn ctrl_c_stops_the_run_and_ends_its_commands() {
    for (is_shared, (runner, directory)) in [
        (false, set_up_standalone_workspace().await),
        (true, set_up_workspace().await),
    ] {
        let script = "touch $COPSE_RUN_DIR/half; echo $$ >pid; exec sleep 600";
        let mut run_process =
            runner.spawn_shell(&format!("exec copse run weekly task --exec '{script}'"));
        let read_pid = async || {
            fs::read_to_string(directory.path().join("pid"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        let command_pid =
            Pid::from_raw(wait_until("the command", read_pid).await.unwrap()).unwrap();

        run_process.send_signal(Signal::INT).unwrap();
        assert_eq!(
            run_process.wait_for_exit().await.unwrap().code(),
            Some(130),
            "{run_process}"
        );
        assert!(test_kill_process(command_pid).is_err());
        assert!(
            run_process.read_log().contains("files are kept in"),
            "{run_process}"
        );
        runner.run_commands("test -f $COPSE_WORK_DIR/*/half").await;
        if is_shared {
            let list_output = runner.run_commands("copse runs list").await;
            assert!(list_output.contains("failed (stopped)"), "{list_output}");
        } else {
            assert_eq!(runner.run_commands("ls -A $TMPDIR").await, "");
        }
    }
}

#[tokio::test]
async fn a_run_directory_that_holds_files_is_kept_and_its_path_is_printed() {
    for (runner, _directory) in [
        set_up_standalone_workspace().await,
        set_up_workspace().await,
    ] {
        let run_command =
            "copse run weekly task --exec 'echo $COPSE_NODE_ID >$COPSE_RUN_DIR/last; echo ok'";
        let output = runner.run_commands(run_command).await;
        let (_, printed_path) = output.split_once("files are kept in ").unwrap();
        let output = runner.run_commands(&format!("{run_command} --json")).await;
        let json: Value = serde_json::from_str(&output).unwrap();

        for path in [printed_path.trim_end(), json["runDir"].as_str().unwrap()] {
            assert_eq!(
                fs::read_to_string(format!("{path}/last")).unwrap(),
                "writer\n"
            );
        }
    }
}

#[tokio::test]
async fn a_draft_that_is_never_accepted_stays_off_standard_output() {
    let (runner, _directory) = set_up_standalone_workspace().await;
    let command = "case $COPSE_NODE_ID in critic) echo OUTPUT verdict: revise;; *) echo Draft $COPSE_ATTEMPT;; esac";
    let run_command =
        format!("copse run $EXAMPLES/review.yaml task --exec '{command}' --print writer >out");
    let output = assert_exit_code(&runner, 8, &run_command).await;
    assert!(output.contains("not accepted:\n\nDraft 3\n"), "{output}");
    assert_eq!(runner.run_commands("cat out").await, "");
}

#[tokio::test]
async fn a_step_calls_the_embedded_server_only_as_its_bot() {
    let (runner, _directory) = set_up_standalone_workspace().await;
    let commands = r#"
        echo '{id: job, nodes: [{id: work, outputs: [out]}]}' >job.yaml
        cat >step.sh <<'END'
copse check "$COPSE_BOT_ID" --tool Read >check 2>&1
copse runs stop "$COPSE_RUN_ID" 2>stop
env -u COPSE_TOKEN copse workflow list 2>anonymous
copse mcp </dev/null 2>mcp
echo finished
END
        COPSE_CALLER=chief COPSE_TOKEN=secret copse run job.yaml task --exec 'sh step.sh' 2>progress
        tail check stop anonymous mcp"#;
    let output = runner.run_commands(commands).await;
    assert!(output.starts_with("finished\n"), "{output}");
    for expected in [
        "abstain",
        "this is a step's credential",
        "this server needs a token",
        "copse mcp: serving",
    ] {
        assert!(
            output.to_lowercase().contains(expected),
            "{expected}: {output}"
        );
    }
}
