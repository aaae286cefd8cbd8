//! The host scenarios. Each runs against both SDKs, with the handlers that `fixture` lists.

use std::time::Duration;

use copse_proto::v1::{
    AttemptEnd, DelegateTaskRequest, FailureCode, GetRunRequest, GetTranscriptRequest, Node,
    NodeStatus, PollRequest, RegisterBotRequest, RunStatus, StopRunRequest, Task,
    TranscriptEntryKind, Usage, WaitCause,
};
use copse_tests::{Sdk, Token, wait_until};
use tonic::Request;

use super::{
    fixture::{Fixture, get_output},
    lossy_proxy::{LossyProxy, ResponseKind},
};

/// Defines the tests `python::SCENARIO` and `typescript::SCENARIO` for each scenario.
macro_rules! define_scenarios {
    ($($scenario:ident,)*) => {
        define_scenarios!(@module python, Python, "needs Python, uv and PyPI", $($scenario)*);
        define_scenarios!(@module typescript, TypeScript, "needs Node.js and npm", $($scenario)*);
    };
    (@module $module:ident, $sdk:ident, $requirements:literal, $($scenario:ident)*) => {
        mod $module {
            $(
                #[tokio::test]
                #[ignore = $requirements]
                async fn $scenario() {
                    super::$scenario(super::Fixture::new(super::Sdk::$sdk).await).await;
                }
            )*
        }
    };
}

define_scenarios! {
    a_reply_survives_a_server_restart,
    a_withdrawal_cancels_the_handler_and_frees_its_slot,
    lost_responses_neither_lose_nor_repeat_a_step,
    an_error_in_a_handler_fails_only_its_step,
    heartbeats_continue_while_a_handler_blocks_and_end_with_the_host,
    retry_later_defers_a_step_without_using_an_attempt,
    a_bot_delegates_and_receives_the_results,
    usage_and_transcript_entries_arrive_during_the_step,
    large_values_arrive_whole_and_an_oversized_reply_fails_its_step,
    labels_and_concurrency_select_the_steps,
    sigterm_drains_the_active_step_and_takes_no_other,
    a_second_sigterm_cancels_the_active_step,
    a_rejected_token_ends_the_host_with_the_cause,
}

async fn a_reply_survives_a_server_restart(mut fixture: Fixture) {
    let mut host = fixture.spawn_host();
    let run_id = fixture.start_step("gated", "Before the crash").await;
    host.wait_for_event("started", &run_id).await;

    fixture.deployment.kill().unwrap();
    host.open_gates(&["first", "second"]);
    host.wait_for_event("finished", &run_id).await;
    fixture.restart_server().await;

    fixture.assert_output(&run_id, "Before the crash").await;
    fixture.assert_host_is_available().await;
    assert_eq!(host.count_events("started", &run_id), 1);
}

async fn a_withdrawal_cancels_the_handler_and_frees_its_slot(fixture: Fixture) {
    let mut host = fixture.spawn_host();
    let run_id = fixture.start_step("gated", "Never finishes").await;
    host.wait_for_event("started", &run_id).await;

    let request = StopRunRequest {
        run: run_id.clone(),
    };
    let mut workflow_client = fixture.api.get_workflow_client();
    workflow_client.stop_run(request).await.unwrap();
    host.wait_for_event("cancelled", &run_id).await;
    host.wait_for_event("released", &run_id).await;

    fixture.assert_host_is_available().await;
    assert_eq!(
        list_attempt_ends(&fixture, &run_id).await,
        [AttemptEnd::Withdrawn]
    );
}

