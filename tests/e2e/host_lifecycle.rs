//! Tests how `copse host --exec` handles step assignment, withdrawal, outages and shutdown.

use std::time::Duration;

use copse_proto::v1::{
    DeleteWorkflowRequest, FailureCode, LeaveRequest, Node, NodeStatus, RunStatus, StopRunRequest,
    WaitRunRequest,
};
use copse_tests::{Deployment, wait_until};
use tonic::Request;

use crate::{
    api::{ApiClient, build_start_request},
    command_probe::CommandProbe,
};

const GATED_SCRIPT: &str = r#"log_line "$COPSE_RUN_ID"; wait_at_gate "$COPSE_RUN_ID"; echo ok"#;

/// Starts a server and saves a one-step workflow `job`.
async fn set_up_deployment() -> (Deployment, ApiClient, CommandProbe) {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    api.save_one_step_workflow("job", Node::default()).await;
    (deployment, api, CommandProbe::new())
}

/// Starts a one-step run, and waits until its step can be assigned to a host.
async fn start_ready_run(api: &ApiClient, workflow: &str) -> String {
    let run_id = api.start_run(workflow, "Do it").await;
    let is_offered =
        async || (get_step_status(api, &run_id).await != NodeStatus::Queued).then_some(());
    wait_until("the step to become ready", is_offered)
        .await
        .unwrap();
    run_id
}

async fn get_step_status(api: &ApiClient, run_id: &str) -> NodeStatus {
    api.get_run(run_id).await.nodes[0].status()
}

#[tokio::test]
async fn no_more_commands_run_than_concurrency_allows() {
    let (deployment, api, probe) = set_up_deployment().await;
    let mut run_ids = Vec::new();
    for _ in 0..3 {
        run_ids.push(start_ready_run(&api, "job").await);
    }
    let _host = probe.spawn_host_with_flags(&deployment, GATED_SCRIPT, &["--concurrency", "2"]);

    probe.wait_for_line(&run_ids[0]).await;
    probe.wait_for_line(&run_ids[1]).await;
    assert_eq!(get_step_status(&api, &run_ids[2]).await, NodeStatus::Ready);
    probe.open_gate(&run_ids[0]);
    probe.open_gate(&run_ids[2]);
    api.wait_until_done(&run_ids[2]).await;
}

#[tokio::test]
async fn only_steps_of_the_named_workflows_are_executed() {
    let (deployment, api, probe) = set_up_deployment().await;
    api.save_one_step_workflow("other", Node::default()).await;
    let other_run_id = start_ready_run(&api, "other").await;
    let _host = probe.spawn_host_with_flags(&deployment, "echo ok", &["--workflow", "weekly, job"]);

    api.wait_until_done(&api.start_run("job", "Do it").await)
        .await;
    assert_eq!(
        get_step_status(&api, &other_run_id).await,
        NodeStatus::Ready
    );
}

#[tokio::test]
async fn only_steps_of_the_hosts_namespace_are_executed() {
    let (deployment, api, probe) = set_up_deployment().await;
    let default_namespace_run_id = start_ready_run(&api, "job").await;
    let script = r#"log_line "$COPSE_NAMESPACE $COPSE_NODE_ID"; echo ok"#;
    let _host = probe.spawn_host_with_flags(&deployment, script, &["--namespace", "acme"]);

    let mut request = Request::new(build_start_request("weekly", "Do it"));
    let metadata = request.metadata_mut();
    metadata.insert("copse-namespace", "acme".parse().unwrap());
    api.get_workflow_client().start_run(request).await.unwrap();

    probe.wait_for_line("acme writer").await;
    assert_eq!(
        get_step_status(&api, &default_namespace_run_id).await,
        NodeStatus::Ready
    );
}

#[tokio::test]
async fn a_workflow_that_does_not_exist_stops_the_host() {
    let (deployment, _, probe) = set_up_deployment().await;
    let mut host =
        probe.spawn_host_with_flags(&deployment, "echo ok", &["--workflow", "dellivery"]);

    assert!(!host.wait_for_exit().await.unwrap().success());
    assert!(host.read_log().contains("dellivery"), "{host}");
}

#[tokio::test]
async fn deleting_the_hosts_workflow_ends_its_command_and_then_the_host() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script = "hold_pipe; log_line started; wait_at_gate never";
    let mut host = probe.spawn_host_with_flags(&deployment, script, &["--workflow", "job"]);
    api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;

    let delete_request = DeleteWorkflowRequest {
        workflow: "job".into(),
    };
    api.get_workflow_client()
        .delete_workflow(delete_request)
        .await
        .unwrap();

    probe.wait_for_process_exit().await;
    assert!(!host.wait_for_exit().await.unwrap().success());
}

#[tokio::test]
async fn a_host_waits_for_a_server_that_is_down_at_start() {
    let (mut deployment, api, probe) = set_up_deployment().await;
    let run_id = api.start_run("job", "Do it").await;
    deployment.kill().unwrap();
    let mut host = probe.spawn_host(&deployment, "echo ok");

    host.wait_for_output("cannot reach Copse").await.unwrap();
    deployment.restart().await.unwrap();
    ApiClient::from_deployment(&deployment)
        .wait_until_done(&run_id)
        .await;
}

