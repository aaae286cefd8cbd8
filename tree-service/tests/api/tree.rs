use copse_proto::v1::*;

use crate::service::{
    TestService, assert_invalid_field, create_child_request, create_request_as, get_error_reason,
};

fn get_names(bots: &[Bot]) -> Vec<&str> {
    bots.iter().map(|bot| bot.name.as_str()).collect()
}

#[tokio::test]
async fn a_child_and_a_grandchild_survive_a_restart() {
    let service = TestService::start().await;
    let dev = service.create_bot("Dev", "").await;
    let request = create_request_as(&dev.id, create_child_request("  Tester\r\n", ""));
    let create_response = service
        .create_tree_client()
        .create_child(request)
        .await
        .unwrap();
    let tester = service
        .get_bot(&create_response.into_inner().bot.unwrap().id)
        .await;
    assert_eq!(tester.path, ["Root", "Dev", "Tester"]);
    assert_eq!((tester.depth, &tester.parent_id), (3, &dev.id));
    assert_eq!(tester.origin(), BotOrigin::Created);

    let service = service.restart().await;
    assert_eq!(service.get_bot("tester").await, tester);
    let list_response = service
        .create_tree_client()
        .list_children(create_request_as(&dev.id, ListChildrenRequest::default()))
        .await;
    let list_response = list_response.unwrap().into_inner();
    assert_eq!(list_response.children, [tester]);
    assert_eq!(
        (
            list_response.depth,
            list_response.max_depth,
            list_response.max_children
        ),
        (2, 5, 8)
    );
}

#[tokio::test]
async fn a_read_creates_no_root() {
    let service = TestService::start().await;
    let list_response = service
        .create_tree_client()
        .list_children(ListChildrenRequest::default())
        .await;
    assert_eq!(list_response.unwrap().into_inner().depth, 0);
    assert_eq!(service.list_bot_pages(0).await, [[]]);
}

#[tokio::test]
async fn concurrent_creates_share_one_root_and_stop_at_the_limit() {
    let service = TestService::start().await;
    let settings_request = UpdateSettingsRequest {
        max_children: Some(3),
        ..Default::default()
    };
    service
        .create_tree_client()
        .update_settings(settings_request)
        .await
        .unwrap();
    let create_calls = (0..10).map(|index| {
        let mut tree_client = service.create_tree_client();
        async move {
            tree_client
                .create_child(create_child_request(&format!("Worker {index}"), ""))
                .await
        }
    });
    let results = futures_util::future::join_all(create_calls).await;
    let error_reasons = results
        .into_iter()
        .filter(Result::is_err)
        .map(get_error_reason);
    assert_eq!(
        error_reasons.collect::<Vec<_>>(),
        [ErrorReason::LevelFull; 7]
    );
    assert_eq!(service.list_bot_pages(0).await[0].len(), 4);
}

#[tokio::test]
async fn bots_are_moved_promoted_and_removed_by_name() {
    let service = TestService::start().await;
    let root = service
        .create_tree_client()
        .ensure_root(EnsureRootRequest {})
        .await;
    assert_eq!(
        root.unwrap().into_inner().bot.unwrap().origin(),
        BotOrigin::AutoRoot
    );
    for name in ["A", "B", "C"] {
        service.create_bot(name, "").await;
    }
    let (bot, parent) = ("B".into(), "A".into());
    service
        .create_tree_client()
        .move_bot(MoveBotRequest { bot, parent })
        .await
        .unwrap();
    service
        .create_tree_client()
        .set_main(SetMainRequest { bot: "C".into() })
        .await
        .unwrap();
    service
        .create_tree_client()
        .remove_bot(RemoveBotRequest { bot: "Root".into() })
        .await
        .unwrap();
    assert_eq!(service.get_bot("B").await.path, ["C", "A", "B"]);
}

#[tokio::test]
async fn an_update_clears_first_and_then_sets() {
    let service = TestService::start().await;
    let register_request = RegisterBotRequest {
        name: Some("Dev".into()),
        role: Some("codes".into()),
        label: Some("dev".into()),
        prompt: Some("  Be brief.\n".into()),
        granted: Some(true),
        connectors: [("github".into(), true)].into(),
        ..Default::default()
    };
    service
        .create_tree_client()
        .register_bot(register_request)
        .await
        .unwrap();
    let create_update = |connector: &str, clear: &[&str]| UpdateBotRequest {
        bot: "Dev".into(),
        connectors: [(connector.into(), false)].into(),
        clear: clear.iter().map(ToString::to_string).collect(),
        ..Default::default()
    };

    service
        .create_tree_client()
        .update_bot(create_update("mail", &["label"]))
        .await
        .unwrap();
    let dev = service.get_bot("Dev").await;
    assert_eq!(
        (&*dev.role, &*dev.label, &*dev.prompt),
        ("codes", "", "  Be brief.\n")
    );
    assert!(dev.granted && dev.connectors.len() == 2);

    let all_fields = ["role", "prompt", "granted", "connectors"];
    service
        .create_tree_client()
        .update_bot(create_update("chat", &all_fields))
        .await
        .unwrap();
    let dev = service.get_bot("Dev").await;
    assert_eq!((&*dev.role, &*dev.prompt, dev.granted), ("", "", false));
    assert_eq!(dev.connectors, [("chat".into(), false)].into());
}