async fn lost_responses_neither_lose_nor_repeat_a_step(fixture: Fixture) {
    let losses = [
        ResponseKind::Offer,
        ResponseKind::Acceptance,
        ResponseKind::Reply,
    ];
    let proxy = LossyProxy::start(fixture.deployment.create_channel(), &losses);
    let host = fixture.spawn_host_with(|spec| spec.env("COPSE_ADDRESS", proxy.address.to_string()));
    let run_id = fixture.start_step("echo", "Exactly once").await;
    fixture.assert_output(&run_id, "Exactly once").await;

    fixture.assert_host_is_available().await;
    assert_eq!(proxy.list_pending_losses(), []);
    assert_eq!(host.count_events("started", &run_id), 1);
    assert_eq!(
        list_attempt_ends(&fixture, &run_id).await,
        [AttemptEnd::Lapsed, AttemptEnd::Done]
    );
}

async fn an_error_in_a_handler_fails_only_its_step(fixture: Fixture) {
    let _host = fixture.spawn_host();
    let run_id = fixture.start_step("raising", "the model is offline").await;
    let failure = fixture.api.wait_until_failed(&run_id).await;
    assert_eq!(failure.code(), FailureCode::StepFailed);
    assert!(failure.text.contains("the model is offline"), "{failure:?}");
    fixture.assert_host_is_available().await;
}

async fn heartbeats_continue_while_a_handler_blocks_and_end_with_the_host(fixture: Fixture) {
    const HEARTBEAT_SECONDS: u64 = 5;
    let mut host = fixture
        .spawn_host_with(|spec| spec.env("HEARTBEAT_SECONDS", HEARTBEAT_SECONDS.to_string()));
    let run_id = fixture.start_step("blocking", "Slow work").await;
    host.wait_for_event("started", &run_id).await;

    // A second host takes a step and sends no heartbeat. Its loss shows that the timeout has elapsed.
    let control_run_id = fixture.start_step("control", "Abandoned").await;
    let request = PollRequest {
        host_id: "silent".into(),
        heartbeat_timeout: Duration::from_secs(HEARTBEAT_SECONDS + 1).try_into().ok(),
        ..PollRequest::default()
    };
    let mut host_client = fixture.api.get_host_client();
    wait_until("the control step", async || {
        let response = host_client.poll(request.clone()).await.unwrap();
        response.into_inner().steps.pop()
    })
    .await
    .unwrap();
    let failure = fixture.api.wait_until_failed(&control_run_id).await;
    assert_eq!(failure.code(), FailureCode::HostLost);

    host.open_gates(&["first"]);
    fixture.assert_output(&run_id, "Slow work").await;

    let run_id = fixture.start_step("gated", "Interrupted").await;
    host.wait_for_event("started", &run_id).await;
    host.process.kill().unwrap();
    let failure = fixture.api.wait_until_failed(&run_id).await;
    assert_eq!(failure.code(), FailureCode::HostLost);
}

async fn retry_later_defers_a_step_without_using_an_attempt(fixture: Fixture) {
    let _host = fixture.spawn_host();
    let run_id = fixture.start_step("deferring", "After the limit").await;
    fixture.assert_output(&run_id, "After the limit").await;

    assert_eq!(
        list_attempt_ends(&fixture, &run_id).await,
        [AttemptEnd::Deferred, AttemptEnd::Done]
    );
    let deferral = &fixture.api.list_attempts(&run_id).await[0];
    assert!(deferral.reason.contains("rate limit"), "{deferral:?}");
    assert_eq!(deferral.usage.unwrap().input_tokens, 5);
}

async fn a_bot_delegates_and_receives_the_results(fixture: Fixture) {
    let _host = fixture.spawn_host();
    let request = RegisterBotRequest {
        id: "chief".into(),
        name: Some("Chief".into()),
        main: true,
        ..RegisterBotRequest::default()
    };
    let mut tree_client = fixture.api.get_tree_client();
    tree_client.register_bot(request).await.unwrap();
    fixture.api.create_child("Coder", "chief").await;
    fixture.api.create_child("Tester", "chief").await;

    let request = DelegateTaskRequest {
        task: Some(Task {
            title: "Add an export".into(),
            ..Task::default()
        }),
        ..DelegateTaskRequest::default()
    };
    let mut workflow_client = fixture.api.get_workflow_client();
    let response = workflow_client.delegate_task(request).await.unwrap();
    let run_id = response.into_inner().run.unwrap().id;

    let run = fixture.api.wait_until_done(&run_id).await;
    for expected in ["Coder finished.", "Tester finished."] {
        assert!(run.outputs["result"].contains(expected), "{run:?}");
    }
    assert_eq!(run.nodes[0].children.unwrap().done, 2);
}

