//! Unary calls that succeed.

use copse_tests::{Deployment, Storage, Token, Topology};
use serde_json::json;

use super::*;
use crate::metrics::{MetricsSnapshot, with_metrics};

#[tokio::test]
async fn a_workflow_runs_to_completion_using_only_json() {
    for topology in TOPOLOGIES {
        let deployment =
            Deployment::start_with_key(topology, Storage::create_sqlite().unwrap()).await;
        let (deployment, token) = (deployment.unwrap(), Token::new_host());
        let call_rpc = async |rpc, body| {
            fetch_json(build_post(&deployment, rpc, body).bearer_auth(token.as_str())).await
        };

        let start_request = json!({"workflow": "weekly", "task": {"title": "週報 \"<é>\""}});
        let mut run = call_rpc("WorkflowService/StartRun", start_request).await["run"].take();
        for _ in run["nodes"].as_array().unwrap() {
            let poll_response =
                call_rpc("HostService/Poll", json!({"host_id": "h", "wait": "60s"})).await;
            let report =
                json!({"token": poll_response["steps"][0]["token"], "reply": {"text": "Done."}});
            call_rpc(
                "HostService/Report",
                json!({"hostId": "h", "reports": [report]}),
            )
            .await;
        }
        run = call_rpc("WorkflowService/WaitRun", json!({"run": run["id"]})).await["run"].take();
        assert_eq!(run["status"], "RUN_STATUS_DONE");
        assert_eq!(run["task"]["title"], "週報 \"<é>\"");
        assert_eq!(run["paused"], false);
    }
}

#[tokio::test]
async fn every_rpc_is_routed_and_requires_a_token() {
    let deployment =
        Deployment::start_with_key(Topology::ThreeProcesses, Storage::create_sqlite().unwrap())
            .await;
    let deployment = deployment.unwrap();
    let document = fetch_json(build_request(&deployment, Method::GET, "/openapi.json")).await;
    let rules = copse_runtime::auth::get_rules();
    assert_eq!(document["paths"].as_object().unwrap().len(), rules.len());
    let client = build_request(&deployment, Method::GET, "/").build_split().0;
    for path in rules.keys() {
        assert_ne!(
            document["paths"][path]["post"]["description"]
                .as_str()
                .unwrap(),
            ""
        );
        let response = send_request(client.post(deployment.get_gateway().get_url() + path)).await;
        assert_eq!(response.status(), 401, "{path}");
        assert!(response.headers().contains_key("www-authenticate"));
    }
}

#[tokio::test]
async fn every_rpc_returns_its_services_response_as_json_or_events() {
    for topology in TOPOLOGIES {
        let deployment = start_deployment(topology).await;
        let client = build_request(&deployment, Method::GET, "/").build_split().0;
        for path in copse_runtime::auth::get_rules().keys() {
            let response =
                send_request(client.post(deployment.get_gateway().get_url() + path)).await;
            if response.headers()["content-type"] == "text/event-stream" {
                continue;
            }
            let code = response.status().as_u16();
            let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
            // An empty request may omit a required field or a caller, or refer to a nonexistent
            // resource.
            let is_client_error = [3, 5, 7, 9]
                .iter()
                .any(|grpc_code| body["code"] == *grpc_code);
            assert!(code == 200 || is_client_error, "{path}: {code} {body}");
        }
    }
}

#[tokio::test]
async fn empty_bodies_byte_order_marks_and_default_content_types_are_accepted() {
    let deployment = start_deployment(Topology::OneProcess).await;
    seed_bots(&deployment).await;
    let expected = fetch_json(build_post(&deployment, "TreeService/ListBots", "{}")).await;
    assert_eq!(expected["bots"][1]["parentId"], "chief");
    for (content_type, body) in [
        ("application/json", ""),
        ("Application/JSON; charset=utf-8", "\u{feff}{\r\n}\r\n"),
        ("application/x-www-form-urlencoded", r#"{"page_size": "9"}"#),
        ("text/plain;charset=UTF-8", r#"{"pageToken": null}"#),
    ] {
        let request = build_post(&deployment, "TreeService/ListBots", body);
        assert_eq!(
            fetch_json(request.header("content-type", content_type)).await,
            expected
        );
    }
}

#[tokio::test]
async fn headers_become_metadata_and_calls_are_recorded_in_metrics() {
    let storage = Storage::create_sqlite().unwrap();
    let deployment =
        Deployment::start_with(Topology::OneProcess, storage, |_, spec| with_metrics(spec));
    let deployment = deployment.await.unwrap();
    let build_register_request = || {
        build_post(
            &deployment,
            "TreeService/RegisterBot",
            r#"{"name": "Solo"}"#,
        )
        .header("copse-namespace", "elsewhere")
        .header("idempotency-key", "once")
    };
    assert_eq!(
        fetch_json(build_register_request()).await,
        fetch_json(build_register_request()).await
    );
    let response = fetch_json(build_post(&deployment, "TreeService/ListBots", "")).await;
    assert_eq!(response["bots"], json!([]));
    let series = r#"copse_rpc_duration_seconds_count{method="copse.v1.TreeService/RegisterBot"}"#;
    assert_eq!(
        MetricsSnapshot::from_deployment(&deployment)
            .await
            .get_value(series),
        Some(2)
    );
}
