//! The examples in the README and the docs print their documented output.

use std::fs;

use copse_tests::{Binary, get_workspace_root};

use crate::{agents::install_fake_agent, doc_runner::DocRunner};

/// The turn of a fake agent. In `examples/review.yaml`, the critic rejects the first draft.
const REVIEW_TURN: &str = r#"case $COPSE_NODE_ID.$COPSE_ATTEMPT in
  critic.1) send_text 'OUTPUT verdict: revise\n\nOUTPUT notes: Shorter.' ;;
  critic.*) send_text 'OUTPUT verdict: good\n\nOUTPUT notes: Fine now.' ;;
  task.*) send_update '"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":0.25,"currency":"USD"}'
    send_text 'The export is added.' ;;
  *) send_text "Draft $COPSE_ATTEMPT" ;;
esac"#;

#[tokio::test]
async fn the_readme_examples_print_their_documented_output() {
    let mut runner = DocRunner::new().await;
    let _agent = install_fake_agent(&runner, REVIEW_TURN).await;
    let address = runner.deployment.get_gateway().address.to_string();

    runner.run_commands("unset COPSE_ADDRESS").await;
    runner
        .run_section("README.md", "Give the root a goal")
        .await;
    let checked_output = runner.run_section("README.md", "Run a workflow").await;
    assert!(checked_output.contains("writer read"), "{checked_output}");
    let readme = fs::read_to_string(get_workspace_root().join("README.md")).unwrap();
    let example = fs::read_to_string(get_workspace_root().join("examples/review.yaml")).unwrap();
    assert!(readme.contains(&example));

    runner.export_variable("COPSE_ADDRESS", address);
    let checked_output = runner.run_section("README.md", "Organise a team").await;
    assert!(
        checked_output.contains("may not message"),
        "{checked_output}"
    );
    runner
        .run_section("README.md", "Keep runs on a server")
        .await;
    let output = runner.run_commands("copse runs show limerick").await;
    assert!(
        output.contains("done") && output.contains("attempt 2"),
        "{output}"
    );
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_readme_curl_example_prints_its_documented_output() {
    let mut runner = DocRunner::new().await;
    runner.run_section("README.md", "Organise a team").await;
    let checked_output = runner
        .run_section("README.md", "Call it from your own program")
        .await;
    assert!(checked_output.contains("Tester"), "{checked_output}");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_step_can_be_reported_manually_as_the_hosts_page_shows() {
    let mut runner = DocRunner::new().await;
    let checked_output = runner
        .run_section("docs/hosts.md", "Write your own host")
        .await;
    assert!(checked_output.contains("REPORT_STATUS_RECORDED"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_run_can_be_paused_as_the_runs_page_shows() {
    let checked_output = DocRunner::new()
        .await
        .run_section("docs/runs.md", "Try it")
        .await;
    assert!(checked_output.contains("RUN_EVENT_KIND_PAUSED"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn an_approval_can_be_declined_as_the_workflows_page_shows() {
    let checked_output = DocRunner::new()
        .await
        .run_section("docs/workflows.md", "Try it")
        .await;
    assert!(checked_output.contains("NODE_STATUS_SKIPPED"));
}

#[tokio::test]
async fn the_example_can_be_saved_as_its_page_shows() {
    let mut runner = DocRunner::new().await;
    let checked_output = runner
        .run_section("examples/README.md", "Save and start it")
        .await;
    assert!(checked_output.contains("running"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn the_grpcurl_line_printed_at_start_works() {
    let mut runner = DocRunner::new().await;
    let server = &mut runner.deployment.get_server_mut(Binary::Copse).process;
    let arguments = server.wait_for_output("grpcurl ").await.unwrap();

    let output = runner.run_commands(&format!("grpcurl {arguments}")).await;
    assert!(output.contains("copse.v1.PolicyService"), "{output}");
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_card_is_routed_as_the_routing_page_shows() {
    let mut runner = DocRunner::new().await;
    let checked_output = runner.run_section("docs/routing.md", "Ingest a card").await;
    assert!(checked_output.contains("ROUTE_RULE_WORKFLOW_TOKEN"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn a_result_rolls_up_as_the_channels_page_shows() {
    let mut runner = DocRunner::new().await;
    let checked_output = runner.run_section("docs/channels.md", "Try it").await;
    assert!(checked_output.contains("changes (done): Three fixes"));
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn tokens_work_as_the_access_page_shows() {
    let mut runner = DocRunner::with_key().await;
    let checked_output = runner.run_section("docs/access.md", "Use a token").await;
    assert!(checked_output.contains("parentId"));
}

#[tokio::test]
async fn revocation_works_as_the_access_page_shows() {
    let mut runner = DocRunner::with_key().await;
    let checked_output = runner.run_section("docs/access.md", "Revocation").await;
    assert!(checked_output.contains("has been revoked"));
}
