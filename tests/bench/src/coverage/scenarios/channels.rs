//! Scenarios for the channel RPCs.

use anyhow::Result;
use serde_json::json;

use super::{close_channel, get_parent_id};
use crate::coverage::{client::Client, dataset::Inputs, response::{ANY, get_string}};

pub async fn read_channels(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { channel_id, child_channel_id, agent, .. } = inputs;
    let agent_client = client.with_caller(agent);
    agent_client.call_rpc("GetChannel", json!({"channel": channel_id}), json!({"channel": {"childCount": 2}})).await?;
    client.call_rpc(
        "GetConcept", json!({"channel": channel_id, "concept": "a"}), json!({"concept": {"owner": agent}}),
    ).await?;
    client.call_rpc("GetLineage", json!({"channel": child_channel_id}), json!({"channels": [{"depth": 2}]})).await?;
    client.call_rpc("ListChannels", json!({}), json!({"channels": [{"id": ANY}]})).await?;
    agent_client.call_rpc("ListChannels, as an agent", json!({}), json!({"channels": [{"id": channel_id}]})).await?;
    client.call_rpc("ListConcepts", json!({}), json!({"concepts": [{"id": "root"}]})).await?;
    client.call_rpc("ListConcepts, of one owner", json!({"owner": agent}), json!({"concepts": [{"id": "a"}]})).await?;
    agent_client.call_rpc("ListConcepts, as an agent", json!({}), json!({"concepts": [{"id": "b"}]})).await?;
    Ok(())
}

pub async fn open_and_close_channel(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, role, project, .. } = inputs;
    let parent_id = get_parent_id(client, bot_id).await?;
    let parent_client = client.with_caller(&parent_id);
    let response = parent_client.call_rpc("OpenChannel", json!({"goal": role}), json!({"channel": {"id": ANY}})).await?;
    let root_channel_id = get_string(&response["channel"]["id"])?;
    parent_client.call_rpc(
        "JoinChannel",
        json!({"channel": root_channel_id, "agent": bot_id, "role": "CHANNEL_ROLE_WORKER"}),
        json!({"member": {"agent": bot_id}}),
    ).await?;
    parent_client.call_rpc(
        "AddConcept",
        json!({"channel": root_channel_id, "id": "part", "goal": project, "owner": bot_id}),
        json!({"concept": {"owner": bot_id}}),
    ).await?;
    let bot_client = client.with_caller(bot_id);
    bot_client.call_rpc(
        "StartConcept",
        json!({"channel": root_channel_id, "concept": "part"}),
        json!({"concept": {"status": "CONCEPT_STATUS_IN_PROGRESS"}}),
    ).await?;
    parent_client.call_rpc("Handoff", json!({"channel": root_channel_id, "to": bot_id}), json!({})).await?;
    let response = bot_client.call_rpc(
        "SpawnChannel",
        json!({"channel": root_channel_id, "concept": "part"}),
        json!({"channel": {"id": ANY, "depth": 1}}),
    ).await?;
    let child_id = get_string(&response["channel"]["id"])?;
    bot_client.call_rpc("Heartbeat", json!({}), json!({"openConcepts": 2})).await?;
    bot_client.call_rpc(
        "PostEvent",
        json!({"channel": child_id, "kind": "CHANNEL_EVENT_KIND_STATUS", "text": role}),
        json!({"number": ANY}),
    ).await?;
    bot_client.call_rpc(
        "FinishConcept",
        json!({"channel": child_id, "concept": "root", "status": "CONCEPT_STATUS_DONE"}),
        json!({"concept": {"status": "CONCEPT_STATUS_DONE"}}),
    ).await?;
    parent_client.without_recorder().call_rpc(
        "FinishConcept",
        json!({"channel": root_channel_id, "concept": "root", "status": "CONCEPT_STATUS_DONE"}),
        json!({}),
    ).await?;
    Ok(())
}

pub async fn reclaim_orphan(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, orphan_channel_id, .. } = inputs;
    client.call_rpc(
        "Reclaim",
        json!({"channel": orphan_channel_id, "concept": "root", "newOwner": bot_id}),
        json!({"concepts": [{"owner": bot_id}]}),
    ).await?;
    close_channel(client, orphan_channel_id).await?;
    Ok(())
}