async fn usage_and_transcript_entries_arrive_during_the_step(fixture: Fixture) {
    let host = fixture.spawn_host();
    let run_id = fixture.start_step("reporting", "Observed").await;
    let first_usage = Usage {
        input_tokens: 100,
        cached_input_tokens: 40,
        output_tokens: 10,
        cost_micros: 1000,
    };
    let first_entry = (TranscriptEntryKind::Message, "before the gate".to_owned());
    wait_until("the first usage and entry", async || {
        let has_usage = fixture.api.get_run(&run_id).await.usage == Some(first_usage);
        (has_usage && read_transcript(&fixture, &run_id).await == [first_entry.clone()])
            .then_some(())
    })
    .await
    .unwrap();

    // The handler writes the other entries immediately before it returns.
    host.open_gates(&["first"]);
    let run = fixture.api.wait_until_done(&run_id).await;
    let total_usage = Usage {
        input_tokens: 300,
        cached_input_tokens: 40,
        output_tokens: 30,
        cost_micros: 3000,
    };
    assert_eq!(run.usage, Some(total_usage));
    let mut expected_entries = vec![first_entry];
    expected_entries.extend((0..200).map(|index| (TranscriptEntryKind::Log, index.to_string())));
    assert_eq!(read_transcript(&fixture, &run_id).await, expected_entries);
}

async fn large_values_arrive_whole_and_an_oversized_reply_fails_its_step(fixture: Fixture) {
    let _host = fixture.spawn_host();
    // The step contains these 2.4 MB twice, so it exceeds gRPC's default limit of 4 MiB.
    let brief = "🌳".repeat(600_000);
    let run_id = fixture.start_step("echo", &brief).await;
    fixture.api.wait_until_done(&run_id).await;

    let mut request = Request::new(GetRunRequest {
        run: run_id,
        ..GetRunRequest::default()
    });
    let metadata = request.metadata_mut();
    metadata.insert("copse-whole-responses", "true".parse().unwrap());
    let workflow_client = fixture.api.get_workflow_client();
    let mut workflow_client = workflow_client.max_decoding_message_size(usize::MAX);
    let response = workflow_client.get_run(request).await.unwrap();
    let run = response.into_inner().run.unwrap();
    assert!(
        get_output(&run) == brief,
        "the output differs from the brief"
    );

    // The first exceeds the limit of a reply, and the second that of a request.
    for char_count in ["1100000", "20000000"] {
        let run_id = fixture.start_step("oversized", char_count).await;
        let failure = fixture.api.wait_until_failed(&run_id).await;
        assert_eq!(failure.code(), FailureCode::StepFailed, "{failure:?}");
    }
    fixture.assert_host_is_available().await;
}

async fn labels_and_concurrency_select_the_steps(fixture: Fixture) {
    let build_node = |label: &str| Node {
        runs_on: vec![label.into()],
        ..Node::default()
    };
    let unmatched_run_id = fixture.start_node("echo", build_node("tpu"), "Other").await;
    let mut run_ids = Vec::new();
    for _ in 0..3 {
        run_ids.push(fixture.start_node("gated", build_node("gpu"), "Ours").await);
    }
    for run_id in &run_ids {
        wait_until_ready(&fixture, run_id).await;
    }
    let mut host =
        fixture.spawn_host_with(|spec| spec.env("LABELS", "gpu").env("CONCURRENCY", "2"));

    host.open_gates(&["first"]);
    for run_id in &run_ids[..2] {
        host.wait_for_event("resumed", run_id).await;
    }
    let third_run = fixture.api.get_run(&run_ids[2]).await;
    assert_eq!(third_run.nodes[0].status(), NodeStatus::Ready);

    host.open_gates(&["second"]);
    for run_id in &run_ids {
        fixture.assert_output(run_id, "Ours").await;
    }
    let unmatched_run = fixture.api.get_run(&unmatched_run_id).await;
    let wait = unmatched_run.nodes[0].wait.as_ref().unwrap();
    assert_eq!(wait.cause(), WaitCause::Host);
}

