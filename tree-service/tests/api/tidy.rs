//! Tests of the RPCs that the console calls to tidy, undo reorganizations and restore bots.

use copse_proto::v1::*;

use crate::service::{TestService, assert_invalid_field, get_error_reason};

/// Starts a service in which "Editor Bot" duplicates its parent "Editor", has one memory entry, and
/// can be merged immediately.
async fn start_with_duplicate() -> TestService {
    let service = TestService::start().await;
    let mut tree_client = service.create_tree_client();
    let settings_request = UpdateSettingsRequest {
        merge_grace_days: Some(0),
        ..Default::default()
    };
    tree_client.update_settings(settings_request).await.unwrap();
    for name in ["Editor", "Editor Bot"] {
        let request = RegisterBotRequest {
            name: Some(name.into()),
            ..Default::default()
        };
        tree_client.register_bot(request).await.unwrap();
    }
    tree_client
        .update_bot(create_memory_update("Likes commas"))
        .await
        .unwrap();
    service
}

fn create_memory_update(entry: &str) -> UpdateBotRequest {
    UpdateBotRequest {
        bot: "Editor Bot".into(),
        memory: vec![entry.into()],
        ..Default::default()
    }
}

async fn run_tidy(service: &TestService, dry_run: bool) -> TidyResponse {
    let response = service
        .create_tree_client()
        .tidy(TidyRequest { dry_run })
        .await;
    response.unwrap().into_inner()
}

async fn list_reorgs(service: &TestService) -> ListReorgsResponse {
    let response = service
        .create_tree_client()
        .list_reorgs(ListReorgsRequest {})
        .await;
    response.unwrap().into_inner()
}

#[tokio::test]
async fn a_dry_run_predicts_the_tidy_and_changes_nothing() {
    let service = start_with_duplicate().await;
    let initial_journal = list_reorgs(&service).await;
    let dry_run_result = run_tidy(&service, true).await;
    assert_eq!(dry_run_result.revision, initial_journal.revision);
    assert_eq!(list_reorgs(&service).await, initial_journal);
    let (dry_run_result, tidy_response) = (
        dry_run_result.reorg.unwrap(),
        run_tidy(&service, false).await,
    );
    assert_eq!(dry_run_result.id, "");
    assert_eq!(dry_run_result.actions[0].kind(), ReorgActionKind::Merged);
    assert_eq!(dry_run_result.actions, tidy_response.reorg.unwrap().actions);
    assert_eq!(run_tidy(&service, false).await.reorg, None);
}

#[tokio::test]
async fn the_archive_and_the_journal_survive_a_restart_and_can_be_undone() {
    let service = start_with_duplicate().await;
    let reorg = run_tidy(&service, false).await.reorg.unwrap();
    let initial_journal = list_reorgs(&service).await;
    let service = service.restart().await;
    assert_eq!(list_reorgs(&service).await, initial_journal);
    assert!(initial_journal.next_tidy_at.is_some());

    let mut tree_client = service.create_tree_client();
    let list_request = ListBotsRequest {
        archived: true,
        ..Default::default()
    };
    let archive = tree_client
        .list_bots(list_request)
        .await
        .unwrap()
        .into_inner();
    assert_eq!(archive.archived_count, 1);
    assert_eq!(archive.bots, [service.get_bot("Editor Bot").await]);
    let archive_record = archive.bots[0].archival.as_ref().unwrap();
    assert_eq!(archive_record.merged_into_name, "Editor");
    assert!(service.get_bot("Editor").await.memory[0].merged);
    let remove_request = RemoveBotRequest {
        bot: "Editor Bot".into(),
    };
    let remove_result = tree_client.remove_bot(remove_request).await;
    assert_eq!(get_error_reason(remove_result), ErrorReason::BotNotFound);

    let dismiss_request = DismissReorgRequest { id: reorg.id };
    tree_client.dismiss_reorg(dismiss_request).await.unwrap();
    let undo_response = tree_client
        .undo_reorg(UndoReorgRequest::default())
        .await
        .unwrap();
    assert_eq!(undo_response.get_ref().kept, []);
    let newest_reorg = &list_reorgs(&service).await.reorgs[0];
    assert!(newest_reorg.undone && newest_reorg.dismissed);
    assert_eq!(service.get_bot("Editor Bot").await.depth, 3);
}

#[tokio::test]
async fn a_bot_is_restored_by_name_and_invalid_fields_are_reported() {
    let service = start_with_duplicate().await;
    let mut tree_client = service.create_tree_client();
    assert_invalid_field(
        tree_client.update_bot(create_memory_update(" ")).await,
        "memory[0]",
    );
    let oversized_update = create_memory_update(&"x".repeat(1_001));
    assert_invalid_field(tree_client.update_bot(oversized_update).await, "memory[0]");
    let out_of_range_request = UpdateSettingsRequest {
        pin_days: Some(u32::MAX),
        ..Default::default()
    };
    assert_invalid_field(
        tree_client.update_settings(out_of_range_request).await,
        "pin_days",
    );

    run_tidy(&service, false).await;
    let request = RestoreBotRequest {
        bot: "editor bot".into(),
        name: Some("Copy Editor".into()),
    };
    let bot = tree_client
        .restore_bot(request)
        .await
        .unwrap()
        .into_inner()
        .bot;
    let bot = bot.unwrap();
    assert_eq!(bot.path, ["Root", "Editor", "Copy Editor"]);
    assert!(!bot.archived && bot.pinned_until.is_some());
}
