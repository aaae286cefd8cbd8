//! Tests the model classifier against a mock chat endpoint on loopback.

use std::time::{Duration, Instant};

use copse_proto::v1::{tree_service_client::TreeServiceClient, *};
use copse_tests::{Binary, Process, ProcessSpec, Server, Storage, wait_until, with_timeout};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tonic::transport::Channel;

const API_KEY: &str = "sk-never-shown";

struct MockEndpoint(TcpListener);

/// A request to which the mock has not yet responded.
struct PendingRequest {
    head: String,
    body: Value,
    stream: BufReader<TcpStream>,
}

impl MockEndpoint {
    async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn configure_server(&self, spec: ProcessSpec, storage: &Storage) -> ProcessSpec {
        let url = format!("http://{}/v1", self.0.local_addr().unwrap());
        spec.args(storage.to_args())
            .args(["--classifier-url", &url, "--classifier-model", "tiny"])
            .env("COPSE_CLASSIFIER_KEY", format!("{API_KEY}\n"))
            .env("COPSE_CLASSIFIER_CALLS_PER_MINUTE", "6000")
            .env("COPSE_LOG", "trace")
    }

    async fn accept_request(&self) -> PendingRequest {
        let accept_result = with_timeout("a classification request", self.0.accept())
            .await
            .unwrap();
        let (mut stream, mut head) = (BufReader::new(accept_result.unwrap().0), String::new());
        while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        let content_length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; content_length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).await.unwrap();
        let body = serde_json::from_slice(&body).unwrap();
        PendingRequest { head, body, stream }
    }
}

impl PendingRequest {
    fn get_bot_name(&self) -> Value {
        let content = self.body["messages"][1]["content"].as_str().unwrap();
        serde_json::from_str::<Value>(content).unwrap()["name"].take()
    }

    async fn send_response(mut self, status: &str, body: &str) {
        let response = format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}");
        self.stream.write_all(response.as_bytes()).await.unwrap();
    }

    async fn send_completion(self, text: &str) {
        let completion = json!({"choices": [{"message": {"content": text}}]});
        self.send_response("200 OK", &completion.to_string()).await;
    }
}

async fn register_bot(tree: &mut TreeServiceClient<Channel>, name: &str) {
    let request = RegisterBotRequest {
        name: Some(name.into()),
        ..Default::default()
    };
    tree.register_bot(request).await.unwrap();
}

async fn enable_classification(tree: &mut TreeServiceClient<Channel>) {
    let request = UpdateSettingsRequest {
        model_classify: Some(true),
        ..Default::default()
    };
    tree.update_settings(request).await.unwrap();
}

#[tokio::test]
async fn an_unknown_role_is_classified_without_blocking_writes() {
    let (mock, storage) = (
        MockEndpoint::start().await,
        Storage::create_sqlite().unwrap(),
    );
    let spec = mock.configure_server(
        ProcessSpec::from_binary(Binary::Copse)
            .unwrap()
            .arg("serve"),
        &storage,
    );
    let server = Server::start(spec).await.unwrap();
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    let settings_request = UpdateSettingsRequest {
        max_children: Some(2),
        ..Default::default()
    };
    tree_client.update_settings(settings_request).await.unwrap();
    register_bot(&mut tree_client, "Tester").await;
    register_bot(&mut tree_client, "Cooking").await;
    register_bot(&mut tree_client, "Xyzzy \"Plugh\"").await;
    enable_classification(&mut tree_client).await;

    let request = mock.accept_request().await;
    assert!(request.head.starts_with("POST /v1/chat/completions "));
    assert!(request.head.contains(&format!("Bearer {API_KEY}\r\n")));
    assert_eq!(request.body["model"], "tiny");
    assert_eq!(request.get_bot_name(), "Xyzzy \"Plugh\"");
    let update_request = UpdateBotRequest {
        bot: "Xyzzy \"Plugh\"".into(),
        granted: Some(true),
        ..Default::default()
    };
    let waiting_bot = tree_client
        .update_bot(update_request)
        .await
        .unwrap()
        .into_inner()
        .bot
        .unwrap();
    assert_eq!(waiting_bot.place(), BotPlace::Waiting);
    request.send_completion("The category is **Life**.").await;

    let placement_future = wait_until("the bot's placement", async || {
        let bot = waiting_bot.id.clone();
        let response = tree_client.get_bot(GetBotRequest { bot }).await.unwrap();
        response.into_inner().bot.filter(|bot| bot.depth > 0)
    });
    assert_eq!(
        placement_future.await.unwrap().path[..2],
        ["Root", "Life Lead"]
    );
}

