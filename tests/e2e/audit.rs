//! The audit log and the names on runs, on real servers.

use copse_runtime::{
    auth::{Claims, Holder, Role},
    create_http_client,
};
use copse_tests::{
    Binary, Deployment, SIGNING_KEY, Storage, Token, Topology, get_workspace_root, wait_until,
};
use serde_json::{Value, json};

use crate::doc_runner::DocRunner;

/// Text that must appear in no event.
const CONFIDENTIAL: &str = "confidential-0123456789";

/// A JSON client with the metadata of one caller.
#[derive(Clone)]
struct Client {
    http_client: reqwest::Client,
    base_url: String,
    headers: Vec<(&'static str, String)>,
}

impl Client {
    fn new(deployment: &Deployment, token: &Token) -> Self {
        let base_url = deployment.get_gateway().get_url();
        Self {
            http_client: create_http_client(&base_url.parse().unwrap()).unwrap(),
            base_url,
            headers: vec![("authorization", token.as_header_value().into())],
        }
    }

    fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.into()));
        client
    }

    async fn try_call(&self, rpc: &str, body: Value) -> Result<Value, Value> {
        let url = format!("{}/copse.v1.{rpc}", self.base_url);
        let mut request = self.http_client.post(url);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request = request.header("content-type", "application/json");
        let response = request.body(body.to_string()).send().await.unwrap();
        let is_success = response.status().is_success();
        let body = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        if is_success { Ok(body) } else { Err(body) }
    }

    async fn call(&self, rpc: &str, body: Value) -> Value {
        self.try_call(rpc, body).await.expect(rpc)
    }

    async fn get_error_reason(&self, rpc: &str, body: Value) -> Value {
        self.try_call(rpc, body).await.expect_err(rpc)["details"][0]["reason"].take()
    }

    /// Returns `actor action target summary` for each event, oldest first, from pages of 3.
    async fn list_events(&self, mut request: Value) -> Vec<String> {
        let mut lines = Vec::new();
        request["pageSize"] = 3.into();
        loop {
            let mut page = self
                .call("WorkflowService/ListAuditEvents", request.clone())
                .await;
            for event in page["events"].as_array().unwrap() {
                assert!(!event.to_string().contains(CONFIDENTIAL), "{event}");
                let fields = ["actor", "action", "target", "summary"];
                let values = fields.map(|field| event[field].as_str().unwrap());
                lines.insert(0, values.join(" ").trim().to_owned());
            }
            if page["nextPageToken"] == "" {
                return lines;
            }
            request["pageToken"] = page["nextPageToken"].take();
        }
    }
}

fn sign_owner_token(holder: &str) -> Token {
    let holder = Holder::parse_or_generate(holder).unwrap();
    let lifetime = std::time::Duration::from_hours(24);
    let claims = Claims::new(Role::Owner { holder }, None, lifetime);
    let access = copse_server::auth::Access::with_keys(SIGNING_KEY).unwrap();
    Token::from_text(&access.sign_token(&claims).unwrap())
}

