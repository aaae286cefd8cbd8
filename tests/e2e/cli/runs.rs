//! Tests of the `copse runs` subcommands.

use copse_tests::{Process, wait_until};
use serde_json::Value;

use super::{CliFixture, CommandOutput, assert_contains_all, read_stderr};

/// A shell command that saves a workflow that requests approval of a draft at most twice, and then
/// posts the draft.
const SAVE_POST_WORKFLOW_COMMAND: &str = r#"copse call SaveWorkflow '{"workflow": {"id": "post",
    "nodes": [
        {"id": "draft", "outputs": [{"name": "text"}]},
        {"id": "ask", "prompt": "Post it?", "approval": {}, "outputs": [{"name": "decision"}]},
        {"id": "send", "outputs": [{"name": "link"}]}],
    "edges": [
        {"source": "draft", "target": "ask"},
        {"source": "ask", "target": "send"},
        {"source": "ask", "target": "draft", "loop":
            {"max": 2, "failAtMax": true, "until": {"output": "decision", "eq": "approve"}}}]}}'"#;

impl CliFixture {
    fn start_host(&self) -> Process {
        self.spawn_shell(r#"exec copse host --exec 'echo "$COPSE_NODE_ID is done"'"#)
    }

    async fn get_run(&self, selector: &str) -> Value {
        self.run_json(&format!("copse runs show {selector}")).await["run"].take()
    }
}

#[tokio::test]
async fn a_run_is_paused_resumed_stopped_and_retried_by_its_title() {
    let cli = CliFixture::new().await;
    let run_id = cli
        .run_successfully("copse runs start weekly 'Fix issue 12'")
        .await;
    assert_eq!(cli.get_run("'issue 12'").await["id"], run_id.trim());

    assert_contains_all(
        &cli.run_successfully("copse runs pause 12").await,
        &["paused"],
    );
    assert_contains_all(
        &cli.run_successfully("copse runs resume 12").await,
        &["running"],
    );
    cli.assert_failure("copse runs stop 'issue 1'", 3, &["Fix issue 12"])
        .await;
    cli.run_successfully("copse runs stop 12").await;
    let follow_output = cli.run_commands("copse runs follow 12").await;
    assert_eq!(follow_output.exit_code, 8);
    assert_contains_all(&follow_output.stderr, &["copse runs retry"]);

    cli.run_successfully("copse runs retry 12").await;
    assert_eq!(cli.get_run("12").await["retryOf"], run_id.trim());
    let follower = cli.spawn_shell("exec copse runs follow 12");
    wait_until("the log", async || follower.read_log().find("started"))
        .await
        .unwrap();
    let _host = cli.start_host();
    let follow_output = CommandOutput::from_process(follower).await;
    assert_eq!(follow_output.exit_code, 0, "{follow_output:#?}");
    assert_contains_all(&follow_output.stdout, &["writer is done"]);

    cli.assert_failure("copse runs show 12", 2, &[run_id.trim(), "failed", "done"])
        .await;
    let failed_runs = cli.run_json("copse runs list weekly --status failed").await;
    assert_eq!(failed_runs["runs"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_second_approval_request_requires_its_attempt_number() {
    let cli = CliFixture::new().await;
    cli.run_successfully(SAVE_POST_WORKFLOW_COMMAND).await;
    let _host = cli.start_host();
    let follower = cli.spawn_shell("exec copse runs start post News --follow");
    cli.wait_for_output("copse runs list", "needs an answer")
        .await;
    let find_prompt = async || read_stderr(&follower).find("Post it?");
    wait_until("the question", find_prompt).await.unwrap();

    cli.assert_failure(
        "copse runs answer News decision=aprove",
        2,
        &[r#"may or may not mean "approve""#],
    )
    .await;
    cli.run_successfully("copse runs answer News decision=revise -m 'Too long'")
        .await;
    cli.wait_for_output("copse runs show News", "--attempt 2")
        .await;
    let attempts_output = cli
        .run_successfully("copse runs show News --step draft")
        .await;
    assert_contains_all(&attempts_output, &["draft, attempt 2", "Too long"]);
    cli.assert_failure("copse runs approve News", 2, &["--attempt 2"])
        .await;
    cli.assert_failure("copse runs approve News --attempt 1", 1, &["attempt"])
        .await;
    cli.run_successfully("copse runs approve News --attempt 2")
        .await;

    let follow_output = CommandOutput::from_process(follower).await;
    assert_eq!(follow_output.exit_code, 0, "{follow_output:#?}");
    assert_contains_all(&follow_output.stdout, &["send is done"]);
}

#[tokio::test]
async fn a_rejected_step_prevents_downstream_steps_from_running() {
    let cli = CliFixture::new().await;
    cli.run_successfully(SAVE_POST_WORKFLOW_COMMAND).await;
    let _host = cli.start_host();
    cli.run_successfully("copse runs start post News").await;
    cli.wait_for_output("copse runs list", "needs an answer")
        .await;

    cli.run_successfully("copse runs reject News -m 'Not today'")
        .await;
    let follow_output = cli.run_commands("copse runs follow News").await;
    assert_eq!(follow_output.exit_code, 8);
    assert_contains_all(&follow_output.stdout, &["Not today"]);
    assert_contains_all(
        &cli.run_successfully("copse runs show News").await,
        &["send   not run"],
    );
}

#[tokio::test]
async fn rejecting_an_approval_with_a_single_condition_halts_the_run() {
    let cli = CliFixture::new().await;
    let commands = r#"copse call SaveWorkflow '{"workflow": {"id": "gate",
        "nodes": [{"id": "ask", "approval": {}, "outputs": [{"name": "v"}]}, {"id": "post"}],
        "edges": [{"source": "ask", "target": "post", "when": {"output": "v", "eq": "approve"}}]}}'
        copse runs start gate News"#;
    cli.run_successfully(commands).await;
    cli.wait_for_output("copse runs list", "needs an answer")
        .await;
    let show_output = cli.run_successfully("copse runs show News").await;
    assert_contains_all(&show_output, &["v=approve", "v=no"]);
    assert!(!show_output.contains("v=VALUE"), "{show_output}");

    cli.run_successfully("copse runs reject News").await;
    assert_eq!(
        cli.run_commands("copse runs follow News").await.exit_code,
        9
    );
    let show_output = cli.run_successfully("copse runs show News").await;
    assert_contains_all(&show_output, &["halted at ask: v = no", "post  skipped"]);
}

#[tokio::test]
async fn the_result_comes_from_the_final_step_regardless_of_declaration_order() {
    let cli = CliFixture::new().await;
    let _host = cli.start_host();
    let commands = r#"copse call SaveWorkflow '{"workflow": {"id": "backwards",
        "nodes": [
            {"id": "second", "outputs": [{"name": "b"}]},
            {"id": "first", "outputs": [{"name": "a"}]}],
        "edges": [{"source": "first", "target": "second"}]}}'
        copse runs start backwards Task --follow"#;
    let follow_output = cli.run_successfully(commands).await;
    assert!(follow_output.ends_with("b, from second\n  second is done\n"));
    assert!(!follow_output.contains("from first"));
}

#[tokio::test]
async fn follow_loses_no_event_across_a_server_restart() {
    let mut cli = CliFixture::new().await;
    let mut follower = cli.spawn_shell("exec copse runs start weekly Report --follow --json");
    follower
        .wait_for_output("RUN_EVENT_KIND_STARTED")
        .await
        .unwrap();
    cli.deployment.restart().await.unwrap();
    let _host = cli.start_host();

    let follow_output = CommandOutput::from_process(follower).await;
    assert_eq!(follow_output.exit_code, 0, "{follow_output:#?}");
    let values = follow_output.stdout.lines().map(serde_json::from_str);
    let mut values: Vec<Value> = values.collect::<Result<_, _>>().unwrap();
    assert_eq!(values.pop().unwrap()["run"]["status"], "RUN_STATUS_DONE");
    let log = cli.run_json("copse runs log Report").await;
    assert_eq!(log["events"], Value::from(values));
}
