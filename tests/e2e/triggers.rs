//! Webhooks and notifications on real servers. Every receiver is on loopback.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::{SystemTime, UNIX_EPOCH},
};

use axum::{Router, extract::Path, routing::post};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use copse_tests::{Deployment, Storage, Token, Topology, get_workspace_root, wait_until};
use http::{HeaderMap, StatusCode, header::LOCATION};
use ring::hmac;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::doc_runner::DocRunner;

/// The secrets of the test vectors that GitHub and Standard Webhooks publish.
const GITHUB_SECRET: &str = "It's a Secret to Everybody";
const STANDARD_KEY: &str = "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

struct HttpClient {
    client: reqwest::Client,
    base_url: String,
}

impl HttpClient {
    fn new(deployment: &Deployment) -> Self {
        let base_url = format!("http://{}", deployment.get_gateway().address);
        let client = copse_runtime::create_http_client(&base_url.parse().unwrap()).unwrap();
        Self { client, base_url }
    }

    async fn post_body(&self, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        let mut request = self.client.post(format!("{}{path}", self.base_url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = request.body(body.to_owned()).send().await.unwrap();
        let status = response.status().as_u16();
        (
            status,
            serde_json::from_slice(&response.bytes().await.unwrap()).unwrap(),
        )
    }

    async fn call_rpc(&self, method: &str, request: Value) -> Value {
        let (token, path) = (Token::new_owner(), format!("/copse.v1.{method}"));
        let headers = [("authorization", token.as_header_value())];
        let (status, response) = self.post_body(&path, &headers, &request.to_string()).await;
        assert_eq!(status, 200, "{response}");
        response
    }

    /// Saves the workflow `id`, and returns the path of its enabled webhook.
    async fn create_webhook(&self, id: &str, node: Value, webhook: Value, secret: &str) -> String {
        let workflow = json!({"id": id, "nodes": [node], "webhook": webhook});
        self.call_rpc(
            "WorkflowService/SaveWorkflow",
            json!({"workflow": workflow}),
        )
        .await;
        let response = self
            .call_rpc(
                "TriggerService/SetWebhookSecret",
                json!({"workflow": id, "secret": secret}),
            )
            .await;
        response["path"].as_str().unwrap().into()
    }

    async fn save_endpoint(&self, id: &str, url: String, event: &str) {
        let request = json!({
            "id": id, "url": url, "events": [format!("NOTIFICATION_EVENT_{event}")],
            "consoleUrl": self.base_url, "secret": format!("whsec_{STANDARD_KEY}"),
        });
        self.call_rpc("TriggerService/SaveNotificationEndpoint", request)
            .await;
    }

    /// Returns the endpoint `id` once `is_ready` accepts it.
    async fn wait_for_endpoint(&self, id: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
        let find_endpoint = async || {
            let response = self
                .call_rpc("TriggerService/ListNotificationEndpoints", json!({}))
                .await;
            let mut endpoints = response["endpoints"].as_array()?.iter();
            endpoints
                .find(|endpoint| endpoint["id"] == id && is_ready(endpoint))
                .cloned()
        };
        wait_until(id, find_endpoint).await.unwrap()
    }
}

fn sign_for_github(body: &str) -> String {
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, GITHUB_SECRET.as_bytes()),
        body.as_bytes(),
    );
    tag.as_ref()
        .iter()
        .fold("sha256=".into(), |text: String, byte| {
            format!("{text}{byte:02x}")
        })
}

fn sign_for_standard(id: &str, timestamp: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(STANDARD_KEY).unwrap());
    format!(
        "v1,{}",
        BASE64.encode(hmac::sign(
            &key,
            format!("{id}.{timestamp}.{body}").as_bytes()
        ))
    )
}

#[track_caller]
fn assert_response((status, body): (u16, Value), expected_status: u16, expected_text: &str) {
    assert!(
        status == expected_status && body.to_string().contains(expected_text),
        "{status}: {body}"
    );
}

