//! Values that make a response larger than the 4 MiB that gRPC clients accept by default.

mod client;
mod every_rpc;
mod namespace_rpcs;
mod trigger_rpcs;

use copse_proto::v1::{
    GetRunRequest, GetRunResponse, ListAttemptsRequest, ListAttemptsResponse, Step,
    get_whole_response_request::Read,
};
use copse_runtime::create_http_client;
use copse_tests::{Deployment, Storage, Token, Topology};
use serde_json::{Value, json};
use tonic::Code;

use self::client::DefaultClient;

/// The maximum length of a brief or a reply, in characters.
const MAX_TEXT_CHARS: usize = 1 << 20;

/// Returns a text of `length` characters of 4 bytes each.
fn build_text(length: usize) -> String {
    "\u{20000}".repeat(length)
}

fn get_string(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn list_omitted_paths(response: &Value) -> Vec<&str> {
    let fields = response["omitted"].as_array().into_iter().flatten();
    fields
        .map(|field| field["path"].as_str().unwrap())
        .collect()
}

async fn post_json(deployment: &Deployment, path: &str, body: Value) -> Value {
    let url = format!("{}{path}", deployment.get_gateway().get_url())
        .parse()
        .unwrap();
    let request = create_http_client(&url)
        .unwrap()
        .post(url)
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .body(body.to_string());
    serde_json::from_slice(&request.send().await.unwrap().bytes().await.unwrap()).unwrap()
}

/// Starts a run whose only step exceeds 4 MiB, and returns the run's id.
async fn start_oversized_run(client: &mut DefaultClient) -> String {
    let workflow = json!({"id": "single", "nodes": [{"id": "only"}]});
    client
        .call("SaveWorkflow", json!({"workflow": workflow}))
        .await;
    let start_request =
        json!({"workflow": "single", "task": {"brief": build_text(MAX_TEXT_CHARS)}});
    get_string(&client.call("StartRun", start_request).await["run"]["id"])
}

#[tokio::test]
async fn a_host_that_ignores_an_omission_fails_its_step_with_the_cause() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let mut client = DefaultClient::new(&deployment);
    let run_id = start_oversized_run(&mut client).await;
    for (confirm, kind, expected_status) in [
        (true, "accepted", "REPORT_STATUS_OFFER_LAPSED"),
        (false, "reply", "REPORT_STATUS_WITHDRAWN"),
    ] {
        let poll_response = client.call("Poll", json!({"hostId": "host", "confirm": confirm}));
        let poll_response = poll_response.await;
        assert_eq!(list_omitted_paths(&poll_response), ["steps[0].text"]);
        let report = json!({"token": poll_response["steps"][0]["token"], kind: {}});
        let report_response = client.call("Report", json!({"hostId": "host", "reports": [report]}));
        assert_eq!(
            report_response.await["outcomes"][0]["status"],
            expected_status
        );
    }
    let wait_response = client.call("WaitRun", json!({"run": run_id})).await;
    assert!(get_string(&wait_response["run"]["failure"]["text"]).contains("GetWholeResponse"));
}

#[tokio::test]
async fn json_and_opted_in_hosts_get_complete_values_and_mcp_gets_pages() {
    let deployment = Deployment::start(Topology::ThreeProcesses, Storage::create_sqlite().unwrap());
    let deployment = deployment.await.unwrap();
    let mut client = DefaultClient::new(&deployment);
    let run_id = start_oversized_run(&mut client).await;
    let get_call = post_json(
        &deployment,
        "/copse.v1.WorkflowService/GetRun",
        json!({"run": run_id}),
    );
    assert!(get_call.await["run"]["task"]["brief"] == build_text(MAX_TEXT_CHARS));
    client
        .metadata
        .push(("copse-whole-responses", "true".into()));
    let oversized_result = client.try_call("GetRun", json!({"run": run_id})).await;
    assert_eq!(oversized_result.unwrap_err().code(), Code::OutOfRange);

    let prompt = build_text(20_000);
    let workflow = json!({"id": "long", "nodes": [{"id": "only", "prompt": prompt}]});
    client
        .call("SaveWorkflow", json!({"workflow": workflow}))
        .await;
    let get_workflow = async |part: &Value| {
        let arguments = json!({"workflow": "long", "part": part});
        let tool_call = json!({
            "jsonrpc": "2.0", "id": 1, "method": "tools/call",
            "params": {"name": "get_workflow", "arguments": arguments},
        });
        let mut response = post_json(&deployment, "/mcp", tool_call).await;
        assert!(response.to_string().len() < 70_000);
        response["result"]["structuredContent"].take()
    };
    let result = get_workflow(&Value::Null).await;
    let excerpt = get_string(&result["workflow"]["nodes"][0]["prompt"]);
    let (prefix, marker) = excerpt.split_once("[copse omitted").unwrap();
    let mut text = prefix.to_owned();
    let mut part = json!(marker.split_once("part=").unwrap().1);
    while !part.is_null() {
        let mut page = get_workflow(&part).await;
        text += page["text"].as_str().unwrap();
        part = page["next_part"].take();
    }
    assert!(text == prompt);
}