async fn sigterm_drains_the_active_step_and_takes_no_other(fixture: Fixture) {
    let mut host = fixture.spawn_host();
    let run_id = fixture.start_step("gated", "Drained").await;
    host.wait_for_event("started", &run_id).await;
    let queued_run_id = fixture.start_step("echo", "For another host").await;
    wait_until_ready(&fixture, &queued_run_id).await;

    host.process.send_sigterm().unwrap();
    // The handler resumes after the signal's delivery, so the host is draining before it returns.
    host.open_gates(&["first"]);
    host.wait_for_event("resumed", &run_id).await;
    host.open_gates(&["second"]);
    assert!(host.process.wait_for_exit().await.unwrap().success());

    fixture.assert_output(&run_id, "Drained").await;
    assert_eq!(list_attempt_ends(&fixture, &queued_run_id).await, []);
    let queued_run = fixture.api.get_run(&queued_run_id).await;
    assert_eq!(queued_run.nodes[0].status(), NodeStatus::Ready);
}

async fn a_second_sigterm_cancels_the_active_step(fixture: Fixture) {
    // With this timeout, only `Leave` can fail the step within the test's own timeout.
    let mut host = fixture.spawn_host_with(|spec| spec.env("HEARTBEAT_SECONDS", "3600"));
    let run_id = fixture.start_step("gated", "Never finishes").await;
    host.wait_for_event("started", &run_id).await;

    host.process.send_sigterm().unwrap();
    host.open_gates(&["first"]);
    host.wait_for_event("resumed", &run_id).await;
    assert_eq!(
        fixture.api.get_run(&run_id).await.status(),
        RunStatus::Running
    );
    host.process.terminate().await.unwrap();

    assert_eq!(host.count_events("cancelled", &run_id), 1);
    let failure = fixture.api.wait_until_failed(&run_id).await;
    assert_eq!(failure.code(), FailureCode::HostLost);
}

async fn a_rejected_token_ends_the_host_with_the_cause(fixture: Fixture) {
    let token = Token::new_host().with_lifetime(Duration::ZERO);
    let mut host = fixture.spawn_host_with(|spec| spec.env("COPSE_TOKEN", token.as_str()));
    assert!(!host.process.wait_for_exit().await.unwrap().success());
    let log = host.process.read_log();
    assert!(log.contains("expired") && !log.contains(token.as_str()));
}

async fn list_attempt_ends(fixture: &Fixture, run_id: &str) -> Vec<AttemptEnd> {
    let attempts = fixture.api.list_attempts(run_id).await;
    attempts.iter().map(|attempt| attempt.end()).collect()
}

async fn wait_until_ready(fixture: &Fixture, run_id: &str) {
    wait_until("a ready step", async || {
        let run = fixture.api.get_run(run_id).await;
        (run.nodes.first()?.status() == NodeStatus::Ready).then_some(())
    })
    .await
    .unwrap();
}

async fn read_transcript(fixture: &Fixture, run_id: &str) -> Vec<(TranscriptEntryKind, String)> {
    let request = GetTranscriptRequest {
        run: run_id.into(),
        node: "reporting".into(),
        ..GetTranscriptRequest::default()
    };
    let mut workflow_client = fixture.api.get_workflow_client();
    let response = workflow_client.get_transcript(request).await.unwrap();
    let entries = response.into_inner().entries.into_iter();
    entries.map(|entry| (entry.kind(), entry.text)).collect()
}
