//! A namespace that has exhausted its quota still accepts writes that restrict access.

use copse_proto::v1::{ErrorReason, RegisterBotRequest, UpdateBotRequest, UpdateSettingsRequest};
use copse_tests::{Deployment, Storage, Topology};

use crate::api::{ApiClient, get_error_reason};

#[tokio::test]
async fn past_the_quota_growth_is_rejected_and_restrictions_are_accepted() {
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with(Topology::OneProcess, storage, |_, spec| {
        spec.args(["--namespace-quota", "1"])
    });
    let deployment = deployment.await.unwrap();
    let mut tree_client = ApiClient::from_deployment(&deployment).get_tree_client();
    let mut rejection = None;
    for index in 0..100 {
        let request = RegisterBotRequest {
            name: Some(format!("Bot {index}")),
            prompt: Some("x".repeat(20_000)),
            ..Default::default()
        };
        if let Err(status) = tree_client.register_bot(request).await {
            rejection = Some(get_error_reason(&status));
            break;
        }
    }
    assert_eq!(rejection, Some(ErrorReason::LimitReached));

    let build_connector_update = |is_enabled| UpdateBotRequest {
        bot: "Bot 0".into(),
        connectors: [("slack".into(), is_enabled)].into(),
        ..Default::default()
    };
    let status = tree_client
        .update_bot(build_connector_update(true))
        .await
        .unwrap_err();
    assert_eq!(get_error_reason(&status), ErrorReason::LimitReached);
    let update_response = tree_client
        .update_bot(build_connector_update(false))
        .await
        .unwrap();
    assert!(!update_response.into_inner().bot.unwrap().connectors["slack"]);
    let settings_request = UpdateSettingsRequest {
        daily_tidy: Some(false),
        ..Default::default()
    };
    tree_client.update_settings(settings_request).await.unwrap();
}
