//! The spans that a collector receives, and the behavior when it is unavailable.

use std::collections::BTreeSet;

use copse_core::{Namespace, telemetry::SpanId};
use copse_proto::v1::{
    assign_card_request::Target, channel_service_client::ChannelServiceClient, *,
};
use copse_tests::{
    Binary, Collector, Deployment, OtlpProtocol, ReceivedSpan, Storage, Topology, wait_until,
};
use tonic::Request;

use crate::{
    api::{ApiClient, build_child_request, build_send_request},
    metrics::{MetricsSnapshot, with_metrics},
    review_loop::{BRIEF, REPLIES, USAGE},
};

/// A deployment that exports spans only at shutdown, or when its queue has a full batch.
struct TracingFixture {
    collector: Collector,
    deployment: Deployment,
    api: ApiClient,
}

impl TracingFixture {
    async fn start(protocol: OtlpProtocol, topology: Topology, variables: &[(&str, &str)]) -> Self {
        let collector = Collector::start(protocol).await.unwrap();
        let configure_spec = |_, spec| {
            let spec = with_metrics(collector.configure_export(spec));
            let spec = spec.env("OTEL_BSP_SCHEDULE_DELAY", "3600000");
            variables
                .iter()
                .fold(spec, |spec, (name, value)| spec.env(name, value))
        };
        let deployment =
            Deployment::start_with(topology, Storage::create_sqlite().unwrap(), configure_spec);
        let deployment = deployment.await.unwrap();
        let api = ApiClient::from_deployment(&deployment);
        Self {
            collector,
            deployment,
            api,
        }
    }

    async fn with_variables(variables: &[(&str, &str)]) -> Self {
        Self::start(OtlpProtocol::Http, Topology::OneProcess, variables).await
    }

    async fn run_to_completion(&self) -> Vec<Step> {
        let run_id = self.api.start_review_loop().await;
        let steps = self.api.complete_steps(&REPLIES).await;
        self.api.wait_until_done(&run_id).await;
        steps
    }

    /// Opens a channel in `namespace`, writes every kind of text field, and closes the channel.
    /// Returns its id.
    async fn run_channel_scenario(&self, namespace: &str, session_id: &str) -> String {
        let mut client = ChannelServiceClient::new(self.deployment.create_channel());
        let namespace = Namespace::parse(namespace).unwrap();
        let open_request = OpenChannelRequest {
            goal: "private goal".into(),
            spec: Some(ChannelSpec {
                mission: "private mission".into(),
                rules: vec!["private rule".into()],
                ..Default::default()
            }),
            session_id: session_id.into(),
            ..Default::default()
        };
        let open_result = client
            .open_channel(copse_runtime::create_request(&namespace, open_request))
            .await;
        let channel = open_result.unwrap().into_inner().channel.unwrap();
        let post_request = PostEventRequest {
            channel: channel.id.clone(),
            kind: ChannelEventKind::Comms.into(),
            text: "private post".into(),
            ..Default::default()
        };
        client
            .post_event(copse_runtime::create_request(&namespace, post_request))
            .await
            .unwrap();
        let handoff_request = HandoffRequest {
            channel: channel.id.clone(),
            to: channel.orchestrator,
            note: "private note".into(),
        };
        client
            .handoff(copse_runtime::create_request(&namespace, handoff_request))
            .await
            .unwrap();
        let finish_request = FinishConceptRequest {
            channel: channel.id.clone(),
            concept: channel.root_concept,
            status: ConceptStatus::Abandoned.into(),
            result: "private result".into(),
            ..Default::default()
        };
        let finish_result = client
            .finish_concept(copse_runtime::create_request(&namespace, finish_request))
            .await;
        finish_result.unwrap();
        channel.id
    }

    async fn stop_and_get_spans(&mut self) -> Vec<ReceivedSpan> {
        self.deployment.terminate().await.unwrap();
        self.collector.get_spans()
    }
}

fn find_spans_by_name<'a>(spans: &'a [ReceivedSpan], name: &str) -> Vec<&'a ReceivedSpan> {
    spans.iter().filter(|span| span.span.name == name).collect()
}

fn get_span_id(received_span: &ReceivedSpan) -> SpanId {
    SpanId {
        trace: u128::from_be_bytes(received_span.span.trace_id[..].try_into().unwrap()),
        span: u64::from_be_bytes(received_span.span.span_id[..].try_into().unwrap()),
    }
}

