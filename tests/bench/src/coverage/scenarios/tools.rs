//! Scenarios for the MCP tools.

use anyhow::Result;
use serde_json::json;

use super::{build_team, close_channel, get_parent_id, remove_bot, remove_team};
use crate::coverage::{client::Client, dataset::Inputs, response::{ANY, get_string}};

pub async fn call_tree_tools(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, lead_id, peer_id, nonce, .. } = inputs;
    client.call_tool("find_bots", json!({"query": bot_name}), json!({"bots": [{"id": bot_id}]})).await?;
    let lead_client = client.with_caller(lead_id);
    lead_client.call_tool("list_children", json!({}), json!({"children": [{"id": ANY}]})).await?;
    let bot_client = client.with_caller(bot_id);
    let response = bot_client.call_tool(
        "create_child_bot",
        json!({"name": format!("{nonce} Release"), "role": format!("Deploys {nonce}")}),
        json!({"bot": {"id": ANY}}),
    ).await?;
    let new_id = get_string(&response["bot"]["id"])?;
    client.call_tool("move_bot", json!({"bot": new_id, "parent": peer_id}), json!({"bot": {"id": new_id}})).await?;
    remove_bot(client, &new_id).await?;
    let response = bot_client.call_tool(
        "create_child_bots",
        json!({"requests": [{"name": format!("{nonce} Chef"), "role": format!("Cooks {nonce}")}]}),
        json!({"responses": [{"bot": {"id": ANY}}]}),
    ).await?;
    let new_id = get_string(&response["responses"][0]["bot"]["id"])?;
    remove_bot(client, &new_id).await?;
    let (members, expected) = build_team(nonce);
    let team = bot_client.call_tool("create_team", json!({"team": nonce, "members": members}), expected).await?;
    remove_team(client, &team).await?;
    Ok(())
}

pub async fn call_workflow_tools(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { role, workflow_id, trigger, nonce, .. } = inputs;
    client.call_tool("list_workflows", json!({}), json!({"workflows": [{"id": ANY}]})).await?;
    client.call_tool("get_workflow", json!({"workflow": workflow_id}), json!({"workflow": {"triggers": [trigger]}})).await?;
    client.call_tool(
        "define_workflow",
        json!({"workflow": {"id": nonce, "nodes": [{"id": "write", "prompt": "Write it.", "outputs": ["text"]}]}}),
        json!({"workflow": {"id": nonce}}),
    ).await?;
    let response = client.call_tool(
        "run_workflow", json!({"workflow": nonce, "task": {"brief": role}}), json!({"run": {"id": ANY}}),
    ).await?;
    let run_id = get_string(&response["run"]["id"])?;
    let response = client.without_recorder().call_rpc("Poll", json!({"hostId": nonce, "workflows": [nonce]}), json!({})).await?;
    let step_client = client.with_step_credential(&response["steps"][0]);
    step_client.call_tool("submit_outputs", json!({"outputs": {"text": role}}), json!({"submitted": ["text"]})).await?;
    client.without_recorder().call_rpc("StopRun", json!({"run": run_id}), json!({})).await?;
    client.without_recorder().call_rpc("Leave", json!({"hostId": nonce}), json!({})).await?;
    client.call_tool("wait_run", json!({"run": run_id}), json!({"run": {"status": "failed"}})).await?;
    let response = client.call_tool(
        "delegate_task", json!({"bot": inputs.bot_id, "task": {"brief": role}}), json!({"run": {"id": ANY}}),
    ).await?;
    client.without_recorder().call_rpc("StopRun", json!({"run": response["run"]["id"]}), json!({})).await?;
    client.call_tool("retry_run", json!({"run": run_id}), json!({"run": {"id": ANY}})).await?;
    client.without_recorder().call_rpc("DeleteWorkflow", json!({"workflow": nonce}), json!({})).await?;
    Ok(())
}

pub async fn call_channel_tools(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, role, project, .. } = inputs;
    let parent_id = get_parent_id(client, bot_id).await?;
    let parent_client = client.with_caller(&parent_id);
    let response = parent_client.call_tool("open_channel", json!({"goal": role}), json!({"channel": {"id": ANY}})).await?;
    let root_channel_id = get_string(&response["channel"]["id"])?;
    parent_client.call_tool(
        "join_channel",
        json!({"channel": root_channel_id, "agent": bot_name, "role": "worker"}),
        json!({"member": {"agent": bot_id}}),
    ).await?;
    parent_client.call_tool(
        "add_concept",
        json!({"channel": root_channel_id, "id": "part", "goal": project, "owner": bot_id}),
        json!({"concept": {"owner": bot_id}}),
    ).await?;
    let bot_client = client.with_caller(bot_id);
    bot_client.call_tool("list_concepts", json!({}), json!({"concepts": [{"id": "part"}]})).await?;
    bot_client.call_tool(
        "start_concept",
        json!({"channel": root_channel_id, "concept": "part"}),
        json!({"concept": {"status": "in_progress"}}),
    ).await?;
    parent_client.call_tool("handoff", json!({"channel": root_channel_id, "to": bot_id}), json!({})).await?;
    let response = bot_client.call_tool(
        "spawn_channel", json!({"channel": root_channel_id, "concept": "part"}), json!({"channel": {"id": ANY}}),
    ).await?;
    let child_id = get_string(&response["channel"]["id"])?;
    bot_client.call_tool("heartbeat", json!({}), json!({"open_concepts": 2})).await?;
    bot_client.call_tool("post_event", json!({"channel": child_id, "kind": "status", "text": role}), json!({})).await?;
    bot_client.call_tool(
        "finish_concept",
        json!({"channel": child_id, "concept": "root", "status": "done", "result": role}),
        json!({"concept": {"status": "done"}}),
    ).await?;
    parent_client.call_tool(
        "get_channel", json!({"channel": root_channel_id}), json!({"channel": {"concepts": [{"result": role}]}}),
    ).await?;
    parent_client.call_tool(
        "get_concept", json!({"channel": root_channel_id, "concept": "part"}), json!({"concept": {"result": role}}),
    ).await?;
    parent_client.call_tool("list_events", json!({"channel": child_id}), json!({"events": [{"text": role}]})).await?;
    close_channel(client, &root_channel_id).await?;
    Ok(())
}

pub async fn reclaim_orphan(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_id, orphan_channel_id, .. } = inputs;
    client.call_tool(
        "reclaim_concept",
        json!({"channel": orphan_channel_id, "concept": "root", "new_owner": bot_id}),
        json!({"concepts": [{"owner": bot_id}]}),
    ).await?;
    close_channel(client, orphan_channel_id).await?;
    Ok(())
}
