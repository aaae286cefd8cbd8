//! A scenario for the RPCs of backups and namespaces.

use anyhow::Result;
use serde_json::json;

use crate::coverage::{client::Client, dataset::Inputs, response::ANY};

/// The only block of each core in the backup of an empty namespace, in base64.
const EMPTY_BLOCKS: [(&str, &str); 3] = [
    ("workflow", "AAAAEwoId29ya2Zsb3cQAhoFMC4yLjAAAAAASI4TUG5WhysJLvKjkss2NDsGZxw32r9sj5iPUBePJQE="),
    ("channel", "AAAAEgoHY2hhbm5lbBACGgUwLjIuMAAAAACZDHmj83VX7UF+V0AlINyMaiGTQip5eAfDd93GV+yoGg=="),
    ("roster", "AAAAEQoGcm9zdGVyEAIaBTAuMi4wAAAAAPKwJprl3SDOsqrxGp510e490MVXOILY2VkevMSW9B5w"),
];

pub async fn restore_and_delete_namespace(client: &Client, inputs: &Inputs) -> Result<()> {
    let nonce = &inputs.nonce;
    let client = client.with_namespace(nonce);
    for (core, data) in EMPTY_BLOCKS {
        client.call_rpc("UploadBackupBlock", json!({"operationId": nonce, "core": core, "data": data}), json!({})).await?;
    }
    client.call_rpc("RestoreRevocations", json!({"revocations": []}), json!({})).await?;
    client.call_rpc("RestoreNamespace, empty", json!({"operationId": nonce}), json!({})).await?;
    client.without_recorder().call_rpc("EnsureRoot", json!({}), json!({})).await?;
    client.call_rpc("ListNamespaces", json!({}), json!({"namespaces": [{"name": nonce, "hasData": true}]})).await?;
    client.call_rpc("BackUpNamespace, of one bot", json!({}), json!({"core": "roster", "data": ANY})).await?;
    client.call_rpc("DeleteNamespace, of one bot", json!({"name": nonce}), json!({})).await?;
    Ok(())
}