#[tokio::test]
async fn cleared_settings_return_to_their_defaults() {
    let service = TestService::start().await;
    let get_settings = async || {
        let response = service
            .create_tree_client()
            .get_settings(GetSettingsRequest {})
            .await;
        response.unwrap().into_inner().settings.unwrap()
    };
    let defaults = get_settings().await;
    let denied_tools = Some(ToolNames {
        names: vec!["bash".into()],
    });
    let update_request = UpdateSettingsRequest {
        run_bot_denied_tools: denied_tools.clone(),
        max_depth: Some(2),
        max_children: Some(3),
        max_bots: Some(70),
        auto_root: Some(false),
        root_name: Some("Boss".into()),
        bypass_social: Some(true),
        model_classify: Some(true),
        burst_grouping: Some(false),
        daily_tidy: Some(false),
        idle_days: Some(4),
        archive_idle_days: Some(5),
        merge_grace_days: Some(6),
        pin_days: Some(0),
        clear: Vec::new(),
    };
    service
        .create_tree_client()
        .update_settings(update_request)
        .await
        .unwrap();
    let expected = Settings {
        run_bot_denied_tools: denied_tools,
        max_depth: 2,
        max_children: 3,
        max_bots: 70,
        auto_root: false,
        root_name: "Boss".into(),
        bypass_social: true,
        model_classify: true,
        burst_grouping: false,
        daily_tidy: false,
        idle_days: 4,
        archive_idle_days: 5,
        merge_grace_days: 6,
        pin_days: 0,
    };
    assert_eq!(get_settings().await, expected);

    let all_fields = [
        "model_classify",
        "max_depth",
        "maxChildren",
        "maxBots",
        "auto_root",
        "root_name",
        "bypass_social",
        "burst_grouping",
        "runBotDeniedTools",
        "daily_tidy",
        "idle_days",
        "archive_idle_days",
        "merge_grace_days",
        "pin_days",
    ];
    let reset_request = UpdateSettingsRequest {
        clear: all_fields.map(String::from).into(),
        ..Default::default()
    };
    service
        .create_tree_client()
        .update_settings(reset_request)
        .await
        .unwrap();
    assert_eq!(get_settings().await, defaults);
}

#[tokio::test]
async fn pages_contain_every_bot_once_and_fit_the_message_size_limit() {
    let service = TestService::start().await;
    for index in 0..12 {
        service
            .register_with_longest_prompt(&format!("Bot {index}"))
            .await;
    }
    let pages = service.list_bot_pages(2).await;
    assert_eq!(get_names(&pages[0]), ["Bot 0", "Root"]);
    let bots = pages.concat();
    assert_eq!(pages.len(), bots.len().div_ceil(2));
    let names = get_names(&bots);
    for index in 0..12 {
        let expected = format!("Bot {index}");
        assert_eq!(names.iter().filter(|name| **name == expected).count(), 1);
    }
    assert_eq!(service.list_bot_pages(0).await.concat(), pages.concat());
}

#[tokio::test]
async fn invalid_input_is_rejected_with_the_field_name_and_changes_nothing() {
    let service = TestService::start().await;
    let mut tree_client = service.create_tree_client();
    let create_valid_request = || create_child_request("Dev", "");
    for id in ["owner", "@dev", "run:1:dev", "a\0b"] {
        let request = CreateChildRequest {
            id: id.into(),
            ..create_valid_request()
        };
        assert_invalid_field(tree_client.create_child(request).await, "id");
    }
    for name in [" ", &"名".repeat(61)] {
        let request = CreateChildRequest {
            name: name.into(),
            ..create_valid_request()
        };
        assert_invalid_field(tree_client.create_child(request).await, "name");
    }
    for role in [" ", &"x".repeat(1001)] {
        let request = CreateChildRequest {
            role: role.into(),
            ..create_valid_request()
        };
        assert_invalid_field(tree_client.create_child(request).await, "role");
    }
    let conflicting_request = RegisterBotRequest {
        main: true,
        standalone: true,
        ..Default::default()
    };
    assert_invalid_field(
        tree_client.register_bot(conflicting_request).await,
        "standalone",
    );
    let clear_name_request = UpdateBotRequest {
        bot: "Dev".into(),
        clear: vec!["name".into()],
        ..Default::default()
    };
    assert_invalid_field(tree_client.update_bot(clear_name_request).await, "clear");
    let zero_depth_request = UpdateSettingsRequest {
        max_depth: Some(0),
        ..Default::default()
    };
    assert_invalid_field(
        tree_client.update_settings(zero_depth_request).await,
        "max_depth",
    );
    let invalid_token_request = ListBotsRequest {
        page_token: "next".into(),
        ..Default::default()
    };
    assert_invalid_field(
        tree_client.list_bots(invalid_token_request).await,
        "page_token",
    );
    assert_invalid_field(tree_client.get_bot(GetBotRequest::default()).await, "bot");
    assert_eq!(service.list_bot_pages(0).await, [[]]);
}