fn is_child_of(child: &ReceivedSpan, parent: SpanId) -> bool {
    get_span_id(child).trace == parent.trace
        && child.span.parent_span_id == parent.span.to_be_bytes()
}

fn with_traceparent<T>(caller: SpanId, is_sampled: bool, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let header = caller.format_traceparent(is_sampled).parse().unwrap();
    request.metadata_mut().insert("traceparent", header);
    request
}

#[tokio::test]
async fn a_run_is_flushed_at_shutdown_over_either_protocol_without_its_content() {
    for protocol in [OtlpProtocol::Grpc, OtlpProtocol::Http] {
        let mut fixture = TracingFixture::start(protocol, Topology::OneProcess, &[]).await;
        let steps = fixture.run_to_completion().await;
        let spans = fixture.stop_and_get_spans().await;

        let (root, code_span) = (
            find_spans_by_name(&spans, "bugfix")[0],
            find_spans_by_name(&spans, "code")[0],
        );
        assert_eq!(
            (root.service.as_str(), root.span.parent_span_id.len()),
            ("copse", 0)
        );
        assert_eq!(root.get_attribute("session.id"), steps[0].run_id);
        assert!(is_child_of(code_span, get_span_id(root)));
        assert_eq!(
            steps[0].traceparent,
            get_span_id(code_span).format_traceparent(true)
        );
        let model_spans = find_spans_by_name(&spans, "gpt-4o");
        assert!(
            model_spans.len() == 5
                && model_spans
                    .iter()
                    .any(|span| is_child_of(span, get_span_id(code_span)))
        );
        assert_eq!(
            model_spans[0].get_attribute("llm.token_count.prompt"),
            USAGE.input_tokens.to_string()
        );
        assert!(
            spans
                .iter()
                .all(|span| get_span_id(span).trace == get_span_id(root).trace)
        );
        let dump = format!("{spans:?}");
        for private_text in [BRIEF, REPLIES[0], &steps[0].token] {
            assert!(!dump.contains(private_text), "{private_text}");
        }
    }
}

#[tokio::test]
async fn a_channels_texts_are_exported_only_with_trace_content() {
    for is_enabled in [false, true] {
        let mut fixture =
            TracingFixture::with_variables(&[("COPSE_TRACE_CONTENT", &is_enabled.to_string())])
                .await;
        let channel = fixture.run_channel_scenario("default", "").await;
        let dump = format!("{:?}", fixture.stop_and_get_spans().await);
        assert!(dump.contains(&channel));
        assert_eq!(dump.contains("private"), is_enabled);
        for text in ["goal", "post", "note", "result"] {
            assert_eq!(dump.contains(&format!("private {text}")), is_enabled);
        }
    }
}

#[tokio::test]
async fn namespaces_that_choose_the_same_session_id_do_not_share_a_session() {
    let mut fixture = TracingFixture::with_variables(&[]).await;
    let default_channel_id = fixture.run_channel_scenario("acme", "").await;
    let mut expected = vec![(default_channel_id.clone(), default_channel_id)];
    for (namespace, requested_session, session) in [
        ("default", "s1", "s1"),
        ("acme", "s1", "acme/s1"),
        ("default", "acme/s1", "default/acme/s1"),
    ] {
        let channel = fixture
            .run_channel_scenario(namespace, requested_session)
            .await;
        expected.push((channel, session.into()));
    }
    let spans = fixture.stop_and_get_spans().await;
    let sessions = spans.iter().map(|span| {
        (
            span.get_attribute("o2r.channel.id"),
            span.get_attribute("session.id"),
        )
    });
    let sessions: BTreeSet<_> = sessions.collect();
    assert_eq!(sessions, expected.into_iter().collect::<BTreeSet<_>>());
}

#[tokio::test]
async fn content_and_service_name_are_configurable() {
    let mut fixture = TracingFixture::with_variables(&[
        ("COPSE_TRACE_CONTENT", "1"),
        ("OTEL_SERVICE_NAME", "eu"),
    ])
    .await;
    fixture.run_to_completion().await;
    let spans = fixture.stop_and_get_spans().await;
    let root = find_spans_by_name(&spans, "bugfix")[0];
    assert_eq!(root.service, "eu");
    assert!(root.get_attribute("input.value").contains(BRIEF));
    assert_eq!(root.get_attribute("output.value"), REPLIES[4]);
    assert_eq!(
        find_spans_by_name(&spans, "code")[0].get_attribute("output.value"),
        REPLIES[0]
    );
}

