//! Calls the RPCs of signals, webhooks and notifications for `every_rpc`.

use serde_json::json;

use super::{MAX_TEXT_CHARS, build_text, client::DefaultClient, list_omitted_paths};

const SECRET: &str = "the secret of this test";
/// The body `{}` in base64, and its signature with `SECRET`.
const BODY: &str = "e30=";
const SIGNATURE: &str = "sha256=fa0452c59b484c8990f378a3a94d10699812669c35b2a3ea4984450f1a11ba37";

/// `server_url` is the test's own server, which also receives the notification.
pub async fn call_trigger_rpcs(client: &mut DefaultClient, server_url: &str) {
    let workflow = json!({
        "id": "hook",
        "webhook": {"signature": "WEBHOOK_SIGNATURE_GITHUB"},
        "nodes": [{"id": "ci", "wait": {"signal": "ci"}, "outputs": [{"name": "log"}]}],
    });
    let delivery =
        json!({"workflow": "hook", "headers": {"x-hub-signature-256": SIGNATURE}, "body": BODY});
    let endpoint =
        json!({"id": "self", "url": format!("{server_url}/healthz"), "consoleUrl": server_url});
    for (name, request) in [
        ("SaveWorkflow", json!({"workflow": workflow})),
        (
            "SetWebhookSecret",
            json!({"workflow": "hook", "secret": SECRET}),
        ),
        ("DeliverWebhook", delivery),
        ("DeleteWebhookSecret", json!({"workflow": "hook"})),
        ("SaveNotificationEndpoint", endpoint),
        ("SendTestNotification", json!({"endpoint": "self"})),
        ("ListNotificationEndpoints", json!({})),
        ("DeleteNotificationEndpoint", json!({"endpoint": "self"})),
    ] {
        client.call(name, request).await;
    }
    let task = json!({"id": "large", "brief": build_text(MAX_TEXT_CHARS)});
    client
        .call("StartRun", json!({"workflow": "hook", "task": task}))
        .await;
    let outputs = json!({"log": build_text(MAX_TEXT_CHARS - "log".len())});
    let signal = json!({"run": "large", "signal": "ci", "outputs": outputs});
    assert!(!list_omitted_paths(&client.call("SignalRun", signal).await).is_empty());
}
