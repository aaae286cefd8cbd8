use copse_proto::v1::*;

use crate::service::{TestService, assert_invalid_field, create_child_request, create_request_as};

fn create_team_request(name: &str, members: &[&str]) -> CreateTeamRequest {
    CreateTeamRequest {
        team: name.into(),
        members: members.iter().map(ToString::to_string).collect(),
        parent: String::new(),
    }
}

#[tokio::test]
async fn a_team_is_found_and_reused_after_a_restart() {
    let service = TestService::start().await;
    let members = [" Dev : Writes code: Rust", "测试：运行测试"];
    let request = create_team_request("FlyBot lead", &members);
    let team_response = service
        .create_tree_client()
        .create_team(request)
        .await
        .unwrap();
    let team_response = team_response.into_inner();
    let dev = team_response.members[0].bot.clone().unwrap();
    assert_eq!(dev.path, ["Root", "FlyBot Lead", "Dev"]);
    assert_eq!(dev.role, "Writes code: Rust");

    let service = service.restart().await;
    let find_request = FindBotsRequest {
        query: "测试".into(),
        ..Default::default()
    };
    let find_response = service
        .create_tree_client()
        .find_bots(create_request_as(&dev.root_id, find_request))
        .await;
    let find_response = find_response.unwrap().into_inner();
    assert_eq!(find_response.bots[0].name, "测试");
    assert_eq!(find_response.bots[0].via_id, team_response.lead.unwrap().id);

    let duplicate_request = CreateChildRequest {
        role: "writes the code (Rust)".into(),
        ..create_child_request("ｄｅｖ bot", "")
    };
    let response = service
        .create_tree_client()
        .create_child(duplicate_request)
        .await
        .unwrap();
    assert!(response.get_ref().reused);
    assert_eq!(response.into_inner().bot, Some(dev));
}

#[tokio::test]
async fn a_burst_returns_responses_in_request_order() {
    let service = TestService::start().await;
    let requests = vec![
        create_child_request("Acme Dev", ""),
        create_child_request("Lost", "Nobody"),
        create_child_request("Acme Docs", ""),
    ];
    let request = BatchCreateChildrenRequest { requests };
    let burst = service
        .create_tree_client()
        .batch_create_children(request)
        .await;
    let burst = burst.unwrap().into_inner();
    assert_eq!(burst.leads[0].child_count, 2);
    assert_eq!(burst.responses[1].error_reason(), ErrorReason::BotNotFound);
    assert_eq!(burst.responses[2].bot.as_ref().unwrap().via, "Acme Lead");
}

#[tokio::test]
async fn malformed_requests_are_rejected_with_the_field_name() {
    let service = TestService::start().await;
    let mut tree_client = service.create_tree_client();
    for (request, field) in [
        (create_team_request("\u{200b}", &["A: a", "B: b"]), "team"),
        (
            create_team_request(&"x".repeat(56), &["A: a", "B: b"]),
            "team",
        ),
        (create_team_request("T", &["A: a"]), "members"),
        (create_team_request("T", &["A: a", "B"]), "members[1]"),
        (
            create_team_request("T", &["A: a", "B: "]),
            "members[1].role",
        ),
        (create_team_request("T", &["A: a", "ａ: b"]), "members[1]"),
        (
            create_team_request("T", &["t lead: a", "B: b"]),
            "members[0]",
        ),
    ] {
        assert_invalid_field(tree_client.create_team(request).await, field);
    }
    assert_invalid_field(
        tree_client
            .create_child(create_child_request("\u{200b}", ""))
            .await,
        "name",
    );
    let requests = vec![create_child_request("A", ""); 101];
    let batch_call = tree_client.batch_create_children(BatchCreateChildrenRequest { requests });
    assert_invalid_field(batch_call.await, "requests");
    assert_eq!(service.list_bot_pages(0).await, [[]]);
}
