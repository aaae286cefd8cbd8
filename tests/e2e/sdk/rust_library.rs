//! Runs `examples/hosts/rust`, which `docs/rust.md` quotes.

use std::fs;

use copse_proto::v1::GetTranscriptRequest;
use copse_tests::{Binary, Process, ProcessSpec, RUST_EXAMPLE_NAME, Token, get_workspace_root};

use crate::{api::ApiClient, doc_runner::DocRunner};

#[tokio::test]
async fn the_example_checks_a_send_and_completes_a_run() {
    let read_file = |path| fs::read_to_string(get_workspace_root().join(path)).unwrap();
    assert!(read_file("docs/rust.md").contains(&read_file("examples/hosts/rust/src/main.rs")));

    let runner = DocRunner::with_key().await;
    let commands = "COPSE_TOKEN=$(copse token --kind owner)
        copse bot register Chief --main --id chief
        copse bot create Tester --role 'Tests each release' --id tester";
    runner.run_commands(commands).await;
    let work_directory = tempfile::tempdir().unwrap();
    let program_path = Binary::Copse.get_path().unwrap();
    let spec = ProcessSpec::from_program(program_path.with_file_name(RUST_EXAMPLE_NAME))
        .env("COPSE_ADDRESS", runner.deployment.get_gateway().get_url())
        .env("COPSE_TOKEN", Token::new_host().as_str())
        .env("COPSE_WORK_DIR", work_directory.path());
    let mut host = Process::spawn(&spec).unwrap();
    host.wait_for_output("allowed").await.unwrap();

    let api = ApiClient::from_deployment_as(&runner.deployment, &Token::new_owner());
    let run_id = api.start_run("weekly", "Report on this week").await;
    let run = api.wait_until_done(&run_id).await;
    assert!(run.nodes[0].outputs["notes"].starts_with("The step has "));
    let request = GetTranscriptRequest {
        run: run_id,
        node: run.nodes[0].id.clone(),
        ..GetTranscriptRequest::default()
    };
    let response = api.get_workflow_client().get_transcript(request).await;
    let entries = response.unwrap().into_inner().entries;
    assert_eq!(entries[0].text, "counting the words");

    assert!(host.terminate().await.unwrap().success());
    assert_eq!(host.read_log(), "allowed\n");
}