#[tokio::test]
async fn get_whole_response_requires_the_permissions_of_the_original_read() {
    let deployment =
        Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
    let deployment = deployment.await.unwrap();
    let mut owner_client = DefaultClient::with_token(&deployment, &Token::new_owner());
    owner_client
        .call(
            "RegisterBot",
            json!({"id": "chief", "name": "Chief", "main": true}),
        )
        .await;
    let token = deployment.issue_bot_token("chief").await.unwrap();
    let mut bot_client = DefaultClient::with_token(&deployment, &token);
    let start_request = json!({"workflow": "weekly", "task": {"title": "Report"}});
    let owner_run_id =
        get_string(&owner_client.call("StartRun", start_request.clone()).await["run"]["id"]);
    let bot_run_id = get_string(&bot_client.call("StartRun", start_request).await["run"]["id"]);
    let step = owner_client.call("Poll", json!({"hostId": "host"})).await["steps"][0].take();
    let build_get_run_read = |run_id: &str| {
        Read::GetRun(GetRunRequest {
            run: run_id.into(),
            with_workflow: false,
        })
    };
    let response: GetRunResponse = bot_client
        .get_whole_response(build_get_run_read(&bot_run_id))
        .await
        .unwrap();
    assert_eq!(response.run.unwrap().id, bot_run_id);
    let list_attempts_read = Read::ListAttempts(ListAttemptsRequest {
        run: bot_run_id,
        ..ListAttemptsRequest::default()
    });
    let get_step_read = Read::StepToken(get_string(&step["token"]));
    for read in [
        build_get_run_read(&owner_run_id),
        list_attempts_read,
        get_step_read,
    ] {
        let status = bot_client.get_whole_response::<()>(read).await.unwrap_err();
        assert_eq!(status.code(), Code::PermissionDenied);
    }

    let settings = json!({"runBotDeniedTools": {"names": ["get_run"]}});
    owner_client.call("UpdateSettings", settings).await;
    owner_client
        .metadata
        .push(("copse-caller", get_string(&step["bot"]["id"])));
    let status = owner_client
        .get_whole_response::<()>(build_get_run_read(&owner_run_id))
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn attempts_keep_the_sent_text_through_a_restart_an_edit_and_a_loop() {
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let mut client = DefaultClient::new(&deployment);
    let draft = json!([{"name": "draft"}]);
    let mut workflow = json!({
        "id": "review",
        "nodes": [{"id": "writer", "outputs": draft}, {"id": "critic", "inputs": draft}],
        "edges": [
            {"source": "writer", "target": "critic"},
            {"source": "critic", "target": "writer", "loop": {"max": 2}},
        ],
    });
    client
        .call("SaveWorkflow", json!({"workflow": workflow}))
        .await;
    let start_request = json!({"workflow": "review", "task": {"brief": build_text(2000)}});
    let run_id = get_string(&client.call("StartRun", start_request).await["run"]["id"]);
    let mut sent_texts = Vec::new();
    for index in 0..4 {
        let poll_response = client.call("Poll", json!({"hostId": "host"})).await;
        let step = &poll_response["steps"][0];
        if index == 1 {
            workflow["nodes"][1]["inputs"] = json!([{"name": "brief"}]);
            client
                .call("SaveWorkflow", json!({"workflow": workflow}))
                .await;
            deployment.restart().await.unwrap();
            client = DefaultClient::new(&deployment);
            let full_step = client.get_whole_response(Read::StepToken(get_string(&step["token"])));
            let full_step: Step = full_step.await.unwrap();
            assert!(step["text"] == full_step.text && step["inputs"] == json!(full_step.inputs));
        }
        let text = format!("Reply {index}\n{}", "A line of prose.\n".repeat(500));
        let outputs = if index % 2 == 0 {
            json!({"draft": text})
        } else {
            json!({})
        };
        let report = json!({"token": step["token"], "reply": {"text": text, "outputs": outputs}});
        client
            .call("Report", json!({"hostId": "host", "reports": [report]}))
            .await;
        sent_texts.push((get_string(&step["nodeId"]), get_string(&step["text"])));
    }
    let wait_response = client.call("WaitRun", json!({"run": run_id})).await;
    assert_eq!(wait_response["run"]["status"], "RUN_STATUS_DONE");
    assert!(
        sent_texts[2].1.contains("Your previous draft: Reply 0")
            && sent_texts[2].1.contains("> Reply 1")
    );

    let list_response = client.get_whole_response(Read::ListAttempts(ListAttemptsRequest {
        run: run_id,
        ..ListAttemptsRequest::default()
    }));
    let list_response: ListAttemptsResponse = list_response.await.unwrap();
    let attempts = list_response.attempts.into_iter();
    let recorded_texts: Vec<_> = attempts
        .map(|attempt| (attempt.node_id, attempt.text))
        .collect();
    sent_texts.sort_by_key(|(node_id, _)| node_id.clone());
    assert!(recorded_texts == sent_texts);
}
