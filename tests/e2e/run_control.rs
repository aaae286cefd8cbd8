//! Controls and watches runs, across process kills and replicas.

use copse_proto::v1::{
    run_change::Change, step_report::Report, workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{
    Binary, Deployment, ProcessSpec, Server, Storage, Topology, wait_until, with_timeout,
};
use tonic::{Request, Streaming};

use crate::api::{ApiClient, build_start_request, get_error_reason};

const HOST_ID: &str = "by-hand";

/// Calls `$method` with a `$request` that has the listed fields. Omitted fields have their default
/// values.
macro_rules! call {
    ($client:expr, $method:ident, $request:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut request = $request::default();
        $(request.$field = $value.into();)*
        $client.$method(request).await.map(tonic::Response::into_inner)
    }};
}

/// Saves the workflow `lane`, with the single node `node` and a `max_concurrent` of 1.
async fn save_lane_workflow(api: &ApiClient, node: &str) {
    let workflow = Workflow {
        id: "lane".into(),
        max_concurrent: Some(1),
        nodes: vec![Node {
            id: node.into(),
            ..Node::default()
        }],
        ..Workflow::default()
    };
    call!(
        api.get_workflow_client(),
        save_workflow,
        SaveWorkflowRequest { workflow: workflow }
    )
    .unwrap();
}

async fn poll_step(api: &ApiClient, confirm: bool) -> Step {
    let try_poll = async || {
        let response = call!(
            api.get_host_client(),
            poll,
            PollRequest {
                host_id: HOST_ID,
                confirm: confirm
            }
        );
        response.unwrap().steps.pop()
    };
    wait_until("a step", try_poll).await.unwrap()
}

async fn send_report(api: &ApiClient, step: &Step, report: Report) {
    let reports = vec![StepReport {
        token: step.token.clone(),
        report: Some(report),
        ..StepReport::default()
    }];
    let response = call!(
        api.get_host_client(),
        report,
        ReportRequest {
            host_id: HOST_ID,
            reports: reports
        }
    );
    assert_eq!(
        response.unwrap().outcomes[0].status(),
        ReportStatus::Recorded
    );
}

fn build_reply(text: &str) -> Report {
    Report::Reply(StepReply {
        text: text.into(),
        ..StepReply::default()
    })
}

async fn kill_and_restart(deployment: &mut Deployment) -> ApiClient {
    deployment.kill().unwrap();
    deployment.restart().await.unwrap();
    ApiClient::from_deployment(deployment)
}

/// Ends the run of the offered `step` with `failure_code`, or successfully if that is `None`.
async fn end_run(api: &ApiClient, step: &Step, failure_code: Option<FailureCode>) {
    if failure_code != Some(FailureCode::DispatchFailed) {
        send_report(api, step, Report::Accepted(StepAccepted {})).await;
    }
    let build_refused_report = || Report::Refused(StepRefused::default());
    match failure_code {
        None => send_report(api, step, build_reply("ok")).await,
        Some(FailureCode::StepFailed) => {
            send_report(api, step, build_reply("model call failed")).await
        }
        Some(FailureCode::Stopped) => {
            call!(
                api.get_workflow_client(),
                stop_run,
                StopRunRequest { run: &step.run_id }
            )
            .unwrap();
        }
        Some(FailureCode::HostLost) => {
            call!(
                api.get_host_client(),
                leave,
                LeaveRequest { host_id: HOST_ID }
            )
            .unwrap();
        }
        Some(FailureCode::NodeRemoved) => save_lane_workflow(api, "other").await,
        Some(FailureCode::DispatchFailed) => {
            send_report(api, step, build_refused_report()).await;
            for _ in 0..2 {
                send_report(api, &poll_step(api, true).await, build_refused_report()).await;
            }
        }
        Some(other) => panic!("unsupported failure code {other:?}"),
    }
}

