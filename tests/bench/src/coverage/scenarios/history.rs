//! Scenarios for the RPCs that read finished runs, cards and closed channels.

use anyhow::Result;
use serde_json::json;

use crate::coverage::{client::Client, dataset::Inputs, response::ANY};

pub async fn read_history(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { finished_run_id, closed_channel_id, .. } = inputs;
    client.call_rpc(
        "GetRun",
        json!({"run": finished_run_id, "withWorkflow": true}),
        json!({"run": {"status": "RUN_STATUS_DONE"}, "workflow": {"id": ANY}}),
    ).await?;
    client.call_rpc(
        "ListRuns, those done", json!({"status": "RUN_STATUS_DONE"}), json!({"runs": [{"status": "RUN_STATUS_DONE"}]}),
    ).await?;
    client.call_rpc("ListRuns, those failed", json!({"status": "RUN_STATUS_FAILED"}), json!({})).await?;
    client.call_rpc("ListAttempts", json!({"run": finished_run_id}), json!({"attempts": [{"nodeId": "check"}]})).await?;
    client.call_rpc("GetTranscript", json!({"run": finished_run_id, "node": "check"}), json!({"complete": true})).await?;
    client.call_rpc(
        "ListRunEvents", json!({"run": finished_run_id}), json!({"events": [{"kind": "RUN_EVENT_KIND_DONE"}]}),
    ).await?;
    client.call_rpc("ListCards", json!({}), json!({"cards": [{"runId": ANY}]})).await?;
    client.call_rpc(
        "GetChannel, closed", json!({"channel": closed_channel_id}), json!({"channel": {"closedAt": ANY}}),
    ).await?;
    client.call_rpc("ListChannels, closed", json!({"closed": true}), json!({"channels": [{"closedAt": ANY}]})).await?;
    client.call_rpc(
        "ListEvents", json!({"channel": closed_channel_id}), json!({"events": [{"change": "CHANNEL_CHANGE_CLOSED"}]}),
    ).await?;
    Ok(())
}
