use copse_proto::v1::*;
use futures_util::stream;
use tokio::sync::mpsc;
use tonic::Streaming;

use crate::service::{TestService, assert_invalid_field, get_error_reason};

pub fn create_send_check(sender: &str, target: &str) -> CheckSendRequest {
    CheckSendRequest {
        sender: sender.into(),
        target: target.into(),
        ..Default::default()
    }
}

async fn check_send(service: &TestService, sender: &str, target: &str) -> CheckSendResponse {
    let response = service
        .create_policy_client()
        .check_send(create_send_check(sender, target))
        .await;
    response.unwrap().into_inner()
}

async fn open_stream(
    service: &TestService,
) -> (
    mpsc::UnboundedSender<CheckSendRequest>,
    Streaming<CheckSendResponse>,
) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let requests = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    let responses = service
        .create_policy_client()
        .stream_check_send(requests)
        .await;
    (sender, responses.unwrap().into_inner())
}

/// Starts a service with the tree `Root{A{B}}`. Returns the service and the three bot ids.
async fn start_with_chain() -> (TestService, [String; 3]) {
    let service = TestService::start().await;
    let a = service.create_bot("A", "").await;
    let b = service.create_bot("B", "A").await;
    (service, [a.parent_id, a.id, b.id])
}

#[tokio::test]
async fn unary_batch_and_stream_agree() {
    let (service, [root, a, b]) = start_with_chain().await;
    let allow_response = check_send(&service, &root, &a).await;
    assert_eq!(
        (allow_response.verdict(), &*allow_response.explanation),
        (Verdict::Allow, "")
    );
    let deny_response = check_send(&service, &root, &b).await;
    assert_eq!(
        (deny_response.verdict(), deny_response.reason()),
        (Verdict::Deny, SendReason::NotAdjacent)
    );
    assert!(deny_response.explanation.contains("direct child"));

    let request_cycle = [create_send_check(&root, &a), create_send_check(&root, &b)]
        .into_iter()
        .cycle();
    let requests: Vec<_> = request_cycle.take(3_000).collect();
    let expected: Vec<_> = [allow_response, deny_response]
        .into_iter()
        .cycle()
        .take(3_000)
        .collect();
    let mut responses = service
        .create_policy_client()
        .stream_check_send(stream::iter(requests.clone()))
        .await
        .unwrap()
        .into_inner();
    let mut stream_responses = Vec::new();
    while let Some(response) = responses.message().await.unwrap() {
        stream_responses.push(response);
    }
    assert_eq!(stream_responses, expected);
    let batch_result = service
        .create_policy_client()
        .batch_check_send(BatchCheckSendRequest { requests })
        .await;
    assert_eq!(batch_result.unwrap().into_inner().responses, expected);
}

#[tokio::test]
async fn an_open_stream_sees_each_write_and_ends_at_shutdown() {
    let (service, [root, _, b]) = start_with_chain().await;
    let (requests, mut responses) = open_stream(&service).await;
    let mut send_check = async || {
        requests.send(create_send_check(&root, &b)).unwrap();
        responses.message().await.unwrap().unwrap()
    };
    assert_eq!(send_check().await.verdict(), Verdict::Deny);
    let (bot, parent) = (b.clone(), root.clone());
    let move_result = service
        .create_tree_client()
        .move_bot(MoveBotRequest { bot, parent })
        .await;
    let response = send_check().await;
    assert_eq!(response.verdict(), Verdict::Allow);
    assert_eq!(
        response.revision,
        move_result.unwrap().into_inner().revision
    );

    service.begin_shutdown();
    assert_eq!(
        get_error_reason(responses.message().await),
        ErrorReason::ShuttingDown
    );
}

#[tokio::test]
async fn an_invalid_check_fails_its_batch_and_ends_its_stream_after_earlier_responses() {
    let (service, [root, a, _]) = start_with_chain().await;
    let valid_check = create_send_check(&root, &a);
    let future_revision_check = CheckSendRequest {
        at_least_revision: Some(1_000),
        ..valid_check.clone()
    };
    let unknown_kind_check = CheckSendRequest {
        kind: 99,
        ..valid_check.clone()
    };
    for (invalid_check, reason) in [
        (create_send_check("", &a), ErrorReason::InvalidRequest),
        (unknown_kind_check, ErrorReason::InvalidRequest),
        (future_revision_check, ErrorReason::RevisionNotReached),
    ] {
        assert_eq!(
            get_error_reason(
                service
                    .create_policy_client()
                    .check_send(invalid_check.clone())
                    .await
            ),
            reason
        );
        let requests = vec![valid_check.clone(), invalid_check, valid_check.clone()];
        let mut responses = service
            .create_policy_client()
            .stream_check_send(stream::iter(requests.clone()))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            responses.message().await.unwrap().unwrap().verdict(),
            Verdict::Allow
        );
        assert_eq!(get_error_reason(responses.message().await), reason);
        let batch_result = service
            .create_policy_client()
            .batch_check_send(BatchCheckSendRequest { requests })
            .await;
        assert_eq!(get_error_reason(batch_result), reason);
    }
}

#[tokio::test]
async fn a_rejected_batch_names_the_field() {
    let service = TestService::start().await;
    for (requests, field) in [
        (
            vec![create_send_check("a", "b"), create_send_check("a", "")],
            "requests[1].target",
        ),
        (vec![create_send_check("a", "b"); 10_001], "requests"),
    ] {
        let batch_request = BatchCheckSendRequest { requests };
        assert_invalid_field(
            service
                .create_policy_client()
                .batch_check_send(batch_request)
                .await,
            field,
        );
    }
}

fn create_lease_request(run_id: &str) -> LeaseBotsRequest {
    let coder = LeasedBot {
        node_id: "coder".into(),
        connectors: vec!["github".into()],
    };
    LeaseBotsRequest {
        leases: vec![RunLease {
            run_id: run_id.into(),
            version: 1,
            bots: vec![coder],
            ..Default::default()
        }],
    }
}

#[tokio::test]
async fn a_run_bot_exists_from_lease_to_release_across_restarts() {
    let (service, [root, ..]) = start_with_chain().await;
    service
        .create_lease_client()
        .lease_bots(create_lease_request("r1"))
        .await
        .unwrap();
    let service = service.restart().await;
    assert_eq!(
        check_send(&service, "run:r1:coder", &root).await.reason(),
        SendReason::RunBot
    );

    let release_request = ReleaseBotsRequest {
        run_ids: vec!["r1".into()],
    };
    service
        .create_lease_client()
        .release_bots(release_request)
        .await
        .unwrap();
    let service = service.restart().await;
    service
        .create_lease_client()
        .lease_bots(create_lease_request("r1"))
        .await
        .unwrap();
    assert_eq!(
        check_send(&service, &root, "run:r1:coder").await.reason(),
        SendReason::UnknownBot
    );
}

#[tokio::test]
async fn a_run_id_that_would_make_bot_ids_ambiguous_is_rejected() {
    let service = TestService::start().await;
    for run_id in ["", "a:b"] {
        assert_invalid_field(
            service
                .create_lease_client()
                .lease_bots(create_lease_request(run_id))
                .await,
            "leases[0].run_id",
        );
    }
}
