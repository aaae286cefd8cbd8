//! Scenarios for the RPCs of webhooks and notifications.

use anyhow::Result;
use serde_json::json;

use crate::coverage::{client::Client, dataset::Inputs, response::ANY};

const SECRET: &str = "the benchmark's secret";
/// The body `{}` in base64, and its signature with `SECRET`.
const BODY: &str = "e30=";
const SIGNATURE: &str = "sha256=8725034f6e18946e1a745c8ecc128e066687e80be9fde9a44905cee0c8ad3255";

pub async fn deliver_webhook(client: &Client, inputs: &Inputs) -> Result<()> {
    let nonce = &inputs.nonce;
    let workflow = json!({"id": nonce, "nodes": [{"id": "write"}], "webhook": {"signature": "WEBHOOK_SIGNATURE_GITHUB"}});
    client.call_rpc("SaveWorkflow, with a webhook", json!({"workflow": workflow}), json!({"workflow": {"id": nonce}})).await?;
    client.call_rpc("SetWebhookSecret", json!({"workflow": nonce, "secret": SECRET}), json!({"path": ANY})).await?;
    client.call_rpc(
        "DeliverWebhook",
        json!({"workflow": nonce, "headers": {"x-hub-signature-256": SIGNATURE, "x-github-delivery": nonce}, "body": BODY}),
        json!({"started": true}),
    ).await?;
    client.call_rpc("DeleteWebhookSecret", json!({"workflow": nonce}), json!({})).await?;
    client.call_rpc("DeleteWorkflow, with a webhook", json!({"workflow": nonce}), json!({})).await?;
    Ok(())
}

pub async fn manage_endpoint(client: &Client, inputs: &Inputs) -> Result<()> {
    let (nonce, url) = (&inputs.nonce, format!("http://{}", client.address));
    client.call_rpc(
        "SaveNotificationEndpoint",
        json!({"id": nonce, "url": format!("{url}/healthz"), "consoleUrl": url, "workflows": ["weekly"]}),
        json!({"endpoint": {"id": nonce}}),
    ).await?;
    client.call_rpc("SendTestNotification", json!({"endpoint": nonce}), json!({"endpoint": {"id": nonce}})).await?;
    client.call_rpc("ListNotificationEndpoints", json!({}), json!({"endpoints": [{"id": nonce}]})).await?;
    client.call_rpc("DeleteNotificationEndpoint", json!({"endpoint": nonce}), json!({})).await?;
    Ok(())
}