#[tokio::test]
async fn an_unsampled_run_gives_its_hosts_an_unsampled_traceparent() {
    let variables = [
        ("OTEL_TRACES_SAMPLER", "traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0"),
    ];
    let mut fixture = TracingFixture::with_variables(&variables).await;
    assert!(
        fixture.run_to_completion().await[0]
            .traceparent
            .ends_with("-00")
    );
    assert!(fixture.stop_and_get_spans().await.is_empty());
}

#[tokio::test]
async fn a_callers_context_crosses_the_three_processes() {
    let mut fixture =
        TracingFixture::start(OtlpProtocol::Grpc, Topology::ThreeProcesses, &[]).await;
    fixture.api.create_child("dev", "").await;
    let assign_request = AssignCardRequest {
        card: Some(Card {
            id: "1".into(),
            title: "Fix it".into(),
            ..Default::default()
        }),
        target: Some(Target::Bot("dev".into())),
    };
    let mut parent = SpanId::from_root_id("the caller");
    let request = with_traceparent(parent, true, assign_request);
    fixture
        .api
        .get_workflow_client()
        .assign_card(request)
        .await
        .unwrap();

    let spans = fixture.stop_and_get_spans().await;
    for (service, method) in [
        ("copse", "copse.v1.WorkflowService/AssignCard"),
        ("copse-workflow", "copse.v1.WorkflowService/AssignCard"),
        ("copse-tree", "copse.v1.LeaseService/ResolveBots"),
    ] {
        let mut rpc_spans = spans.iter().filter(|span| span.span.name != "commit");
        let span = rpc_spans.find(|span| is_child_of(span, parent)).unwrap();
        assert_eq!(
            (span.service.as_str(), span.get_attribute("rpc.method")),
            (service, method.into())
        );
        assert_eq!(span.get_attribute("rpc.response.status_code"), "OK");
        parent = get_span_id(span);
    }
}

#[tokio::test]
async fn commit_and_sql_spans_are_exported_only_under_a_sampled_rpc() {
    // At `debug` every call has a `tracing` span, sampled or not.
    for level in ["info", "debug"] {
        let mut fixture = TracingFixture::with_variables(&[("COPSE_LOG", level)]).await;
        let root_id = fixture.api.ensure_root().await;
        let caller = SpanId::from_root_id("the caller");
        for (bot, is_sampled) in [("dev", false), ("tester", true)] {
            let request = with_traceparent(caller, is_sampled, build_child_request(bot, &root_id));
            fixture
                .api
                .get_tree_client()
                .create_child(request)
                .await
                .unwrap();
        }
        let log = fixture.deployment.get_gateway().process.read_log();
        let trace_id = format!("trace_id={:032x}", caller.trace);
        assert_eq!(log.contains(&trace_id), level == "debug", "{log}");

        let spans = fixture.stop_and_get_spans().await;
        let rpcs = find_spans_by_name(&spans, "copse.v1.TreeService/CreateChild");
        let commits = find_spans_by_name(&spans, "commit");
        assert_eq!((rpcs.len(), commits.len()), (1, 1), "{spans:#?}");
        assert!(is_child_of(rpcs[0], caller) && is_child_of(commits[0], get_span_id(rpcs[0])));
        let statements: Vec<_> = spans
            .iter()
            .filter(|span| span.get_attribute("db.system.name") == "sqlite")
            .collect();
        assert!(
            statements
                .iter()
                .any(|span| is_child_of(span, get_span_id(commits[0])))
        );
        assert!(
            statements
                .iter()
                .all(|span| get_span_id(span).trace == caller.trace)
        );
        assert!(spans.iter().all(|span| span.span.events.is_empty()));
    }
}