async fn check_audit_log(storage: Storage) {
    let deployment = Deployment::start_with_key(Topology::ThreeProcesses, storage).await;
    let mut deployment = deployment.unwrap();
    let alice = Client::new(&deployment, &sign_owner_token("alice"));

    let bot = json!({"id": "chief", "name": "Chief", "main": true, "prompt": CONFIDENTIAL});
    alice.call("TreeService/RegisterBot", bot.clone()).await;
    alice.call("TreeService/RegisterBot", bot).await;
    let build_workflow = |id: &str| {
        let node = json!({"id": "gate", "prompt": CONFIDENTIAL, "approval": {}});
        json!({"id": id, "name": format!("{id} {CONFIDENTIAL}"), "savedBy": "forged", "nodes": [node]})
    };
    let mut workflow = build_workflow("release");
    workflow["webhook"] = json!({"signature": "WEBHOOK_SIGNATURE_GITHUB"});
    let save_rpc = "WorkflowService/SaveWorkflow";
    let dry_run = json!({"workflow": workflow, "validateOnly": true});
    alice.call(save_rpc, dry_run).await;
    let conflict = json!({"workflow": workflow, "expectedVersion": 7});
    alice.try_call(save_rpc, conflict).await.unwrap_err();
    let response = alice.call(save_rpc, json!({"workflow": workflow})).await;
    assert_eq!(response["workflow"]["savedBy"], "alice");
    let secret = json!({"workflow": workflow["name"], "secret": CONFIDENTIAL});
    alice.call("TriggerService/SetWebhookSecret", secret).await;

    let token_request = json!({"kind": "TOKEN_KIND_HOST", "holder": "ci"});
    let issued = alice.call("TreeService/IssueToken", token_request).await;
    let host_token = Token::from_text(issued["token"].as_str().unwrap());
    let host = Client::new(&deployment, &host_token);
    let chief = host.with_header("copse-caller", "chief");
    let start = json!({"workflow": "release", "task": {"title": CONFIDENTIAL}});
    let keyed_chief = chief.with_header("idempotency-key", "start");
    let start_rpc = "WorkflowService/StartRun";
    let response = keyed_chief.call(start_rpc, start.clone()).await;
    assert_eq!(keyed_chief.call(start_rpc, start).await, response);
    assert_eq!(response["run"]["requestedBy"], "alice/ci (bot chief)");
    let run_id = response["run"]["id"].as_str().unwrap();
    let run_request = json!({"run": run_id});
    wait_until("the approval is requested", async || {
        let response = host
            .call("WorkflowService/GetRun", run_request.clone())
            .await;
        (response["run"]["nodes"][0]["attempts"] == 1).then_some(())
    })
    .await
    .unwrap();
    for rpc in ["PauseRun", "PauseRun", "ResumeRun"] {
        host.call(&format!("WorkflowService/{rpc}"), run_request.clone())
            .await;
    }
    let answer =
        json!({"run": run_id, "node": "gate", "attempt": 1, "text": CONFIDENTIAL, "failed": true});
    alice.call("WorkflowService/AnswerStep", answer).await;
    let saves = ["one", "two"].map(|id| json!({"workflow": build_workflow(id)}));
    let apply_request = json!({"saves": saves});
    alice
        .call("WorkflowService/ApplyWorkflows", apply_request)
        .await;
    let deletion = json!({"workflow": workflow["name"]});
    alice.call("WorkflowService/DeleteWorkflow", deletion).await;
    let settings_rpc = "WorkflowService/UpdateWorkflowSettings";
    alice
        .call(settings_rpc, json!({"auditRetentionDays": 30}))
        .await;
    alice
        .call("TreeService/RemoveBot", json!({"bot": "Chief"}))
        .await;

    for binary in [Binary::Tree, Binary::Workflow] {
        deployment.get_server_mut(binary).restart().await.unwrap();
    }
    let list_rpc = "WorkflowService/ListAuditEvents";
    wait_until("both services respond", async || {
        alice.try_call(list_rpc, json!({})).await.ok()
    })
    .await
    .unwrap();
    let token_id = issued["tokenId"].as_str().unwrap();
    let mut expected = [
        "alice RegisterBot chief main=true prompt=…".to_owned(),
        "alice SaveWorkflow release version=1".into(),
        "alice SetWebhookSecret release".into(),
        format!("alice IssueToken alice/ci kind=host token_id={token_id}"),
        format!("alice/ci (bot chief) StartRun {run_id} run.workflow_id=release"),
        format!("alice/ci PauseRun {run_id}"),
        format!("alice/ci ResumeRun {run_id}"),
        format!("alice AnswerStep {run_id} node=gate attempt=1 failed=true"),
        "alice ApplyWorkflows one version=1".into(),
        "alice ApplyWorkflows two version=1".into(),
        "alice DeleteWorkflow release ended_runs=0 deleted=true".into(),
        "alice UpdateWorkflowSettings  audit_retention_days=30".into(),
        "SetTreeAuditRetention  audit_retention_days=30".into(),
        "alice RemoveBot chief".into(),
    ];
    for (filter, indexes) in [
        (json!({"holder": "alice/ci"}), &[4, 5, 6][..]),
        (json!({"holder": "ali"}), &[]),
        (json!({"holder": "alice", "action": "pause_run"}), &[5]),
        (json!({"bot": "chief"}), &[4]),
        (json!({"target": "release"}), &[1, 2, 10]),
        (json!({"target": "Chief"}), &[0, 13]),
        (json!({"until": "2020-01-01T00:00:00Z"}), &[]),
    ] {
        let expected: Vec<_> = indexes.iter().map(|&index| &*expected[index]).collect();
        assert_eq!(
            alice.list_events(filter.clone()).await,
            expected,
            "{filter}"
        );
    }
    // Events of different services in one millisecond have no defined order.
    let mut events = alice.list_events(json!({})).await;
    events.sort();
    expected.sort();
    assert_eq!(events, expected);

    let other_namespace = alice.with_header("copse-namespace", "other");
    assert_eq!(other_namespace.list_events(json!({})).await, [""; 0]);
    let reason = host.get_error_reason(list_rpc, json!({})).await;
    assert_eq!(reason, "ERROR_REASON_NOT_PERMITTED");
    let invalid_settings = json!({"auditRetentionDays": 0});
    let reason = alice.get_error_reason(settings_rpc, invalid_settings).await;
    assert_eq!(reason, "ERROR_REASON_INVALID_REQUEST");

    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    let reason = alice.get_error_reason(list_rpc, json!({})).await;
    assert_eq!(reason, "ERROR_REASON_SERVICE_UNAVAILABLE");
}

#[tokio::test]
async fn both_services_log_each_change_once_on_sqlite() {
    check_audit_log(Storage::create_sqlite().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn both_services_log_each_change_once_on_postgres() {
    check_audit_log(Storage::create_postgres().await).await;
}

#[tokio::test]
async fn a_server_without_a_key_names_only_bots_and_accepts_no_approver() {
    let runner = DocRunner::new().await;
    let output = runner
        .run_commands(
            "copse bot register Chief --id chief --main
             echo '{id: w, nodes: [{id: gate, approval: {approvers: [alice]}}]}' | copse workflow apply -
             copse runs start w Ship --as chief
             copse audit --bot chief",
        )
        .await;
    assert!(output.contains("bot chief  StartRun"), "{output}");
    let output = runner.run_failing_commands("copse audit --as chief").await;
    assert!(output.contains("only the owner"), "{output}");
    wait_until("the approval is requested", async || {
        let output = runner.run_commands("copse runs show Ship").await;
        output.contains("Approvers").then_some(())
    })
    .await
    .unwrap();
    let output = runner.run_failing_commands("copse runs approve Ship").await;
    assert!(output.contains("the server has no key"), "{output}");
}

#[tokio::test]
async fn the_audit_page_works_as_shown() {
    let page = std::fs::read_to_string(get_workspace_root().join("docs/audit.md")).unwrap();
    let (setup, rest) = page.split_once("\n## Approvers\n").unwrap();
    let mut runner = DocRunner::with_key().await;
    runner.run_markdown(setup).await;
    wait_until("the approval is requested", async || {
        let command = r#"copse runs show 'Version 2' --token "$BOB""#;
        let output = runner.run_commands(command).await;
        output.contains("Approvers").then_some(())
    })
    .await
    .unwrap();
    let checked_output = runner.run_markdown(rest).await;
    assert!(checked_output.contains("audit_retention_days=2555"));
}
