//! Runs the examples in `docs/json.md` and the startup banner with real `curl` and `buf`.

use std::fs;

use copse_tests::{Binary, get_workspace_root};

use crate::{
    doc_runner::DocRunner,
    tls::{Certificates, format_https_url},
};

#[tokio::test]
#[ignore = "needs curl, buf and openapi-spec-validator"]
async fn the_documented_examples_print_their_documented_output() {
    let page = fs::read_to_string(get_workspace_root().join("docs/json.md")).unwrap();
    let checked_output = DocRunner::with_key().await.run_markdown(&page).await;
    for expected_text in ["VERDICT_ALLOW", "did you mean", "data: ", "stdin: OK"] {
        assert!(checked_output.contains(expected_text), "{expected_text}");
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_curl_line_printed_at_start_works() {
    let mut runner = DocRunner::new().await;
    let server = &mut runner.deployment.get_server_mut(Binary::Copse).process;
    let command = server.wait_for_output("JSON: ").await.unwrap();
    assert!(runner.run_commands(&command).await.contains(r#""bots":[]"#));
}

#[tokio::test]
#[ignore = "needs curl and buf"]
async fn json_events_and_grpc_web_work_with_tls_on_every_hop() {
    let (tls, mut runner) = (Certificates::new(), DocRunner::new().await);
    let [gateway, _tree, _workflow] = tls.start_three_processes().await;
    runner.export_variable("CURL_CA_BUNDLE", tls.get_path("ca"));
    runner.export_variable("API", format!("{}/copse.v1", format_https_url(&gateway)));
    for version in ["1.1", "2"] {
        let curl_command = format!("curl -sS --http{version} -w 'on %{{http_version}}'");
        let checks_json = r#"[{"sender": "a", "target": "b"}]"#;
        for (curl_arguments, expected_prefix) in [
            ("-d '' $API.TreeService/ListBots", r#"{"bots":[]"#),
            ("-d '' $API.WorkflowService/ListRuns", r#"{"runs":[]"#),
            (
                &format!("-d '{checks_json}' $API.PolicyService/StreamCheckSend"),
                "data: {",
            ),
        ] {
            let output = runner
                .run_commands(&format!("{curl_command} {curl_arguments}"))
                .await;
            assert!(output.starts_with(expected_prefix), "{output}");
            assert!(output.ends_with(&format!("on {version}")), "{output}");
        }
    }
    let grpc_web_command =
        r#"buf curl --protocol grpcweb --schema proto --cacert "$CURL_CA_BUNDLE""#;
    let list_command = format!("{grpc_web_command} $API.WorkflowService/ListWorkflows");
    assert!(runner.run_commands(&list_command).await.contains("weekly"));
}
