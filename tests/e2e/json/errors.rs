//! Each error is a `google.rpc.Status` with a hint, and has the matching HTTP status code.

use copse_runtime::MAX_MESSAGE_BYTES;
use copse_tests::Binary;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;
use crate::doc_runner::DocRunner;

#[tokio::test]
async fn an_invalid_request_gets_a_specific_error_and_changes_nothing() {
    for topology in TOPOLOGIES {
        let deployment = start_deployment(topology).await;
        let build_empty_post = |rpc| build_post(&deployment, rpc, "{}");
        let build_register_request =
            |body: &str| build_post(&deployment, "TreeService/RegisterBot", body);
        let with_content_type = |content_type| {
            build_register_request(r#"{"name": "A"}"#).header("content-type", content_type)
        };
        let build_get_request = |path| build_request(&deployment, Method::GET, path);
        let items = json!({"requests": vec![json!({}); copse_proto::MAX_REQUEST_ITEMS + 1]});
        let cases = [
            (
                build_empty_post("TreeService/ListBot"),
                404,
                "/copse.v1.TreeService/ListBots?",
            ),
            (
                build_empty_post("HostService/CheckSend"),
                404,
                "PolicyService/CheckSend?",
            ),
            (build_get_request("/zzz"), 404, "/openapi.json"),
            (
                build_get_request("/copse.v1.TreeService/ListBots"),
                405,
                "POST",
            ),
            (
                build_request(&deployment, Method::POST, "/openapi.json"),
                405,
                "GET",
            ),
            (
                build_empty_post("TreeService/Tidy?dry_run=true"),
                400,
                "query string",
            ),
            (with_content_type("text/xml"), 415, "application/json"),
            (with_content_type("application/grpc"), 415, "HTTP/2"),
            (
                build_register_request("{}").header("content-encoding", "br"),
                415,
                "uncompressed",
            ),
            (
                build_register_request("{}").header("grpc-timeout", "2s"),
                400,
                "2S",
            ),
            (
                build_get_request("/copse.v1.TreeService/ListBots")
                    .header("content-type", "application/grpc-web"),
                405,
                "POST",
            ),
            (build_register_request("name=A"), 400, "not valid JSON"),
            (
                build_register_request(r#"{"name": "A""#),
                400,
                "line 1 column 12",
            ),
            (
                build_register_request(r#"{"name": "A", "main": "yes"}"#),
                400,
                "main: ",
            ),
            (
                build_register_request(r#"{"nmae": "A"}"#),
                400,
                r#"did you mean "name"?"#,
            ),
            (build_register_request("{}"), 400, "name"),
            (
                build_register_request(&" ".repeat(MAX_MESSAGE_BYTES + 1)),
                413,
                "16 MiB",
            ),
            (
                build_post(&deployment, "PolicyService/BatchCheckSend", items),
                400,
                "200000 items",
            ),
            (
                build_post(&deployment, "TreeService/GetBot", r#"{"bot": "x"}"#),
                404,
                "\"x\"",
            ),
            (
                build_post(&deployment, "TreeService/WatchTree", r#"{"cursor": 1}"#),
                400,
                "cursor: ",
            ),
        ];
        for (request, expected, expected_hint) in cases {
            let (code, status) = fetch_status_and_json(request).await;
            assert_eq!(code, expected, "{status}");
            assert!(
                status["message"].as_str().unwrap().contains(expected_hint),
                "{status}"
            );
            assert_eq!(status["details"][0]["domain"], "copse", "{status}");
        }
        assert_eq!(
            fetch_json(build_empty_post("TreeService/ListBots")).await["bots"],
            json!([])
        );
    }
}

#[tokio::test]
async fn an_invalid_nested_field_has_its_path_in_the_details() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let workflow = json!({"workflow": {"nodes": [{"id": "a"}, {"promt": "Go."}]}});
    let (_, status) = fetch_status_and_json(build_post(
        &deployment,
        "WorkflowService/SaveWorkflow",
        workflow,
    ))
    .await;
    let violation = &status["details"][1]["fieldViolations"][0];
    assert_eq!(violation["field"], "workflow.nodes[1].promt", "{status}");
}

#[tokio::test]
async fn a_service_timeout_or_outage_is_a_gateway_error() {
    let mut deployment = start_deployment(Topology::ThreeProcesses).await;
    let poll_request = build_post(&deployment, "HostService/Poll", r#"{"hostId": "h"}"#);
    let (code, timeout_status) =
        fetch_status_and_json(poll_request.header("grpc-timeout", "100m")).await;
    assert_eq!(code, 504);
    assert_eq!(
        timeout_status["details"][0]["reason"],
        "ERROR_REASON_TIMED_OUT"
    );

    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    let (code, status) =
        fetch_status_and_json(build_post(&deployment, "TreeService/ListBots", "")).await;
    assert_eq!(code, 503, "{status}");
}

#[tokio::test]
async fn a_stalled_request_body_times_out() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let mut socket = TcpStream::connect(deployment.get_gateway().address)
        .await
        .unwrap();
    let partial_request = "POST /copse.v1.TreeService/ListBots HTTP/1.1\r\n\
                 host: localhost\r\ncontent-length: 2\r\n\r\n{";
    socket.write_all(partial_request.as_bytes()).await.unwrap();
    let mut response = String::new();
    let read_result =
        with_timeout("the error response", socket.read_to_string(&mut response)).await;
    read_result.unwrap().unwrap();
    assert!(response.starts_with("HTTP/1.1 408"), "{response}");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_body_size_limit_applies_to_every_transfer_mode() {
    let runner = DocRunner::from_deployment(start_deployment(Topology::ThreeProcesses).await);
    for flags in [
        "--http1.1",
        "--http1.1 -H expect:",
        "--http1.1 -H 'transfer-encoding: chunked'",
        "--http2-prior-knowledge",
    ] {
        for (byte_count, code) in [(MAX_MESSAGE_BYTES, 200), (MAX_MESSAGE_BYTES + 1, 413)] {
            let command = format!(
                "printf %{byte_count}s '' | curl -sS {flags} -w '%{{http_code}}' --data-binary @- \
                 127.0.0.1:7070/copse.v1.TreeService/ListBots"
            );
            let output = runner.run_commands(&command).await;
            assert!(
                output.ends_with(&format!("}}\n{code}")),
                "{flags}: {output}"
            );
        }
    }
}
