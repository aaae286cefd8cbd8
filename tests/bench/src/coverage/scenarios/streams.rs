//! Scenarios for the streaming RPCs. A watch is timed until the end of its snapshot.

use anyhow::Result;
use serde_json::json;

use crate::coverage::{client::Client, dataset::Inputs, response::ANY};

pub async fn read_snapshots(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { workflow_id, channel_id, child_channel_id, .. } = inputs;
    client.call_rpc("WatchTree", json!({}), json!({"snapshot": true, "events": [{"bot": {}}]})).await?;
    client.call_rpc("WatchRuns", json!({}), json!({"snapshot": true, "changes": [{"runId": ANY}]})).await?;
    client.call_rpc("WatchRuns, of one workflow", json!({"workflow": workflow_id}), json!({"snapshot": true})).await?;
    client.call_rpc("GetWholeResponse", json!({"getWorkflow": {"workflow": workflow_id}}), json!({"chunk": ANY})).await?;
    client.call_rpc(
        "WatchChannel",
        json!({"channel": channel_id, "subtree": true}),
        json!({"channels": [{"id": child_channel_id}]}),
    ).await?;
    client.call_rpc("WatchChannel, of all", json!({}), json!({"snapshot": true, "channels": [{"id": ANY}]})).await?;
    Ok(())
}
