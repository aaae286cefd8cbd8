use copse_proto::v1::{activity::Kind, *};

use crate::service::{TestService, assert_invalid_field, create_request_as, get_error_reason};

fn create_batch(events: Vec<(&str, Kind)>) -> RecordActivityRequest {
    let to_event = |(bot, kind): (&str, Kind)| Activity {
        bot_id: bot.into(),
        kind: Some(kind),
    };
    let events = events.into_iter().map(to_event).collect();
    RecordActivityRequest { events }
}

fn create_turn_start(turn_name: &str) -> Kind {
    let turn_id = turn_name.into();
    Kind::TurnStart(TurnStart { turn_id })
}

fn create_turn_end(turn_name: &str) -> Kind {
    Kind::TurnEnd(TurnEnd {
        turn_id: turn_name.into(),
        usage: Some(Usage {
            input_tokens: 1,
            output_tokens: 2,
            cost_micros: 3,
            cached_input_tokens: 1,
        }),
    })
}

#[tokio::test]
async fn a_batch_retried_after_a_restart_counts_once() {
    let service = TestService::start().await;
    let parent_id = service.create_bot("A", "").await.id;
    let child_id = service.create_bot("B", "A").await.id;
    let events = create_batch(vec![
        (&parent_id, create_turn_start("1")),
        ("ghost", create_turn_start("1")),
        (&child_id, create_turn_start("1")),
        (&child_id, create_turn_end("1")),
    ]);
    let first_response = service
        .create_tree_client()
        .record_activity(events.clone())
        .await;
    let first_response = first_response.unwrap().into_inner();
    assert_eq!(first_response.unknown_bot_ids, ["ghost"]);
    let service = service.restart().await;
    let second_result = service.create_tree_client().record_activity(events).await;
    assert_eq!(second_result.unwrap().into_inner(), first_response);

    let list_result = service
        .create_tree_client()
        .list_children(ListChildrenRequest::default())
        .await;
    let child = list_result.unwrap().into_inner().children.remove(0);
    assert!(child.load == 1 && child.open_for.is_some() && !child.stalled);

    let usage_result = service
        .create_tree_client()
        .get_usage(GetUsageRequest::default())
        .await;
    let child = usage_result.unwrap().into_inner().children.remove(0);
    let total = UsageTotal {
        turns: 1,
        input_tokens: 1,
        output_tokens: 2,
        cost_micros: 3,
        cached_input_tokens: 1,
    };
    assert_eq!(child.subtree, Some(total));
    assert_eq!(child.own, Some(UsageTotal::default()));

    let parent_request = GetUsageRequest {
        bot: parent_id,
        ..Default::default()
    };
    let result = service
        .create_tree_client()
        .get_usage(create_request_as(&child_id, parent_request))
        .await;
    assert_eq!(get_error_reason(result), ErrorReason::NotPermitted);
}

#[tokio::test]
async fn a_malformed_event_is_rejected_with_its_index() {
    let service = TestService::start().await;
    let mut events = create_batch(vec![
        ("a", create_turn_start("1")),
        ("a", create_turn_end(" 1")),
    ]);
    let result = service
        .create_tree_client()
        .record_activity(events.clone())
        .await;
    assert_invalid_field(result, "events[1].turn_end.turn_id");
    events.events[0].kind = None;
    assert_invalid_field(
        service.create_tree_client().record_activity(events).await,
        "events[0]",
    );
    let oversized_request = create_batch(vec![("a", create_turn_start("1")); 10_001]);
    assert_invalid_field(
        service
            .create_tree_client()
            .record_activity(oversized_request)
            .await,
        "events",
    );
}

#[tokio::test]
async fn a_handle_linked_with_or_without_an_at_sign_appears_in_the_prompt() {
    let service = TestService::start().await;
    let create_request = |handle: &str| LinkRemoteRequest {
        handle: handle.into(),
        name: "Far".into(),
        role: "Translates".into(),
        parent: String::new(),
    };
    assert_invalid_field(
        service
            .create_tree_client()
            .link_remote(create_request("@"))
            .await,
        "handle",
    );
    service
        .create_tree_client()
        .link_remote(create_request("ana/far"))
        .await
        .unwrap();
    let relink_response = service
        .create_tree_client()
        .link_remote(create_request("@ana/far"))
        .await
        .unwrap();
    assert_eq!(
        relink_response.into_inner().parent.unwrap().remotes.len(),
        1
    );
    let request = GetPromptRequest { bot: "Root".into() };
    let response = service
        .create_tree_client()
        .get_prompt(request)
        .await
        .unwrap();
    assert!(response.into_inner().prompt.contains("\"@ana/far\""));
}