async fn assert_queue_survives_failures_and_kills(topology: Topology, storage: Storage) {
    use FailureCode::{DispatchFailed, HostLost, NodeRemoved, StepFailed, Stopped};
    let mut deployment = Deployment::start(topology, storage).await.unwrap();
    let failures = [StepFailed, Stopped, HostLost, NodeRemoved, DispatchFailed].map(Some);
    for failure_code in failures.into_iter().chain([None]) {
        let api = ApiClient::from_deployment(&deployment);
        save_lane_workflow(&api, "only").await;
        let mut run_ids = Vec::new();
        for brief in ["first", "second", "third"] {
            run_ids.push(api.start_run("lane", brief).await);
        }
        let step = poll_step(&kill_and_restart(&mut deployment).await, true).await;
        assert_eq!(step.run_id, run_ids[0]);
        end_run(
            &kill_and_restart(&mut deployment).await,
            &step,
            failure_code,
        )
        .await;

        for run in &run_ids[1..] {
            let api = kill_and_restart(&mut deployment).await;
            let step = poll_step(&api, false).await;
            assert_eq!(
                (&step.run_id, step.attempt),
                (run, 1),
                "after {failure_code:?}"
            );
            send_report(&api, &step, build_reply("ok")).await;
        }
        let api = ApiClient::from_deployment(&deployment);
        api.wait_until_done(&run_ids[2]).await;
        let list_result = call!(
            api.get_workflow_client(),
            list_runs,
            ListRunsRequest { page_size: 3 }
        );
        let outcomes = list_result.unwrap().runs.into_iter().rev().map(|run| {
            assert!(run.ended_at.is_some());
            (run.id, run.failure.map(|failure| failure.code()))
        });
        assert_eq!(
            outcomes.collect::<Vec<_>>(),
            run_ids
                .into_iter()
                .zip([failure_code, None, None])
                .collect::<Vec<_>>()
        );
    }
}