#[tokio::test]
async fn a_failing_endpoint_is_logged_without_the_key_and_blocks_no_other_bot() {
    let (mock, storage) = (
        MockEndpoint::start().await,
        Storage::create_sqlite().unwrap(),
    );
    let spec = mock.configure_server(ProcessSpec::from_binary(Binary::Tree).unwrap(), &storage);
    let mut server = Server::start(spec).await.unwrap();
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    enable_classification(&mut tree_client).await;
    let oversized_body = "x".repeat(257 << 10);
    for (name, status, body, expected_log) in [
        ("Xyzzy", "401 Unauthorized", API_KEY, "answered 401"),
        ("Plugh", "200 OK", API_KEY, "not a chat completion"),
        ("Frotz", "200 OK", &oversized_body, "longer than"),
    ] {
        register_bot(&mut tree_client, name).await;
        let request = mock.accept_request().await;
        assert_eq!(request.get_bot_name(), name);
        request.send_response(status, body).await;
        server.process.wait_for_output(expected_log).await.unwrap();
    }
    assert!(!server.process.read_log().contains(API_KEY));
}

/// Starts a tree service whose classifier calls a new `MockEndpoint`. The `Storage` must outlive
/// the `Server`.
async fn start_server_with_mock() -> (MockEndpoint, Server, TreeServiceClient<Channel>, Storage) {
    let (mock, storage) = (
        MockEndpoint::start().await,
        Storage::create_sqlite().unwrap(),
    );
    let spec = mock.configure_server(ProcessSpec::from_binary(Binary::Tree).unwrap(), &storage);
    let server = Server::start(spec).await.unwrap();
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    enable_classification(&mut tree_client).await;
    (mock, server, tree_client, storage)
}

#[tokio::test]
async fn a_truncated_response_is_discarded_and_retried_with_a_higher_limit() {
    let (mock, _server, mut tree, _storage) = start_server_with_mock().await;
    register_bot(&mut tree, "Xyzzy").await;
    let first_request = mock.accept_request().await;
    assert_eq!(first_request.body["max_completion_tokens"], 1024);
    let choice = json!({"message": {"content": "Finance"}, "finish_reason": "length"});
    first_request
        .send_response("200 OK", &json!({"choices": [choice]}).to_string())
        .await;

    let second_request = mock.accept_request().await;
    assert_eq!(second_request.get_bot_name(), "Xyzzy");
    assert_eq!(second_request.body["max_completion_tokens"], 2048);
}

#[tokio::test]
async fn no_request_is_sent_before_retry_after() {
    let (mock, mut server, mut tree, _storage) = start_server_with_mock().await;
    register_bot(&mut tree, "Xyzzy").await;
    let rate_limited_request = mock.accept_request().await;
    let rate_limited_at = Instant::now();
    rate_limited_request
        .send_response("429 Too Many Requests\r\nretry-after: 3", "")
        .await;
    server
        .process
        .wait_for_output("Retry-After of 3 s")
        .await
        .unwrap();
    register_bot(&mut tree, "Plugh").await;
    assert_eq!(mock.accept_request().await.get_bot_name(), "Plugh");
    assert!(rate_limited_at.elapsed() >= Duration::from_secs(3));
}

#[tokio::test]
async fn a_provider_that_rejects_max_completion_tokens_gets_max_tokens_from_then_on() {
    for status in ["400 Bad Request", "422 Unprocessable Entity"] {
        let (mock, _server, mut tree, _storage) = start_server_with_mock().await;
        register_bot(&mut tree, "Xyzzy").await;
        let rejected_request = mock.accept_request().await;
        assert_eq!(rejected_request.body["max_completion_tokens"], 1024);
        rejected_request
            .send_response(status, "extra inputs are not permitted")
            .await;
        register_bot(&mut tree, "Plugh").await;
        for name in ["Xyzzy", "Plugh"] {
            let request = mock.accept_request().await;
            assert_eq!(request.get_bot_name(), name);
            assert_eq!(request.body["max_tokens"], 1024);
            assert_eq!(request.body.get("max_completion_tokens"), None);
            request.send_completion("life").await;
        }
    }
}

#[tokio::test]
async fn invalid_flags_are_rejected_and_the_key_is_never_printed() {
    for (flags, expected_text) in [
        (&["--help"][..], "COPSE_CLASSIFIER_KEY"),
        (&[], "--classifier-url"),
        (
            &["--classifier-url", API_KEY, "--classifier-model", "tiny"],
            "starts with http://",
        ),
    ] {
        let storage = Storage::create_sqlite().unwrap();
        let spec = ProcessSpec::from_binary(Binary::Tree)
            .unwrap()
            .args(storage.to_args())
            .args(["--listen", "127.0.0.1:0"])
            .args(flags)
            .env("COPSE_CLASSIFIER_KEY", API_KEY);
        let mut process = Process::spawn(&spec).unwrap();
        process.wait_for_exit().await.unwrap();
        let log = process.read_log();
        assert!(
            log.contains(expected_text) && !log.contains(API_KEY),
            "{log}"
        );
    }
}
