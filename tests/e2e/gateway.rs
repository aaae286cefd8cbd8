//! Calls pass through the gateway unchanged, whether the services run in its process or separately.

use copse_proto::v1::*;
use copse_tests::{Binary, Deployment, Storage, Topology, with_timeout};
use futures_util::stream;
use tokio::sync::mpsc;
use tonic::{Code, Request};

use crate::api::{ApiClient, build_child_request, build_send_request, get_error_reason};

pub async fn start_both_topologies() -> [Deployment; 2] {
    let start_deployment =
        async |topology| Deployment::start(topology, Storage::create_sqlite()?).await;
    let (one_process, three_processes) = tokio::join!(
        start_deployment(Topology::OneProcess),
        start_deployment(Topology::ThreeProcesses)
    );
    [one_process.unwrap(), three_processes.unwrap()]
}

#[tokio::test]
async fn a_parent_may_send_to_its_child_but_the_root_not_to_a_grandchild() {
    for deployment in start_both_topologies().await {
        let api = ApiClient::from_deployment(&deployment);
        api.create_child("engineering", "").await;
        api.create_child("tester", "engineering").await;

        let child_result = api.check_send("engineering", "tester").await;
        assert_eq!(child_result, (Verdict::Allow, SendReason::ParentAndChild));
        let grandchild_result = api.check_send(&api.ensure_root().await, "tester").await;
        assert_eq!(grandchild_result, (Verdict::Deny, SendReason::NotAdjacent));
    }
}

#[tokio::test]
async fn metadata_and_typed_errors_are_forwarded() {
    for deployment in start_both_topologies().await {
        let api = ApiClient::from_deployment(&deployment);
        let mut request = Request::new(build_child_request("engineering", ""));
        let metadata = request.metadata_mut();
        metadata.insert("copse-namespace", "acme".parse().unwrap());
        api.get_tree_client().create_child(request).await.unwrap();

        let bot = "engineering".into();
        let default_namespace_result = api.get_tree_client().get_bot(GetBotRequest { bot }).await;
        assert_eq!(
            get_error_reason(&default_namespace_result.unwrap_err()),
            ErrorReason::BotNotFound
        );
    }
}

#[tokio::test]
async fn a_stream_gets_responses_before_its_requests_end() {
    for deployment in start_both_topologies().await {
        let api = ApiClient::from_deployment(&deployment);
        let root_id = api.ensure_root().await;
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let requests = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        let responses = api.get_policy_client().stream_check_send(requests).await;
        let mut responses = responses.unwrap().into_inner();
        let mut check_send = async || {
            sender.send(build_send_request(&root_id, "late")).unwrap();
            let response = with_timeout("a response", responses.message())
                .await
                .unwrap();
            response.unwrap().unwrap().verdict()
        };

        assert_eq!(check_send().await, Verdict::Deny);
        api.create_child("late", &root_id).await;
        assert_eq!(check_send().await, Verdict::Allow);

        drop(sender);
        let end_result = with_timeout("the end of the stream", responses.message())
            .await
            .unwrap();
        assert_eq!(end_result.unwrap(), None);
    }
}

#[tokio::test]
async fn stalled_watchers_do_not_block_other_calls() {
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start(Topology::ThreeProcesses, storage)
        .await
        .unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let mut stalled_watches = Vec::new();
    for _ in 0..4 {
        let mut tree_client = ApiClient::from_deployment(&deployment).get_tree_client();
        stalled_watches.push(
            tree_client
                .watch_tree(WatchTreeRequest::default())
                .await
                .unwrap(),
        );
    }

    // Writes about 9 MB of events per watcher, which exceeds all buffers between a watcher and the
    // service.
    for bot_index in 0..30 {
        let request = RegisterBotRequest {
            name: Some(format!("Bot {bot_index}")),
            prompt: Some("交".repeat(100_000)),
            ..Default::default()
        };
        let response = with_timeout("a write", api.get_tree_client().register_bot(request)).await;
        response.unwrap().unwrap();
    }
}

#[tokio::test]
async fn the_largest_brief_round_trips() {
    let brief = "交".repeat(1 << 20);
    for deployment in start_both_topologies().await {
        let api = ApiClient::from_deployment(&deployment);
        let run = api.get_run(&api.start_run("weekly", &brief).await).await;
        assert!(run.task.unwrap().brief == brief);
    }
}

#[tokio::test]
async fn a_service_outage_fails_only_that_services_calls_until_it_restarts() {
    let storage = Storage::create_sqlite().unwrap();
    let mut deployment = Deployment::start(Topology::ThreeProcesses, storage)
        .await
        .unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let run_id = api.start_run("weekly", "Do it").await;

    deployment
        .get_server_mut(Binary::Workflow)
        .process
        .kill()
        .unwrap();
    let error = api
        .get_workflow_client()
        .list_runs(ListRunsRequest::default())
        .await;
    let error = error.unwrap_err();
    assert_eq!(error.code(), Code::Unavailable);
    assert_eq!(get_error_reason(&error), ErrorReason::ServiceUnavailable);
    api.create_child("engineering", "").await;

    deployment
        .get_server_mut(Binary::Workflow)
        .restart()
        .await
        .unwrap();
    assert_eq!(api.get_run(&run_id).await.id, run_id);
}