#[tokio::test]
async fn a_reply_is_retried_across_an_outage_even_while_draining() {
    let (mut deployment, api, probe) = set_up_deployment().await;
    let script = "hold_pipe; log_line started; wait_at_gate end; echo ok";
    let mut host = probe.spawn_host(&deployment, script);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;

    deployment.kill().unwrap();
    host.send_sigterm().unwrap();
    probe.open_gate("end");
    probe.wait_for_process_exit().await;
    deployment.restart().await.unwrap();

    ApiClient::from_deployment(&deployment)
        .wait_until_done(&run_id)
        .await;
    assert!(host.wait_for_exit().await.unwrap().success());
    assert_eq!(probe.read_journal(), ["started"]);
}

#[tokio::test]
async fn a_stopped_runs_processes_are_killed_even_if_they_ignore_sigterm() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script =
        "hold_pipe; trap '' TERM; wait_at_gate never & log_line started; wait_at_gate never";
    // At its concurrency limit the host polls for no steps, and must still be notified of the
    // withdrawal.
    let flags = ["--concurrency", "1", "--heartbeat-timeout", "3600"];
    let _host = probe.spawn_host_with_flags(&deployment, script, &flags);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;

    let stop_request = StopRunRequest {
        run: run_id.clone(),
    };
    api.get_workflow_client()
        .stop_run(stop_request)
        .await
        .unwrap();

    probe.wait_for_process_exit().await;
    assert_eq!(
        api.wait_until_failed(&run_id).await.code(),
        FailureCode::Stopped
    );
}

#[tokio::test]
async fn a_withdrawn_step_has_ended_before_its_bot_gets_another() {
    let (deployment, api, probe) = set_up_deployment().await;
    let node = Node {
        fail_once: true,
        ..Node::default()
    };
    api.save_one_step_workflow("job", node).await;
    let script = r#"
        trap 'sleep 1; log_line "ended $COPSE_ATTEMPT"; exit 1' TERM
        log_line "started $COPSE_ATTEMPT"
        if [ "$COPSE_ATTEMPT" = 1 ]; then wait_at_gate never; fi
        echo ok
    "#;
    let _host = probe.spawn_host(&deployment, script);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line("started 1").await;

    // After `Leave`, the server treats the host as lost, and offers its step again.
    let host_id = api.get_run(&run_id).await.nodes[0].host_id.clone();
    api.get_host_client()
        .leave(LeaveRequest { host_id })
        .await
        .unwrap();

    api.wait_until_done(&run_id).await;
    assert_eq!(probe.read_journal(), ["started 1", "ended 1", "started 2"]);
}

#[tokio::test]
async fn heartbeats_keep_a_long_step_until_the_host_dies() {
    let (deployment, api, probe) = set_up_deployment().await;
    let flags = ["--concurrency", "1", "--heartbeat-timeout", "4"];
    let mut host = probe.spawn_host_with_flags(&deployment, GATED_SCRIPT, &flags);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line(&run_id).await;

    let wait_request = WaitRunRequest {
        run: run_id.clone(),
        wait: Duration::from_secs(6).try_into().ok(),
    };
    api.get_workflow_client()
        .wait_run(wait_request)
        .await
        .unwrap();
    assert_eq!(api.get_run(&run_id).await.status(), RunStatus::Running);

    host.kill().unwrap();
    assert_eq!(
        api.wait_until_failed(&run_id).await.code(),
        FailureCode::HostLost
    );
}

#[tokio::test]
async fn sigterm_finishes_the_current_step_and_accepts_no_other() {
    let (deployment, api, probe) = set_up_deployment().await;
    let mut host = probe.spawn_host(&deployment, GATED_SCRIPT);
    let first_run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line(&first_run_id).await;

    host.send_sigterm().unwrap();
    host.wait_for_output("draining").await.unwrap();
    let second_run_id = start_ready_run(&api, "job").await;
    probe.open_gate(&first_run_id);

    assert!(host.wait_for_exit().await.unwrap().success());
    api.wait_until_done(&first_run_id).await;
    assert_eq!(
        get_step_status(&api, &second_run_id).await,
        NodeStatus::Ready
    );
    assert_eq!(probe.read_journal(), [first_run_id]);
}

#[tokio::test]
async fn a_second_signal_terminates_the_commands_and_exits() {
    let (deployment, api, probe) = set_up_deployment().await;
    let script = "hold_pipe; log_line started; wait_at_gate never";
    let mut host =
        probe.spawn_host_with_flags(&deployment, script, &["--heartbeat-timeout", "3600"]);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;

    host.send_sigterm().unwrap();
    host.wait_for_output("draining").await.unwrap();
    host.terminate().await.unwrap();

    probe.wait_for_process_exit().await;
    assert_eq!(
        api.wait_until_failed(&run_id).await.code(),
        FailureCode::HostLost
    );
}