#[tokio::test]
async fn the_queue_survives_every_run_outcome_and_kill_on_sqlite() {
    assert_queue_survives_failures_and_kills(
        Topology::OneProcess,
        Storage::create_sqlite().unwrap(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_queue_survives_every_run_outcome_and_kill_on_postgres() {
    assert_queue_survives_failures_and_kills(
        Topology::OneProcess,
        Storage::create_postgres().await,
    )
    .await;
}

#[tokio::test]
async fn a_run_stopped_while_the_tree_is_down_waits_and_then_ends_by_itself() {
    let deployment_future =
        Deployment::start(Topology::ThreeProcesses, Storage::create_sqlite().unwrap());
    let mut deployment = deployment_future.await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    save_lane_workflow(&api, "only").await;
    let root_id = api.ensure_root().await;
    let (first_run_id, second_run_id) = (
        api.start_run("lane", "1").await,
        api.start_run("lane", "2").await,
    );
    let bot = poll_step(&api, false).await.bot.unwrap().id;

    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    let stop_result = call!(
        api.get_workflow_client(),
        stop_run,
        StopRunRequest { run: &first_run_id }
    );
    let stopped_run = stop_result.unwrap().run.unwrap();
    assert!(stopped_run.paused && stopped_run.release_pending);
    let resume_result = call!(
        api.get_workflow_client(),
        resume_run,
        ResumeRunRequest { run: &first_run_id }
    );
    assert_eq!(
        get_error_reason(&resume_result.unwrap_err()),
        ErrorReason::WrongRunState
    );
    let leases = call!(
        api.get_workflow_client(),
        list_leases,
        ListLeasesRequest { workflow: "lane" }
    );
    let lease = &leases.unwrap().leases[0];
    assert_eq!(
        (lease.state(), &lease.bots[0].id),
        (LeaseState::Releasing, &bot)
    );
    assert_eq!(
        api.get_run(&second_run_id).await.status(),
        RunStatus::Queued
    );

    deployment
        .get_server_mut(Binary::Tree)
        .restart()
        .await
        .unwrap();
    assert_eq!(
        api.wait_until_failed(&first_run_id).await.code(),
        FailureCode::Stopped
    );
    assert_eq!(poll_step(&api, false).await.run_id, second_run_id);
    assert_eq!(
        api.check_send(&root_id, &bot).await.1,
        SendReason::UnknownBot
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_retried_start_returns_the_same_run_on_another_replica() {
    let deployment_future =
        Deployment::start(Topology::OneProcess, Storage::create_postgres().await);
    let mut deployment = deployment_future.await.unwrap();
    let spec = ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .arg("serve");
    let other_replica = Server::start(spec.args(deployment.storage.to_args()))
        .await
        .unwrap();
    let start_run = async |channel| {
        let mut request = Request::new(build_start_request("weekly", "Report on this week"));
        let key = "once".parse().unwrap();
        request.metadata_mut().insert("idempotency-key", key);
        let response = WorkflowServiceClient::new(channel).start_run(request).await;
        response.unwrap().into_inner()
    };

    let first_response = start_run(deployment.create_channel()).await;
    deployment.kill().unwrap();
    assert_eq!(
        start_run(other_replica.create_channel()).await,
        first_response
    );
    let mut client = WorkflowServiceClient::new(other_replica.create_channel());
    let runs = call!(client, list_runs, ListRunsRequest { workflow: "weekly" });
    assert_eq!(runs.unwrap().runs.len(), 1);
}

#[tokio::test]
async fn a_deleted_factory_workflow_stays_deleted_and_its_template_stays_listed() {
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let run_id = api.start_run("delivery", "Add a dark theme").await;
    let delete_result = call!(
        api.get_workflow_client(),
        delete_workflow,
        DeleteWorkflowRequest {
            workflow: "delivery"
        }
    );
    let ended_runs = delete_result.unwrap().ended.unwrap();
    assert_eq!(ended_runs.stopped_run_ids, [run_id.as_str()]);

    let api = kill_and_restart(&mut deployment).await;
    let get_ids = |workflows: Vec<Workflow>| {
        workflows
            .into_iter()
            .map(|workflow| workflow.id)
            .collect::<Vec<_>>()
    };
    let list_response = api
        .get_workflow_client()
        .list_workflows(ListWorkflowsRequest::default())
        .await;
    assert_eq!(
        get_ids(list_response.unwrap().into_inner().workflows),
        ["weekly"]
    );
    let templates = api
        .get_workflow_client()
        .list_templates(ListTemplatesRequest {})
        .await;
    assert_eq!(
        get_ids(templates.unwrap().into_inner().templates),
        ["delivery", "weekly"]
    );
    assert_eq!(
        api.wait_until_failed(&run_id).await.code(),
        FailureCode::Deleted
    );
    let log = call!(
        api.get_workflow_client(),
        list_run_events,
        ListRunEventsRequest { run: &run_id }
    );
    assert_eq!(log.unwrap_err().code(), tonic::Code::NotFound);
}

async fn receive_message(watch: &mut Streaming<WatchRunsResponse>) -> WatchRunsResponse {
    let message = with_timeout("a change", watch.message()).await;
    message.unwrap().unwrap().unwrap()
}

#[tokio::test]
async fn a_watch_resumes_from_its_cursor_after_a_kill() {
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    save_lane_workflow(&api, "only").await;
    let run_id = api.start_run("lane", "watched").await;
    let step = poll_step(&api, false).await;
    api.start_run("weekly", "not watched").await;
    let watch = call!(
        api.get_workflow_client(),
        watch_runs,
        WatchRunsRequest { workflow: "lane" }
    );
    let initial_message = receive_message(&mut watch.unwrap()).await;
    assert!(initial_message.snapshot);
    assert_eq!(
        initial_message
            .changes
            .iter()
            .map(|change| &change.run_id)
            .collect::<Vec<_>>(),
        [&run_id]
    );

    call!(
        api.get_workflow_client(),
        pause_run,
        PauseRunRequest { run: &run_id }
    )
    .unwrap();
    let api = kill_and_restart(&mut deployment).await;
    send_report(&api, &step, build_reply("ok")).await;
    let request = WatchRunsRequest {
        workflow: "lane".into(),
        cursor: initial_message.cursor,
    };
    let mut watch = api
        .get_workflow_client()
        .watch_runs(request)
        .await
        .unwrap()
        .into_inner();
    let mut states = Vec::new();
    while states.last() != Some(&(RunStatus::Done, false)) {
        for change in receive_message(&mut watch).await.changes {
            assert_eq!(change.run_id, run_id);
            if let Some(Change::Run(run)) = change.change {
                states.push((run.status(), run.paused));
            }
        }
    }
    assert_eq!(states[0], (RunStatus::Running, true));

    let page = call!(
        api.get_workflow_client(),
        list_run_events,
        ListRunEventsRequest {
            run: &run_id,
            after: 3_u32,
            page_size: 2
        }
    );
    let page = page.unwrap();
    let texts: Vec<_> = page.events.iter().map(|line| line.text.as_str()).collect();
    assert_eq!(texts, ["The run was paused.", "only finished: ok"]);
    let next_page = call!(
        api.get_workflow_client(),
        list_run_events,
        ListRunEventsRequest {
            run: &run_id,
            page_token: page.next_page_token
        }
    );
    assert_eq!(next_page.unwrap().events[0].kind(), RunEventKind::Done);
}

#[tokio::test]
async fn a_long_queue_is_watched_in_chunks_and_reset_completely() {
    const TASK_COUNT: usize = 1100;
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    save_lane_workflow(&api, "only").await;
    let start_run = async |_| {
        let task = Task {
            title: "周".repeat(500),
            brief: "long ".repeat(100),
            ..Task::default()
        };
        call!(
            api.get_workflow_client(),
            start_run,
            StartRunRequest {
                workflow: "lane",
                task: task
            }
        )
        .unwrap()
    };
    for _ in 0..TASK_COUNT / 100 {
        futures_util::future::join_all((0..100).map(start_run)).await;
    }

    let watch = call!(
        api.get_workflow_client(),
        watch_runs,
        WatchRunsRequest { workflow: "lane" }
    );
    let mut watch = watch.unwrap();
    let (first_chunk, last_chunk) = (
        receive_message(&mut watch).await,
        receive_message(&mut watch).await,
    );
    assert!(first_chunk.cursor.is_empty() && last_chunk.snapshot && !last_chunk.cursor.is_empty());
    assert_eq!(
        first_chunk.changes.len() + last_chunk.changes.len(),
        TASK_COUNT
    );

    let reset_result = call!(
        api.get_workflow_client(),
        reset_workflow,
        ResetWorkflowRequest { workflow: "lane" }
    );
    let ended_runs = reset_result.unwrap().ended.unwrap();
    assert_eq!(
        (
            ended_runs.stopped_run_ids.len(),
            ended_runs.dequeued as usize
        ),
        (1, TASK_COUNT - 1)
    );
    api.wait_until_failed(&ended_runs.stopped_run_ids[0]).await;
    let lanes = call!(
        api.get_workflow_client(),
        list_lanes,
        ListLanesRequest { workflow: "lane" }
    );
    let lane = &lanes.unwrap().lanes[0];
    assert_eq!((lane.running_count, lane.queued_count), (0, 0));
}

#[tokio::test]
async fn the_list_of_all_runs_merges_workflows_and_omits_a_deleted_one() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    save_lane_workflow(&api, "only").await;
    let done_run_id = api.start_run("lane", "Done").await;
    send_report(&api, &poll_step(&api, false).await, build_reply("ok")).await;
    api.wait_until_done(&done_run_id).await;
    let mut all_runs = vec![(done_run_id, RunStatus::Done)];
    for workflow in [
        ["weekly"; 2],
        ["lane", "weekly"],
        ["delivery"; 2],
        ["delivery"; 2],
    ]
    .concat()
    {
        let run_id = api.start_run(workflow, "Stopped").await;
        call!(
            api.get_workflow_client(),
            stop_run,
            StopRunRequest { run: &run_id }
        )
        .unwrap();
        api.wait_until_failed(&run_id).await;
        all_runs.extend((workflow != "delivery").then_some((run_id, RunStatus::Failed)));
    }
    let workflow = "delivery";
    call!(
        api.get_workflow_client(),
        delete_workflow,
        DeleteWorkflowRequest { workflow: workflow }
    )
    .unwrap();
    for workflow in ["weekly", "lane", "weekly"] {
        all_runs.push((api.start_run(workflow, "Running").await, RunStatus::Running));
    }
    all_runs.push((api.start_run("lane", "Queued").await, RunStatus::Queued));

    for status in (0..5).map(|number| RunStatus::try_from(number).unwrap()) {
        let matches_status = |entry: &&(_, _)| [RunStatus::Unspecified, entry.1].contains(&status);
        let expected: Vec<_> = all_runs
            .iter()
            .rev()
            .filter(matches_status)
            .map(|entry| &entry.0)
            .collect();
        let mut page_token = String::new();
        for page in expected.chunks(2) {
            let list_response = call!(
                api.get_workflow_client(),
                list_runs,
                ListRunsRequest {
                    status: status,
                    page_size: 2,
                    page_token: page_token
                }
            );
            let list_response = list_response.unwrap();
            assert_eq!(
                list_response
                    .runs
                    .iter()
                    .map(|run| &run.id)
                    .collect::<Vec<_>>(),
                page
            );
            page_token = list_response.next_page_token;
        }
        assert_eq!(page_token, "", "{status:?}");
    }
}