#[tokio::test]
async fn github_deliveries_need_a_signature_and_no_token() {
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with_key(Topology::ThreeProcesses, storage)
        .await
        .unwrap();
    let client = HttpClient::new(&deployment);
    let webhook =
        json!({"signature": "WEBHOOK_SIGNATURE_GITHUB", "events": ["issues"], "title": "/title"});
    let path = client
        .create_webhook("a b/c", json!({"id": "a"}), webhook, GITHUB_SECRET)
        .await;
    let deliver = async |path: &str, event: &str, id: &str, body: &str, signature: &str| {
        let headers = [
            ("host", "copse.example"),
            ("x-github-event", event),
            ("x-github-delivery", id),
            ("x-hub-signature-256", signature),
        ];
        client.post_body(path, &headers, body).await
    };
    let vector = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    assert_response(
        deliver(&path, "issues", "1", "Hello, World!", vector).await,
        400,
        "is not JSON",
    );
    let rejection = deliver(&path, "issues", "1", "{}", vector).await;
    assert_eq!(
        deliver("/webhooks/other/missing", "issues", "1", "{}", vector).await,
        rejection
    );
    assert_eq!(deliver(&path, "issues", "1", "{}", "").await, rejection);
    assert_response(rejection, 401, "signature");
    assert_response(
        deliver(&path, "issues", "1", &" ".repeat((8 << 20) + 1), "").await,
        413,
        "limit",
    );
    assert_response(
        deliver(&path, "ping", "1", "{}", &sign_for_github("{}")).await,
        200,
        "is a ping",
    );

    let form = "payload=%7B%22title%22%3A%22Fix+caf%C3%A9%22%7D";
    let (status, response) = deliver(&path, "issues", "1", form, &sign_for_github(form)).await;
    assert_eq!(status, 201, "{response}");
    assert_response(
        deliver(&path, "issues", "1", form, &sign_for_github(form)).await,
        200,
        "already accepted",
    );
    let runs = client.call_rpc("WorkflowService/ListRuns", json!({})).await;
    assert_eq!(runs["runs"].as_array().unwrap().len(), 1);
    assert_eq!(runs["runs"][0]["task"]["title"], "Fix café");

    let workflow = client
        .call_rpc("WorkflowService/GetWorkflow", json!({"workflow": "a b/c"}))
        .await;
    assert!(
        workflow["workflow"]["webhook"]["enabled"] == true
            && !workflow.to_string().contains(GITHUB_SECRET)
    );
    client
        .call_rpc(
            "TriggerService/DeleteWebhookSecret",
            json!({"workflow": "a b/c"}),
        )
        .await;
    assert_eq!(
        deliver(&path, "issues", "2", form, &sign_for_github(form))
            .await
            .0,
        401
    );
}

#[tokio::test]
async fn a_standard_delivery_is_verified_and_a_notification_loop_ends() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let client = HttpClient::new(&deployment);
    let node = json!({"id": "a", "wait": {"duration": "0.001s"}});
    let webhook = json!({"signature": "WEBHOOK_SIGNATURE_STANDARD", "maxChainLength": 3});
    let path = client
        .create_webhook("loop", node, webhook, &format!("whsec_{STANDARD_KEY}"))
        .await;
    client
        .save_endpoint("self", format!("{}{path}", client.base_url), "RUN_ENDED")
        .await;
    let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", r#"{"test": 2432232314}"#);
    let deliver = async |timestamp: &str, signature: &str| {
        let headers = [
            ("host", "copse.example"),
            ("webhook-id", id),
            ("webhook-timestamp", timestamp),
            ("webhook-signature", signature),
        ];
        client.post_body(&path, &headers, body).await
    };
    let vector = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        .to_string();
    assert_response(
        deliver("1614265330", vector).await,
        401,
        "webhook-timestamp is",
    );
    assert_response(deliver(&now, vector).await, 401, "does not match");
    let signatures = format!("v1a,AAAA {vector} {}", sign_for_standard(id, &now, body));
    assert_eq!(deliver(&now, &signatures).await.0, 201);

    let endpoint = client
        .wait_for_endpoint("self", |endpoint| endpoint["lastError"] != "")
        .await;
    assert_eq!(endpoint["lastError"], "the response is 400 Bad Request");
    let runs = client.call_rpc("WorkflowService/ListRuns", json!({})).await;
    assert_eq!(runs["runs"].as_array().unwrap().len(), 3);

    let method = "/copse.v1.TriggerService/SetWebhookSecret";
    assert_eq!(
        client
            .post_body(
                method,
                &[("copse-caller", "chief")],
                r#"{"workflow": "loop"}"#
            )
            .await
            .0,
        403
    );
}

