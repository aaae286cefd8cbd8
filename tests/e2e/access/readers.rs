//! Viewer and approver tokens, through every interface.

use copse_proto::v1::{
    ErrorReason::NotPermitted, get_whole_response_request::Read,
    workflow_service_client::WorkflowServiceClient, *,
};
use copse_runtime::{auth::get_tools, create_http_client};
use copse_tests::{Deployment, Token, Topology, wait_until};
use serde_json::{Value, json};

use super::{get_error_reason, register_bot, requests::read_json, start_deployment};

fn build_request(
    deployment: &Deployment,
    path: &str,
    token: &Token,
    body: &Value,
) -> reqwest::RequestBuilder {
    let url = format!("{}{path}", deployment.get_gateway().get_url())
        .parse()
        .unwrap();
    let request = create_http_client(&url).unwrap().post(url);
    request
        .header("authorization", token.as_header_value())
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .body(body.to_string())
}

async fn call_rpc(deployment: &Deployment, token: &Token, method: &str, body: Value) -> Value {
    let request = build_request(deployment, &format!("/copse.v1.{method}"), token, &body);
    read_json(request.send().await.unwrap())
        .await
        .expect(method)
}

/// Starts a run of a workflow that has only `node`, and returns its id.
async fn start_run(deployment: &Deployment, node: Value) -> String {
    let (owner, id) = (Token::new_owner(), node["id"].clone());
    let workflow = json!({"workflow": {"id": id, "nodes": [node]}});
    call_rpc(deployment, &owner, "WorkflowService/SaveWorkflow", workflow).await;
    let request = json!({"workflow": id, "task": {"title": "A task"}});
    let response = call_rpc(deployment, &owner, "WorkflowService/StartRun", request).await;
    response["run"]["id"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_reader_gets_no_tool_no_bot_and_no_credential_that_writes() {
    let deployment = start_deployment(Topology::OneProcess).await;
    register_bot(&deployment, "chief").await;
    let run_id = start_run(&deployment, json!({"id": "work", "prompt": "Work"})).await;
    let host_token = Token::new_host();
    let response = call_rpc(
        &deployment,
        &host_token,
        "HostService/Poll",
        json!({"hostId": "h"}),
    )
    .await;
    let step = &response["steps"][0];
    let text = format!(
        "COPSE_TOKEN={}\nHOME=/",
        step["credential"].as_str().unwrap()
    );
    let entry = json!({"kind": "TRANSCRIPT_ENTRY_KIND_LOG", "text": text});
    let report = json!({"token": step["token"], "progress": {"transcript": [entry]}});
    call_rpc(
        &deployment,
        &host_token,
        "HostService/Report",
        json!({"hostId": "h", "reports": [report]}),
    )
    .await;

    for kind in [TokenKind::Viewer, TokenKind::Approver] {
        let token = Token::from_holder(kind, "ada");
        let request = json!({"run": run_id, "node": "work"});
        let transcript = call_rpc(
            &deployment,
            &token,
            "WorkflowService/GetTranscript",
            request,
        )
        .await;
        assert_eq!(
            transcript["entries"][0]["text"],
            "COPSE_TOKEN=copse_step_…\nHOME=/"
        );

        let read = Some(Read::StepToken(step["token"].as_str().unwrap().into()));
        let mut client = WorkflowServiceClient::new(deployment.create_channel_as(&token));
        let result = client
            .get_whole_response(GetWholeResponseRequest { read })
            .await;
        assert_eq!(get_error_reason(result), Some(NotPermitted));

        let request = build_request(
            &deployment,
            "/copse.v1.TreeService/ListBots",
            &token,
            &json!({}),
        );
        let response = request
            .header("copse-caller", "chief")
            .send()
            .await
            .unwrap();
        assert_eq!(read_json(response).await.unwrap_err().reason, NotPermitted);

        let list_request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
        let response = build_request(&deployment, "/mcp", &token, &list_request)
            .send()
            .await;
        let tool_list = response.unwrap().text().await.unwrap();
        for (_, tool) in get_tools() {
            let is_listed = tool_list.contains(&format!(r#""name":"{}""#, tool.name));
            assert_eq!(
                is_listed,
                tool.effect() == ToolEffect::Reads,
                "{}",
                tool.name
            );
        }
    }
}

#[tokio::test]
async fn in_the_console_a_viewer_reads_and_only_an_approver_answers() {
    let deployment = start_deployment(Topology::OneProcess).await;
    register_bot(&deployment, "chief").await;
    let node = json!({"id": "gate", "prompt": "Ship?", "approval": {}});
    let run_id = start_run(&deployment, node).await;
    let url = deployment.get_gateway().get_url();
    let client = create_http_client(&url.parse().unwrap()).unwrap();
    let post_form = async |path: &str, cookie: &str, fields: String| {
        let request = client
            .post(format!("{url}{path}"))
            .header("cookie", cookie)
            .header("copse-namespace", "default")
            .header("content-type", "application/x-www-form-urlencoded");
        request.body(fields).send().await.unwrap()
    };
    for (kind, answer_status) in [(TokenKind::Viewer, 403), (TokenKind::Approver, 200)] {
        let token = Token::from_holder(kind, "ada");
        let response = post_form("/sign-in", "", format!("token={}", token.as_str())).await;
        let (cookie, _) = response.headers()["set-cookie"]
            .to_str()
            .unwrap()
            .split_once(';')
            .unwrap();
        let get_page = async |path: &str| {
            let response = client
                .get(format!("{url}{path}"))
                .header("cookie", cookie)
                .send()
                .await;
            let response = response.unwrap();
            assert_eq!(response.status(), 200, "{path}");
            response.text().await.unwrap()
        };
        for path in [
            "/",
            "/bot?id=chief",
            "/workflows",
            "/workflow?id=gate",
            "/stage",
            "/runs",
            "/channels",
        ] {
            assert!(get_page(path).await.contains("data-read-only"), "{path}");
        }
        let run_path = format!("/run/{run_id}");
        let find_question = async || {
            Some(get_page(&run_path).await).filter(|page| page.contains("needs your answer"))
        };
        let page = wait_until("the question", find_question).await.unwrap();
        assert_eq!(page.contains("/runs/answer"), kind == TokenKind::Approver);

        let response =
            post_form("/bot/create", cookie, "name=Cook&role=cooks&parent=".into()).await;
        assert_eq!(response.status(), 403);
        let response = post_form(
            "/runs/answer",
            cookie,
            format!("run={run_id}&node=gate&attempt=1&text="),
        )
        .await;
        assert_eq!(response.status(), answer_status);
    }
    let response = call_rpc(
        &deployment,
        &Token::new_owner(),
        "WorkflowService/WaitRun",
        json!({"run": run_id}),
    )
    .await;
    assert_eq!(response["run"]["status"], "RUN_STATUS_DONE");
}
