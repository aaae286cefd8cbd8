//! Tests the trace id in log lines, and request logging with `--log debug`.

use copse_core::telemetry::SpanId;
use copse_proto::v1::{tree_service_client::TreeServiceClient, *};
use copse_runtime::create_http_client;
use copse_tests::{Binary, Deployment, SIGNING_KEY, Storage, Token, Topology};
use serde_json::Value;
use tonic::Request;

use crate::api::ApiClient;

async fn start_deployment(topology: Topology, variables: &[(&str, &str)]) -> Deployment {
    let deployment =
        Deployment::start_with(topology, Storage::create_sqlite().unwrap(), |_, spec| {
            variables
                .iter()
                .fold(spec, |spec, (name, value)| spec.env(name, value))
        });
    deployment.await.unwrap()
}

/// Parses the JSON log lines of `binary`. Its standard output is not JSON, and is skipped.
fn read_json_lines(deployment: &Deployment, binary: Binary) -> Vec<Value> {
    let log = deployment.get_server(binary).process.read_log();
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

fn find_line<'a>(lines: &'a [Value], message: &str, request_id: &Value) -> &'a Value {
    lines
        .iter()
        .find(|line| line["message"] == message && line["span"]["request_id"] == *request_id)
        .unwrap_or_else(|| panic!("no line {message:?} for request {request_id} in {lines:#?}"))
}

#[tokio::test]
async fn a_log_line_has_the_callers_trace_id_without_a_collector() {
    let parent = SpanId::from_root_id("the caller");
    let trace_id = format!("{:032x}", parent.trace);
    for (format, expected) in [
        ("text", format!("trace_id={trace_id}")),
        ("json", format!(r#""trace_id":"{trace_id}""#)),
    ] {
        // This filter enables neither the request lines nor the module that creates the span.
        let variables = [
            ("COPSE_LOG", "info,copse_server::auth=debug"),
            ("COPSE_LOG_FORMAT", format),
            ("COPSE_KEY", SIGNING_KEY),
        ];
        let deployment = start_deployment(Topology::OneProcess, &variables).await;
        let mut request = Request::new(EnsureRootRequest {});
        let header = parent.format_traceparent(false).parse().unwrap();
        request.metadata_mut().insert("traceparent", header);
        let mut client = ApiClient::from_deployment(&deployment).get_tree_client();
        client.ensure_root(request).await.unwrap_err();

        let log = deployment.get_gateway().process.read_log();
        let line = log.lines().find(|line| line.contains("rejected by access"));
        assert!(line.is_some_and(|line| line.contains(&expected)), "{log}");
        assert!(!log.contains("RPC started"), "{log}");
    }
}

#[tokio::test]
async fn the_debug_log_follows_a_request_across_processes() {
    let variables = [
        ("COPSE_LOG", "debug"),
        ("COPSE_LOG_FORMAT", "json"),
        ("COPSE_KEY", SIGNING_KEY),
    ];
    let deployment = start_deployment(Topology::ThreeProcesses, &variables).await;
    let token = Token::new_owner().with_namespace(Some("acme"));
    let mut request = copse_runtime::create_request(
        &copse_core::Namespace::new("acme"),
        GetBotRequest {
            bot: "private text".into(),
        },
    );
    let caller = "owner".parse().unwrap();
    request.metadata_mut().insert("copse-caller", caller);
    let mut client = TreeServiceClient::new(deployment.create_channel_as(&token));
    client.get_bot(request).await.unwrap_err();

    let gateway_lines = read_json_lines(&deployment, Binary::Copse);
    let tree_lines = read_json_lines(&deployment, Binary::Tree);
    let first_line = gateway_lines
        .iter()
        .find(|line| line["span"]["rpc.method"] == "copse.v1.TreeService/GetBot");
    let request_id = &first_line.unwrap()["span"]["request_id"];
    assert!(request_id.is_string());
    find_line(&gateway_lines, "forwarding to a replica", request_id);
    find_line(&tree_lines, "token accepted", request_id);
    for lines in [&gateway_lines, &tree_lines] {
        let start_line = find_line(lines, "RPC started", request_id);
        assert_eq!(start_line["namespace"], "acme");
        assert_eq!(start_line["caller"], "owner");
        let end_line = find_line(lines, "RPC finished", request_id);
        assert_eq!(end_line["status"], "NOT_FOUND");
        assert!(end_line["reason"].is_string() && end_line["duration"].is_string());
        for line in lines {
            let (target, text) = (line["target"].as_str().unwrap(), line.to_string());
            assert!(target.starts_with("copse"), "{text}");
            assert!(!text.contains(token.as_str()), "{text}");
            assert!(!text.contains("private text"), "{text}");
        }
    }
}

#[tokio::test]
async fn an_http_request_and_its_rpc_share_a_request_id() {
    let variables = [("COPSE_LOG", "debug"), ("COPSE_LOG_FORMAT", "json")];
    let deployment = start_deployment(Topology::OneProcess, &variables).await;
    let path = "/copse.v1.TreeService/EnsureRoot";
    let url = format!("{}{path}", deployment.get_gateway().get_url());
    let url = url.parse().unwrap();
    let request = create_http_client(&url).unwrap().post(url).body("{}");
    let response = request.header("content-type", "application/json").send();
    assert_eq!(response.await.unwrap().status(), 200);

    let lines = read_json_lines(&deployment, Binary::Copse);
    let start_line = lines.iter().find(|line| line["path"] == path).unwrap();
    let request_id = &start_line["span"]["request_id"];
    assert_eq!(
        find_line(&lines, "RPC finished", request_id)["status"],
        "OK"
    );
    let end_line = find_line(&lines, "HTTP request finished", request_id);
    assert_eq!(end_line["status"], 200);
}
