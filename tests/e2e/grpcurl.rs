//! Runs the commands of `docs/grpcurl.md`, starting with key generation.

use std::fs;

use copse_tests::get_workspace_root;

use crate::doc_runner::DocRunner;

#[tokio::test]
#[ignore = "needs grpcurl and openssl"]
async fn every_documented_command_prints_its_documented_output() {
    let page = fs::read_to_string(get_workspace_root().join("docs/grpcurl.md")).unwrap();
    let (setup, examples) = page.split_once("\n## Sign tokens\n").unwrap();

    // The page's commands start their own server, which reuses the port of `runner.deployment`.
    let mut runner = DocRunner::new().await;
    runner.deployment.kill().unwrap();
    let directory = tempfile::tempdir().unwrap();
    runner.working_directory = directory.path().into();
    runner.export_variable("COPSE_DATA", directory.path().join("data"));
    runner.export_variable(
        "COPSE_LISTEN",
        runner.deployment.get_gateway().address.to_string(),
    );
    runner.run_markdown(setup).await;
    runner.background_processes[0]
        .wait_for_output("listening on ")
        .await
        .unwrap();

    let checked_output = runner.run_markdown(examples).await;
    for expected in [
        "ERROR_REASON_TOKEN_INVALID",
        "VERDICT_DENY",
        "RUN_STATUS_DONE",
    ] {
        assert!(checked_output.contains(expected), "{checked_output}");
    }
    let watch = &mut runner.background_processes[1];
    watch.wait_for_output("\"Quality\"").await.unwrap();
    watch.wait_for_output("\"cursor\"").await.unwrap();
}