#[tokio::test]
async fn a_notification_survives_failures_and_a_restart_beside_a_stalled_endpoint() {
    let requests = Arc::new(Mutex::new(Vec::<(String, HeaderMap, String)>::new()));
    let status = Arc::new(Mutex::new(StatusCode::TEMPORARY_REDIRECT));
    let (recorded_requests, current_status) = (requests.clone(), status.clone());
    let receive = async move |Path(name): Path<String>, headers: HeaderMap, body: String| {
        if name == "stalled" {
            pending::<()>().await;
        }
        recorded_requests
            .lock()
            .unwrap()
            .push((name, headers, body));
        (*current_status.lock().unwrap(), [(LOCATION, "/redirected")])
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let receiver_url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/{name}", post(receive))).into_future(),
    );

    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let client = HttpClient::new(&deployment);
    client
        .save_endpoint("a", format!("{receiver_url}/stalled"), "APPROVAL_REQUESTED")
        .await;
    client
        .save_endpoint(
            "chat",
            format!("{receiver_url}/private-path"),
            "APPROVAL_REQUESTED",
        )
        .await;
    let workflow = json!({"id": "ask", "nodes": [{"id": "ask", "approval": {}}]});
    client
        .call_rpc(
            "WorkflowService/SaveWorkflow",
            json!({"workflow": workflow}),
        )
        .await;
    client
        .call_rpc(
            "WorkflowService/StartRun",
            json!({"workflow": "ask", "task": {"title": "Release"}}),
        )
        .await;
    let endpoint = client
        .wait_for_endpoint("chat", |endpoint| endpoint["lastError"] != "")
        .await;
    assert!(
        endpoint["lastError"]
            .as_str()
            .unwrap()
            .contains("redirects are not followed")
    );
    assert!(!endpoint.to_string().contains("private-path"));

    deployment.kill().unwrap();
    *status.lock().unwrap() = StatusCode::NO_CONTENT;
    deployment.restart().await.unwrap();
    let client = HttpClient::new(&deployment);
    client
        .wait_for_endpoint("chat", |endpoint| endpoint["deliveredCount"] == "1")
        .await;

    let requests = requests.lock().unwrap().clone();
    assert!(requests.len() >= 2);
    for (name, headers, body) in &requests {
        let [id, timestamp, signature] = ["id", "timestamp", "signature"]
            .map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
        assert_eq!(name, "private-path");
        assert_eq!(requests[0].1["webhook-id"], id);
        assert_eq!(signature, sign_for_standard(id, timestamp, body));
    }
    let payload: Value = serde_json::from_str(&requests[0].2).unwrap();
    let page = client
        .client
        .get(payload["data"]["url"].as_str().unwrap())
        .send()
        .await
        .unwrap();
    assert!(page.text().await.unwrap().contains("Release"));
    assert!(
        !deployment
            .get_gateway()
            .process
            .read_log()
            .contains("private-path")
    );
}

#[tokio::test]
#[ignore = "needs curl, jq and openssl"]
async fn the_triggers_page_works_as_shown() {
    let page = std::fs::read_to_string(get_workspace_root().join("docs/triggers.md")).unwrap();
    let checked_output = DocRunner::new().await.run_markdown(&page).await;
    assert!(checked_output.contains("already accepted"));
}
