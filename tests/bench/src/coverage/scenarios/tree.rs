//! Scenarios for the tree service's RPCs, except the channel RPCs.

use anyhow::Result;
use serde_json::json;

use super::{build_team, get_parent_id, remove_bot, remove_team};
use crate::coverage::{client::Client, dataset::Inputs, response::{ANY, get_string}};

pub async fn read_tree(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, role, root_id, lead_id, .. } = inputs;
    let response = client.call_rpc(
        "GetBot", json!({"bot": bot_name}), json!({"bot": {"id": bot_id, "parentId": ANY}}),
    ).await?;
    let parent_id = get_string(&response["bot"]["parentId"])?;
    client.call_rpc("ListBots", json!({}), json!({"bots": [{"id": root_id}]})).await?;
    client.call_rpc("ListBots, 1,000 at once", json!({"pageSize": 1000}), json!({"bots": [{"id": root_id}]})).await?;
    client.call_rpc("ListChildren", json!({"parent": parent_id}), json!({"children": [{"id": bot_id}]})).await?;
    client.call_rpc("FindBots, by name", json!({"query": bot_name}), json!({"bots": [{"id": bot_id}]})).await?;
    client.call_rpc("FindBots, by role", json!({"query": role}), json!({"bots": [{"id": ANY}]})).await?;
    let lead_client = client.with_caller(lead_id);
    lead_client.call_rpc("FindBots, as a lead", json!({"query": role}), json!({"bots": [{"id": bot_id}]})).await?;
    client.call_rpc("GetPrompt", json!({"bot": lead_id}), json!({"prompt": ANY})).await?;
    client.call_rpc("GetUsage", json!({"bot": lead_id}), json!({"bot": {"botId": lead_id}})).await?;
    client.call_rpc("GetUsage, of the root", json!({}), json!({"bot": {"botId": root_id}})).await?;
    client.call_rpc("GetSettings", json!({}), json!({"settings": {"maxDepth": 12}})).await?;
    let bot_client = client.with_caller(bot_id);
    bot_client.call_rpc("ListTools", json!({}), json!({"tools": ["find_bots"]})).await?;
    client.call_rpc("ListReorgs", json!({}), json!({"reorgs": [{"id": ANY}]})).await?;
    client.call_rpc("IssueToken", json!({"kind": "TOKEN_KIND_BOT", "bot": bot_id}), json!({"token": ANY})).await?;
    client.call_rpc("RevokeToken", json!({"holder": "former"}), json!({"revocation": {"holder": "former"}})).await?;
    client.call_rpc("ListRevocations", json!({}), json!({"revocations": [{"holder": "former"}]})).await?;
    Ok(())
}

pub async fn check_policy(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, root_id, .. } = inputs;
    let parent_id = get_parent_id(client, bot_id).await?;
    client.call_rpc("CheckSend", json!({"sender": bot_id, "target": parent_id}), json!({"verdict": "VERDICT_ALLOW"})).await?;
    client.call_rpc(
        "BatchCheckSend",
        json!({"requests": [{"sender": parent_id, "target": bot_id}, {"sender": bot_id, "target": root_id}]}),
        json!({"responses": [{"verdict": "VERDICT_ALLOW"}, {"verdict": "VERDICT_DENY"}]}),
    ).await?;
    client.call_rpc(
        "StreamCheckSend", json!({"sender": bot_id, "target": root_id}), json!({"verdict": "VERDICT_DENY"}),
    ).await?;
    client.call_rpc("CheckTool", json!({"bot": bot_id, "tool": "move_bot"}), json!({"verdict": "VERDICT_DENY"})).await?;
    Ok(())
}

pub async fn create_and_change_bot(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, role, peer_id, project, nonce, .. } = inputs;
    let response = client.call_rpc(
        "CreateChild",
        json!({"name": format!("{nonce} Release"), "role": format!("Deploys {nonce}"), "parent": bot_id}),
        json!({"bot": {"id": ANY}, "reused": false}),
    ).await?;
    let new_id = get_string(&response["bot"]["id"])?;
    client.call_rpc(
        "UpdateBot",
        json!({"bot": new_id, "role": format!("Watches the rollout of {nonce}")}),
        json!({"bot": {"role": format!("Watches the rollout of {nonce}")}}),
    ).await?;
    client.call_rpc("MoveBot", json!({"bot": new_id, "parent": peer_id}), json!({"bot": {"parentId": peer_id}})).await?;
    client.call_rpc("DismissReorg", json!({}), json!({"reorg": {"dismissed": true}})).await?;
    client.call_rpc("UndoReorg", json!({}), json!({"reorg": {"undone": true}, "keptCount": 0})).await?;
    client.call_rpc(
        "RecordActivity",
        json!({"events": [
            {"botId": new_id, "turnStart": {"turnId": "t"}},
            {"botId": new_id, "tool": "deploy"},
            {"botId": new_id, "turnEnd": {"turnId": "t"}},
        ]}),
        json!({"unknownBotIds": []}),
    ).await?;
    client.call_rpc(
        "LinkRemote",
        json!({"handle": format!("@{nonce}"), "name": nonce, "role": role, "parent": new_id}),
        json!({"parent": {"remotes": [{"handle": format!("@{nonce}")}]}}),
    ).await?;
    client.call_rpc(
        "UnlinkRemote", json!({"handle": format!("@{nonce}"), "parent": new_id}), json!({"parent": {"remotes": []}}),
    ).await?;
    client.call_rpc("RemoveBot", json!({"bot": new_id}), json!({})).await?;
    let response = client.call_rpc(
        "RegisterBot",
        json!({"name": format!("{project} Release"), "role": "Deploys each release"}),
        json!({"bot": {"id": ANY, "place": "BOT_PLACE_CHILD"}}),
    ).await?;
    let new_id = get_string(&response["bot"]["id"])?;
    remove_bot(client, &new_id).await?;
    Ok(())
}