#[tokio::test]
async fn a_check_is_traced_if_its_caller_is_sampled_or_it_is_one_of_the_first_denials() {
    let mut fixture = TracingFixture::with_variables(&[("COPSE_TRACE_CALLS", "true")]).await;
    let (root, mut policy) = (
        fixture.api.ensure_root().await,
        fixture.api.get_policy_client(),
    );
    fixture.api.create_child("dev", &root).await;
    fixture.api.check_send(&root, "dev").await;
    let caller = SpanId::from_root_id("the caller");
    for is_sampled in [false, true] {
        let request = with_traceparent(caller, is_sampled, build_send_request(&root, "dev"));
        policy.check_send(request).await.unwrap();
    }
    let requests = vec![build_send_request("dev", "nobody"); 1000];
    let batch_call = policy.batch_check_send(BatchCheckSendRequest { requests });
    batch_call.await.unwrap();

    let spans = fixture.stop_and_get_spans().await;
    let calls = find_spans_by_name(&spans, "copse.v1.PolicyService/CheckSend");
    let allow_spans = find_spans_by_name(&spans, "send check: allow");
    assert_eq!((calls.len(), allow_spans.len()), (1, 1));
    assert!(is_child_of(calls[0], caller) && is_child_of(allow_spans[0], get_span_id(calls[0])));
    let denials = find_spans_by_name(&spans, "send check: deny");
    assert!((10..100).contains(&denials.len()), "{}", denials.len());
    assert_eq!(
        denials[0].get_attribute("copse.check.reason"),
        "unknown_bot"
    );
    assert_eq!(
        find_spans_by_name(&spans, "copse.v1.TreeService/CreateChild").len(),
        1
    );
}

#[tokio::test]
async fn a_reorganization_is_a_span_with_its_actions() {
    let mut fixture = TracingFixture::with_variables(&[]).await;
    let root_id = fixture.api.ensure_root().await;
    fixture.api.create_child("dev", &root_id).await;
    fixture.api.create_child("tester", &root_id).await;
    let request = MoveBotRequest {
        bot: "tester".into(),
        parent: "dev".into(),
    };
    fixture
        .api
        .get_tree_client()
        .move_bot(request)
        .await
        .unwrap();
    let spans = fixture.stop_and_get_spans().await;
    let action = find_spans_by_name(&spans, r#"moved "tester" under "dev""#)[0];
    assert!(is_child_of(
        action,
        get_span_id(find_spans_by_name(&spans, "reorganize: move")[0])
    ));
}

#[tokio::test]
async fn runs_complete_while_the_collector_is_down() {
    for protocol in [OtlpProtocol::Grpc, OtlpProtocol::Http] {
        let variables = [("OTEL_BSP_SCHEDULE_DELAY", "10")];
        let mut fixture = TracingFixture::start(protocol, Topology::OneProcess, &variables).await;
        // The first collector is dropped, and its port refuses connections.
        fixture.collector = Collector::start(protocol).await.unwrap();
        fixture.run_to_completion().await;
        let process = &mut fixture.deployment.get_server_mut(Binary::Copse).process;
        process
            .wait_for_output("spans are being lost")
            .await
            .unwrap();
        let lost_series = r#"copse_spans_sent_total{outcome="lost"}"#;
        assert!(
            MetricsSnapshot::from_deployment(&fixture.deployment)
                .await
                .get_value(lost_series)
                > Some(0)
        );
        assert!(fixture.stop_and_get_spans().await.is_empty());
    }
}

#[tokio::test]
async fn a_hanging_collector_fills_only_the_queue_and_does_not_block_shutdown() {
    let variables = [
        ("OTEL_BSP_MAX_QUEUE_SIZE", "16"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
    ];
    for protocol in [OtlpProtocol::Grpc, OtlpProtocol::Http] {
        let mut fixture = TracingFixture::start(protocol, Topology::OneProcess, &variables).await;
        fixture.collector.set_stalled(true);
        for _ in 0..4 {
            fixture.run_to_completion().await;
        }
        assert!(
            MetricsSnapshot::from_deployment(&fixture.deployment)
                .await
                .get_value("copse_spans_total")
                > Some(60)
        );
        fixture.collector.set_stalled(false);
        let has_queued_spans = async || (fixture.collector.get_spans().len() >= 16).then_some(());
        wait_until("the queued spans", has_queued_spans)
            .await
            .unwrap();
        assert!(fixture.stop_and_get_spans().await.len() <= 16 + 4);

        fixture.collector.set_stalled(true);
        fixture.deployment.restart().await.unwrap();
        fixture.api = ApiClient::from_deployment(&fixture.deployment);
        fixture.run_to_completion().await;
        fixture.stop_and_get_spans().await;
        let log = fixture.deployment.get_gateway().process.read_log();
        assert!(
            log.contains("did not take the last spans") && !log.contains("panicked"),
            "{log}"
        );
    }
}
