//! The Prometheus metrics endpoint.

use std::{fs, time::Duration};

use copse_proto::v1::{channel_service_client::ChannelServiceClient, step_report::Report, *};
use copse_runtime::create_http_client;
use copse_tests::{
    Deployment, ProcessSpec, Server, Storage, Topology, get_workspace_root, wait_until,
};
use futures_util::{StreamExt, stream};
use reqwest::Url;

use crate::{
    api::{ApiClient, build_send_request, build_start_request},
    review_loop::{REPLIES, USAGE},
};

pub struct MetricsSnapshot(String);

pub fn with_metrics(spec: ProcessSpec) -> ProcessSpec {
    spec.args(["--metrics-listen", "127.0.0.1:0"])
}

pub fn get_metrics_url(server: &Server) -> Url {
    let log = server.process.read_log();
    let (_, rest) = log.split_once("metrics at ").unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}

impl MetricsSnapshot {
    pub async fn from_deployment(deployment: &Deployment) -> Self {
        Self::from_server(deployment.get_gateway()).await
    }

    /// Scrapes `server` until its metrics have all of `lines`.
    async fn wait_for_lines(server: &Server, lines: &[&str]) -> Self {
        let scrape_matching = async || {
            let metrics = Self::from_server(server).await;
            let has_lines = lines.iter().all(|line| metrics.has_line(line));
            has_lines.then_some(metrics)
        };
        let result = wait_until(&lines.join(", "), scrape_matching).await;
        result.unwrap()
    }

    async fn from_server(server: &Server) -> Self {
        let url = get_metrics_url(server);
        let response = create_http_client(&url)
            .unwrap()
            .get(url)
            .send()
            .await
            .unwrap();
        Self(response.text().await.unwrap())
    }

