use copse_proto::v1::{tree_event::Change, *};
use tonic::Streaming;

use crate::service::{TestService, get_error_reason};

async fn watch_tree(service: &TestService, cursor: &str) -> Streaming<WatchTreeResponse> {
    let request = WatchTreeRequest {
        cursor: cursor.into(),
    };
    service
        .create_tree_client()
        .watch_tree(request)
        .await
        .unwrap()
        .into_inner()
}

/// Receives messages up to the next cursor, and merges their events.
async fn receive_change(stream: &mut Streaming<WatchTreeResponse>) -> WatchTreeResponse {
    let mut events = Vec::new();
    loop {
        let mut message = stream.message().await.unwrap().unwrap();
        events.append(&mut message.events);
        if !message.cursor.is_empty() {
            return WatchTreeResponse { events, ..message };
        }
    }
}

fn format_events(message: &WatchTreeResponse) -> Vec<String> {
    let format_event = |event: &TreeEvent| match event.change.as_ref().unwrap() {
        Change::Bot(bot) => bot.path.join("/"),
        Change::RemovedBotId(id) => format!("-{id}"),
        Change::PromptChangedBotId(_) => "prompt".into(),
        Change::ReorgId(_) => "reorg".into(),
        Change::Settings(_) => "settings".into(),
    };
    message.events.iter().map(format_event).collect()
}

#[tokio::test]
async fn a_watch_sends_a_snapshot_then_changes_and_resumes_from_a_cursor() {
    let service = TestService::start().await;
    let a = service.create_bot("A", "").await;
    let mut stream = watch_tree(&service, "").await;
    let snapshot = receive_change(&mut stream).await;
    assert!(snapshot.snapshot);
    assert_eq!(format_events(&snapshot), ["settings", "Root", "Root/A"]);

    service.create_bot("B", "A").await;
    let creation_change = receive_change(&mut stream).await;
    assert!(!creation_change.snapshot);
    assert_eq!(
        format_events(&creation_change),
        ["Root/A/B", "prompt", "prompt"]
    );

    drop(stream);
    service
        .create_tree_client()
        .remove_bot(RemoveBotRequest { bot: "A".into() })
        .await
        .unwrap();
    let mut resumed_stream = watch_tree(&service, &creation_change.cursor).await;
    let removal_change = receive_change(&mut resumed_stream).await;
    let removal_event = format!("-{}", a.id);
    assert_eq!(
        format_events(&removal_change),
        ["Root/B", &removal_event, "prompt", "prompt"]
    );

    service.begin_shutdown();
    assert_eq!(
        get_error_reason(resumed_stream.message().await),
        ErrorReason::ShuttingDown
    );
}

#[tokio::test]
async fn a_snapshot_or_change_larger_than_one_message_is_delivered_completely() {
    let service = TestService::start().await;
    let settings_request = UpdateSettingsRequest {
        max_children: Some(12),
        ..Default::default()
    };
    service
        .create_tree_client()
        .update_settings(settings_request)
        .await
        .unwrap();
    for index in 0..12 {
        service
            .register_with_longest_prompt(&format!("Bot {index}"))
            .await;
    }
    let mut stream = watch_tree(&service, "").await;
    assert_eq!(receive_change(&mut stream).await.events.len(), 14);
    service
        .create_tree_client()
        .remove_bot(RemoveBotRequest { bot: "Root".into() })
        .await
        .unwrap();
    let formatted_events = format_events(&receive_change(&mut stream).await);
    assert_eq!(
        formatted_events
            .iter()
            .filter(|line| *line != "prompt")
            .count(),
        14
    );
}
