//! Exports traces to a real Phoenix server, and queries them through its GraphQL API.

use std::{env, process::Command};

use copse_proto::v1::{channel_service_client::ChannelServiceClient, *};
use copse_runtime::create_http_client;
use copse_tests::{Binary, Deployment, Process, ProcessSpec, Storage, Topology, wait_until};
use serde_json::{Value, json};
use tonic::Request;

use crate::{
    api::ApiClient,
    review_loop::{BRIEF, REPLIES, USAGE},
};

const PHOENIX_URL: &str = "http://127.0.0.1:6006";
const ISOLATION_VARIABLE: &str = "COPSE_TEST_IS_ISOLATED";

const GOAL: &str = "Ship the spring release";
const RESULT: &str = "Shipped, with notes in three languages.";

/// The input and the result of a tool call.
const TOOL_TEXTS: [&str; 2] = ["cargo test", "12 passed"];

const SPANS_QUERY: &str =
    "spans(first: 500) { edges { node { name spanId parentId spanKind attributes } } }";
const SESSIONS_QUERY: &str = "sessions(first: 50) { edges { node { sessionId numTraces \
                        firstInput { value } lastOutput { value } tokenUsage { total } } } }";

#[test]
#[ignore = "needs Phoenix, unshare and ip"]
fn phoenix_shows_work_that_spans_a_restart() {
    if env::var_os(ISOLATION_VARIABLE).is_some() {
        return export_and_verify_traces();
    }
    // Phoenix's gRPC port binds every interface, so the test re-executes itself in a network
    // namespace that has only loopback.
    let binary_path = Binary::Copse.get_path().unwrap();
    let status = Command::new("unshare")
        .args(["--net", "--map-root-user", "sh", "-c"])
        .args([r#"ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe().unwrap())
        .args([
            "--ignored",
            "--exact",
            std::thread::current().name().unwrap(),
        ])
        .env(ISOLATION_VARIABLE, "1")
        .env("COPSE_TEST_BIN_DIR", binary_path.parent().unwrap())
        .status();
    assert!(status.unwrap().success());
}

#[tokio::main(flavor = "current_thread")]
async fn export_and_verify_traces() {
    let _phoenix = start_phoenix().await;
    let enable_tracing = |_, spec: ProcessSpec| {
        spec.arg("--trace-content")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", PHOENIX_URL)
    };
    let deployment = Deployment::start_with(
        Topology::ThreeProcesses,
        Storage::create_sqlite().unwrap(),
        enable_tracing,
    );
    let mut deployment = deployment.await.unwrap();

    let api = ApiClient::from_deployment(&deployment);
    let run_id = api.start_review_loop().await;
    api.complete_steps(&REPLIES[..2]).await;
    let running_step = api.poll_step().await;
    report_tool_entry(&api, &running_step, 0, TranscriptEntryKind::ToolCall).await;
    let channels = open_nested_channels(&deployment).await;
    deployment.terminate().await.unwrap();
    // The run has a Phoenix session before it ends.
    wait_for_session(&run_id, |value| {
        value["tokenUsage"]["total"].as_f64() == Some(compute_token_count(2))
    })
    .await;

    deployment.restart().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    report_tool_entry(&api, &running_step, 1, TranscriptEntryKind::ToolResult).await;
    api.reply_with_usage(&running_step, REPLIES[2]).await;
    api.complete_steps(&REPLIES[3..]).await;
    api.wait_until_done(&run_id).await;
    finish_channels_leaf_first(&deployment, &channels).await;
    deployment.terminate().await.unwrap();

    let mut expected = vec![
        "chain bugfix".to_owned(),
        "chain bugfix > bugfix started".into(),
        "tool bugfix > code, attempt 2 > Bash".into(),
    ];
    for attempt in [
        "code",
        "review",
        "code, attempt 2",
        "review, attempt 2",
        "ship",
    ] {
        let node = attempt.split(',').next().unwrap();
        expected.push(format!("agent bugfix > {attempt}"));
        expected.push(format!("chain bugfix > {attempt} > {node} sent to a host"));
        expected.push(format!("llm bugfix > {attempt} > gpt-4o"));
    }
    expected.sort();
    assert_eq!(
        wait_for_span_paths(&run_id, |paths| paths.len() >= expected.len()).await,
        expected
    );
    let spans = list_nodes(SPANS_QUERY).await;
    let tool_span = spans.iter().find(|span| span["name"] == "Bash").unwrap();
    let attributes: Value = serde_json::from_str(get_string(&tool_span["attributes"])).unwrap();
    assert_eq!(
        [
            &attributes["input"]["value"],
            &attributes["output"]["value"]
        ],
        TOOL_TEXTS
    );
    assert_session(&run_id, BRIEF, REPLIES[4], compute_token_count(5)).await;

    let root_channel = &channels[0];
    assert_session(
        &root_channel.session_id,
        GOAL,
        RESULT,
        compute_token_count(3),
    )
    .await;
    let actual_paths = wait_for_span_paths(&root_channel.session_id, |_| true).await;
    let mut path_prefix = String::new();
    for segment in [
        "lead's channel",
        " > notes > editor's channel",
        " > translation > translator's channel",
    ] {
        path_prefix += segment;
        for expected_path in [
            format!("chain {path_prefix}"),
            format!("chain {path_prefix} > agent-channel.event.spec"),
            format!("llm {path_prefix} > usage"),
        ] {
            assert!(
                actual_paths.contains(&expected_path),
                "no {expected_path} in {actual_paths:#?}"
            );
        }
    }
}

/// Reports the transcript entry at `offset`, whose text is `TOOL_TEXTS[offset]`.
async fn report_tool_entry(api: &ApiClient, step: &Step, offset: u32, kind: TranscriptEntryKind) {
    let entry = TranscriptEntry {
        kind: kind.into(),
        text: TOOL_TEXTS[offset as usize].into(),
        tool: "Bash".into(),
        tool_call_id: "call-1".into(),
        ..Default::default()
    };
    let progress = StepProgress {
        transcript: vec![entry],
        transcript_offset: offset,
        usage: None,
    };
    api.report_step(step, step_report::Report::Progress(progress))
        .await;
}

/// Opens three nested channels, and returns them root first.
async fn open_nested_channels(deployment: &Deployment) -> Vec<Channel> {
    let mut client = ChannelServiceClient::new(deployment.create_channel());
    let open_request = OpenChannelRequest {
        goal: GOAL.into(),
        ..Default::default()
    };
    let open_response = client
        .open_channel(with_caller("lead", open_request))
        .await
        .unwrap();
    let mut channels = vec![open_response.into_inner().channel.unwrap()];
    for (concept, orchestrator) in [("notes", "editor"), ("translation", "translator")] {
        let parent = channels.last().unwrap();
        let add_request = AddConceptRequest {
            channel: parent.id.clone(),
            id: concept.into(),
            goal: format!("Write the {concept}"),
            owner: parent.orchestrator.clone(),
        };
        client
            .add_concept(with_caller(&parent.orchestrator, add_request))
            .await
            .unwrap();
        let spawn_request = SpawnChannelRequest {
            channel: parent.id.clone(),
            concept: concept.into(),
            orchestrator: orchestrator.into(),
            spec: None,
        };
        let spawn_result = client
            .spawn_channel(with_caller(&parent.orchestrator, spawn_request))
            .await;
        channels.push(spawn_result.unwrap().into_inner().channel.unwrap());
    }
    channels
}

async fn finish_channels_leaf_first(deployment: &Deployment, channels: &[Channel]) {
    let mut client = ChannelServiceClient::new(deployment.create_channel());
    for (channel, result) in channels
        .iter()
        .rev()
        .zip(["Translated.", "Written.", RESULT])
    {
        let finish_request = FinishConceptRequest {
            channel: channel.id.clone(),
            concept: channel.root_concept.clone(),
            status: ConceptStatus::Done.into(),
            result: result.into(),
            usage: Some(USAGE),
            ..Default::default()
        };
        client
            .finish_concept(with_caller(&channel.orchestrator, finish_request))
            .await
            .unwrap();
    }
}

fn with_caller<T>(agent: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("copse-caller", agent.parse().unwrap());
    request
}

fn compute_token_count(reply_count: u64) -> f64 {
    (reply_count * (USAGE.input_tokens + USAGE.output_tokens)) as f64
}

async fn start_phoenix() -> Process {
    let working_directory = env::var_os("COPSE_TEST_PHOENIX_DIR");
    let spec = ProcessSpec::from_program("phoenix")
        .arg("serve")
        .env(
            "PHOENIX_WORKING_DIR",
            working_directory.unwrap_or(".".into()),
        )
        .env("PHOENIX_HOST", "127.0.0.1")
        .env("PHOENIX_TELEMETRY_ENABLED", "false")
        .env("PHOENIX_ALLOW_EXTERNAL_RESOURCES", "false")
        .env("PHOENIX_DISABLE_AGENT_ASSISTANT", "true")
        .env("PHOENIX_ENABLE_MCP_SERVER", "false")
        .env("PHOENIX_ALLOWED_SANDBOX_PROVIDERS", "NONE");
    let phoenix = Process::spawn(&spec).unwrap();
    let probe_phoenix = async || send_graphql_query("{ __typename }").await;
    wait_until("Phoenix", probe_phoenix).await.unwrap();
    phoenix
}

async fn send_graphql_query(query: &str) -> Option<Value> {
    // Phoenix is slow, so queries are throttled.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    let url = format!("{PHOENIX_URL}/graphql").parse().unwrap();
    let request = create_http_client(&url).unwrap().post(url);
    let request = request.header("content-type", "application/json");
    let response = request
        .body(json!({ "query": query }).to_string())
        .send()
        .await
        .ok()?;
    let response: Value = serde_json::from_slice(&response.bytes().await.ok()?).unwrap();
    assert!(response["errors"].is_null(), "{response}");
    Some(response)
}

async fn list_nodes(field: &str) -> Vec<Value> {
    let query = format!(r#"{{ getProjectByName(name: "copse") {{ list: {field} }} }}"#);
    let response = send_graphql_query(&query).await.unwrap();
    let edges = response["data"]["getProjectByName"]["list"]["edges"].as_array();
    edges
        .into_iter()
        .flatten()
        .map(|edge| edge["node"].clone())
        .collect()
}

async fn wait_for_session(id: &str, is_complete: impl Fn(&Value) -> bool) -> Value {
    let is_match = |value: &Value| value["sessionId"] == id && is_complete(value);
    let find_session = async || list_nodes(SESSIONS_QUERY).await.into_iter().find(is_match);
    wait_until("a session", find_session).await.unwrap()
}

async fn assert_session(id: &str, input: &str, output: &str, token_count: f64) {
    // Spans arrive in any order, so other spans may still be missing after the root span has
    // arrived.
    let has_all_tokens = |value: &Value| value["tokenUsage"]["total"].as_f64() >= Some(token_count);
    let actual = wait_for_session(id, |value| {
        !value["lastOutput"].is_null() && has_all_tokens(value)
    })
    .await;
    assert_eq!(actual["numTraces"], 1, "{actual}");
    assert_eq!(actual["firstInput"]["value"], input, "{actual}");
    assert_eq!(actual["lastOutput"]["value"], output, "{actual}");
    assert_eq!(
        actual["tokenUsage"]["total"].as_f64(),
        Some(token_count),
        "{actual}"
    );
}

/// Waits until the span paths of `session` satisfy `is_complete`, and returns them sorted. Each
/// path has a span's kind and the span names from the root to that span.
async fn wait_for_span_paths(
    session: &str,
    is_complete: impl Fn(&[String]) -> bool,
) -> Vec<String> {
    let find_paths = async || {
        let spans = list_nodes(SPANS_QUERY).await;
        let is_in_session = |span: &&Value| {
            let attributes: Value = serde_json::from_str(get_string(&span["attributes"])).unwrap();
            attributes["session"]["id"] == session
        };
        let format_line = |span| {
            Some(format!(
                "{} {}",
                get_string(Value::get(span, "spanKind")?),
                format_span_path(&spans, span)?
            ))
        };
        let paths = spans.iter().filter(is_in_session).map(format_line);
        paths
            .collect::<Option<Vec<_>>>()
            .filter(|paths| is_complete(paths))
    };
    let mut paths = wait_until("a complete trace", find_paths).await.unwrap();
    paths.sort();
    paths
}

/// Returns the span names from the root to `span`, or `None` if an ancestor is not yet in `spans`.
fn format_span_path(spans: &[Value], span: &Value) -> Option<String> {
    let name = get_string(&span["name"]);
    if span["parentId"].is_null() {
        return Some(name.into());
    }
    let parent = spans
        .iter()
        .find(|candidate| candidate["spanId"] == span["parentId"])?;
    Some(format!("{} > {name}", format_span_path(spans, parent)?))
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap()
}