    pub fn get_value(&self, series: &str) -> Option<u64> {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    fn has_line(&self, line: &str) -> bool {
        self.0.lines().any(|actual| actual == line)
    }

    #[track_caller]
    fn assert_line(&self, line: &str) {
        assert!(self.has_line(line), "no {line} in {}", self.0);
    }
}

async fn start_with_metrics() -> (Deployment, ApiClient) {
    let storage = Storage::create_sqlite().unwrap();
    let deployment =
        Deployment::start_with(Topology::OneProcess, storage, |_, spec| with_metrics(spec));
    let deployment = deployment.await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    (deployment, api)
}

#[tokio::test]
async fn unary_streamed_and_batched_checks_are_counted() {
    let (deployment, api) = start_with_metrics().await;
    let root_id = api.ensure_root().await;
    api.create_child("zebra", &root_id).await;
    let requests = vec![
        build_send_request(&root_id, "zebra"),
        build_send_request("zebra", "nobody"),
        build_send_request("zebra", &root_id),
    ];
    api.check_send(&root_id, "zebra").await;
    let responses = api
        .get_policy_client()
        .stream_check_send(stream::iter(requests.clone()))
        .await;
    assert_eq!(responses.unwrap().into_inner().count().await, 3);
    let batch_request = BatchCheckSendRequest { requests };
    api.get_policy_client()
        .batch_check_send(batch_request)
        .await
        .unwrap();
    api.get_policy_client()
        .check_send(build_send_request("", ""))
        .await
        .unwrap_err();

    let metrics = MetricsSnapshot::from_deployment(&deployment).await;
    metrics.assert_line(
        r#"copse_checks_total{check="send",reason="parent_and_child",verdict="allow"} 5"#,
    );
    metrics
        .assert_line(r#"copse_checks_total{check="send",reason="unknown_bot",verdict="deny"} 2"#);
    let method = r#"method="copse.v1.PolicyService/CheckSend""#;
    metrics.assert_line(&format!("copse_rpc_duration_seconds_count{{{method}}} 2"));
    metrics.assert_line(&format!(
        r#"copse_rpc_errors_total{{code="INVALID_ARGUMENT",{method}}} 1"#
    ));
    metrics.assert_line(r#"copse_commit_duration_seconds_count{core="roster"} 2"#);
    assert!(!metrics.0.contains("zebra") && !metrics.0.contains("default"));
}

#[tokio::test]
async fn gauges_track_a_runs_state() {
    let (deployment, api) = start_with_metrics().await;
    MetricsSnapshot::from_deployment(&deployment)
        .await
        .assert_line(r#"copse_timeouts_total{of="step"} 0"#);
    let run_id = api.start_review_loop().await;
    api.complete_steps(&REPLIES[..1]).await;
    let metrics = MetricsSnapshot::from_deployment(&deployment).await;
    metrics.assert_line(r#"copse_runs{status="running"} 1"#);
    metrics.assert_line("copse_ready_steps 1");
    metrics.assert_line("copse_leases 1");

    api.complete_steps(&REPLIES[1..]).await;
    api.wait_until_done(&run_id).await;
    let metrics = MetricsSnapshot::from_deployment(&deployment).await;
    metrics.assert_line(r#"copse_runs{status="running"} 0"#);
    metrics.assert_line(r#"copse_runs_ended_total{status="done"} 1"#);
    metrics.assert_line("copse_leases 0");
    assert!(!metrics.0.contains("bugfix"));

    let page = fs::read_to_string(get_workspace_root().join("docs/observability.md")).unwrap();
    for line in metrics.0.lines().filter(|line| line.starts_with("# TYPE ")) {
        let name = line.split(' ').nth(2).unwrap();
        assert!(
            page.contains(&format!("`{name}`")),
            "{name} is not documented"
        );
    }
}

#[tokio::test]
async fn usage_is_counted_under_one_source() {
    let (deployment, api) = start_with_metrics().await;
    let root_id = api.ensure_root().await;
    let request = DelegateTaskRequest {
        bot: root_id.clone(),
        task: build_start_request("", "Plan").task,
        ..Default::default()
    };
    let response = api.get_workflow_client().delegate_task(request).await;
    api.complete_steps(&["Planned."]).await;
    api.wait_until_done(&response.unwrap().into_inner().run.unwrap().id)
        .await;
    let find_delegated_turn = async || {
        let response = api
            .get_tree_client()
            .get_usage(GetUsageRequest::default())
            .await;
        let usage = response.unwrap().into_inner().bot?.own?;
        (usage.cost_micros == USAGE.cost_micros).then_some(())
    };
    wait_until("the delegated turn's usage", find_delegated_turn)
        .await
        .unwrap();

    let build_usage = |cost_micros| {
        Some(Usage {
            cost_micros,
            cached_input_tokens: 100,
            ..USAGE
        })
    };
    let turn_end = Activity {
        bot_id: root_id,
        kind: Some(activity::Kind::TurnEnd(TurnEnd {
            turn_id: "repeated".into(),
            usage: build_usage(20),
        })),
    };
    let events = vec![turn_end; 2];
    api.get_tree_client()
        .record_activity(RecordActivityRequest { events })
        .await
        .unwrap();

    let mut channel_client = ChannelServiceClient::new(deployment.create_channel());
    let request = OpenChannelRequest {
        goal: "Ship".into(),
        ..Default::default()
    };
    let response = channel_client.open_channel(request).await.unwrap();
    let request = FinishConceptRequest {
        channel: response.into_inner().channel.unwrap().id,
        concept: "root".into(),
        status: ConceptStatus::Done.into(),
        usage: build_usage(3),
        ..Default::default()
    };
    channel_client.finish_concept(request).await.unwrap();

    let metrics = MetricsSnapshot::from_deployment(&deployment).await;
    for (source, cost_micros, cached_tokens) in
        [("step", 6000, 0), ("turn", 20, 100), ("channel", 3, 100)]
    {
        for line in [
            format!(r#"copse_cost_micros_total{{source="{source}"}} {cost_micros}"#),
            format!(r#"copse_cached_tokens_total{{source="{source}"}} {cached_tokens}"#),
            format!(r#"copse_tokens_total{{source="{source}",type="input"}} 1200"#),
            format!(r#"copse_tokens_total{{source="{source}",type="output"}} 300"#),
        ] {
            metrics.assert_line(&line);
        }
    }
}

/// The gauges after `start_waiting_runs`.
const WAITING_LINES: [&str; 5] = [
    "copse_waiting_approvals 1",
    "copse_deferred_steps 1",
    "copse_live_hosts 1",
    "copse_leases 2",
    "copse_unconfirmed_leases 0",
];

/// Starts a run that waits for an approval and a run whose step is deferred. Returns the first's id.
async fn start_waiting_runs(api: &ApiClient) -> String {
    let build_node = |id: &str, approval| Node {
        id: id.into(),
        approval,
        ..Default::default()
    };
    let nodes = vec![
        build_node("ask", Some(Approval::default())),
        build_node("pay", None),
    ];
    let edge = Edge {
        source: "ask".into(),
        target: "pay".into(),
        ..Default::default()
    };
    api.save_workflow("gated", nodes, vec![edge]).await;
    let run_id = api.start_run("gated", "Refund").await;
    api.start_review_loop().await;
    let retry_later = StepRetryLater {
        delay: Duration::from_hours(1).try_into().ok(),
        usage: Some(USAGE),
        ..Default::default()
    };
    let step = api.poll_step().await;
    api.report_step(&step, Report::RetryLater(retry_later))
        .await;
    run_id
}

#[tokio::test]
async fn gauges_include_a_namespace_that_is_not_loaded() {
    let (mut deployment, api) = start_with_metrics().await;
    start_waiting_runs(&api).await;
    MetricsSnapshot::wait_for_lines(deployment.get_gateway(), &WAITING_LINES).await;
    deployment.restart().await.unwrap();

    let metrics = MetricsSnapshot::wait_for_lines(deployment.get_gateway(), &WAITING_LINES).await;
    metrics.assert_line(r#"copse_cost_micros_total{source="step"} 0"#);
    let find_age = async || {
        let metrics = MetricsSnapshot::from_deployment(&deployment).await;
        let age = metrics.get_value("copse_oldest_approval_age_seconds")?;
        (age > 0).then_some(metrics)
    };
    let metrics = wait_until("a positive age", find_age).await.unwrap();
    metrics.assert_line(r#"copse_namespaces{core="workflow"} 0"#);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_have_the_same_gauges_and_separate_counters() {
    let storage = Storage::create_postgres().await;
    let deployment =
        Deployment::start_with(Topology::OneProcess, storage, |_, spec| with_metrics(spec));
    let deployment = deployment.await.unwrap();
    let replica = deployment.get_gateway().start_replica().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let run = start_waiting_runs(&api).await;
    for (server, cost_micros) in [(deployment.get_gateway(), USAGE.cost_micros), (&replica, 0)] {
        let metrics = MetricsSnapshot::wait_for_lines(server, &WAITING_LINES).await;
        metrics.assert_line(&format!(
            r#"copse_cost_micros_total{{source="step"}} {cost_micros}"#
        ));
        metrics.assert_line(r#"copse_store_serving{core="workflow"} 1"#);
    }

    api.get_workflow_client()
        .stop_run(StopRunRequest { run })
        .await
        .unwrap();
    let lines = [
        "copse_waiting_approvals 0",
        "copse_oldest_approval_age_seconds 0",
    ];
    MetricsSnapshot::wait_for_lines(&replica, &lines).await;
}