pub async fn create_several_bots(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, peer_id, nonce, number, .. } = inputs;
    let (chef_name, porter_name) = (format!("{nonce} Chef"), format!("Porter {number}"));
    let response = client.call_rpc(
        "BatchCreateChildren",
        json!({"requests": [
            {"name": chef_name, "role": format!("Cooks {nonce}"), "parent": bot_id},
            {"name": porter_name, "role": format!("Carries crate {number}"), "parent": peer_id},
        ]}),
        json!({"responses": [{"name": chef_name, "bot": {"id": ANY}}, {"name": porter_name, "bot": {"id": ANY}}]}),
    ).await?;
    let chef_id = get_string(&response["responses"][0]["bot"]["id"])?;
    let porter_id = get_string(&response["responses"][1]["bot"]["id"])?;
    remove_bot(client, &chef_id).await?;
    remove_bot(client, &porter_id).await?;
    let (members, expected) = build_team(nonce);
    let request = json!({"team": nonce, "members": members, "parent": bot_id});
    let team = client.call_rpc("CreateTeam", request, expected).await?;
    remove_team(client, &team).await?;
    client.call_rpc(
        "ApplyTeam",
        json!({"bots": [{"name": chef_name, "role": format!("Cooks {nonce}")}], "placeByRole": true}),
        json!({"changes": [{"botName": chef_name, "kind": "TEAM_CHANGE_KIND_CREATED"}]}),
    ).await?;
    remove_bot(client, &chef_name).await?;
    Ok(())
}

pub async fn update_settings(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { root_id, nonce, .. } = inputs;
    client.call_rpc("EnsureRoot", json!({}), json!({"bot": {"id": root_id}})).await?;
    client.call_rpc("SetMain, unchanged", json!({"bot": root_id}), json!({"bot": {"main": true}})).await?;
    client.call_rpc("UpdateSettings", json!({"rootName": nonce}), json!({"settings": {"rootName": nonce}})).await?;
    client.call_rpc("GetWorkflowSettings", json!({}), json!({"settings": {}})).await?;
    client.call_rpc(
        "UpdateWorkflowSettings", json!({"maxConcurrentCeiling": 9}), json!({"settings": {"maxConcurrentCeiling": 9}}),
    ).await?;
    client.without_recorder().call_rpc("UpdateWorkflowSettings", json!({"maxConcurrentCeiling": 8}), json!({})).await?;
    client.call_rpc("ListAuditEvents", json!({}), json!({"events": [{"id": ANY}]})).await?;
    client.call_rpc("ListTreeAuditEvents", json!({}), json!({"page": {"events": [{"id": ANY}]}})).await?;
    client.call_rpc("SetTreeAuditRetention, unchanged", json!({"auditRetentionDays": 365}), json!({})).await?;
    Ok(())
}

pub async fn merge_duplicate(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, role, .. } = inputs;
    let response = client.without_recorder().call_rpc(
        "RegisterBot", json!({"name": format!("{bot_name} Bot"), "role": role}), json!({"bot": {"id": ANY}}),
    ).await?;
    let duplicate_id = get_string(&response["bot"]["id"])?;
    client.call_rpc(
        "Tidy", json!({}), json!({"reorg": {"actions": [{"kind": "REORG_ACTION_KIND_MERGED", "botId": duplicate_id}]}}),
    ).await?;
    client.call_rpc("RestoreBot", json!({"bot": duplicate_id}), json!({"bot": {"archived": false}})).await?;
    remove_bot(client, &duplicate_id).await?;
    Ok(())
}

pub async fn lease_bots(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, nonce, .. } = inputs;
    client.call_rpc(
        "LeaseBots",
        json!({"leases": [{"runId": nonce, "version": 1, "bots": [{"nodeId": "write"}, {"nodeId": "check"}]}]}),
        json!({"withheld": []}),
    ).await?;
    client.call_rpc("ReleaseBots", json!({"runIds": [nonce]}), json!({})).await?;
    client.call_rpc("ResolveBots", json!({"bots": [bot_name]}), json!({"bots": [{"identity": {"id": bot_id}}]})).await?;
    Ok(())
}
