//! Scenarios for the workflow service's RPCs.

use anyhow::Result;
use serde_json::json;

use crate::coverage::{client::Client, dataset::Inputs, response::{ANY, get_string}};

pub async fn read_workflows(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { workflow_id, trigger, waiting_run_id, .. } = inputs;
    client.call_rpc("GetWorkflow", json!({"workflow": workflow_id}), json!({"workflow": {"triggers": [trigger]}})).await?;
    client.call_rpc("ListWorkflows", json!({}), json!({"workflows": [{"id": ANY}]})).await?;
    client.call_rpc("ListTemplates", json!({}), json!({"templates": [{"id": "weekly"}]})).await?;
    client.call_rpc("ListLanes", json!({}), json!({"lanes": [{"workflowId": ANY}]})).await?;
    client.call_rpc(
        "ListLanes, of one workflow", json!({"workflow": workflow_id}), json!({"lanes": [{"workflowId": workflow_id}]}),
    ).await?;
    client.call_rpc("ListLeases", json!({}), json!({"leases": [{"runId": ANY}]})).await?;
    client.call_rpc("ListRuns", json!({}), json!({"runs": [{"id": ANY}]})).await?;
    client.call_rpc(
        "ListRuns, those running",
        json!({"status": "RUN_STATUS_RUNNING"}),
        json!({"runs": [{"status": "RUN_STATUS_RUNNING"}]}),
    ).await?;
    client.call_rpc("ListRuns, of one workflow", json!({"workflow": workflow_id}), json!({})).await?;
    client.call_rpc("GetRun, while it waits", json!({"run": waiting_run_id}), json!({"run": {"id": waiting_run_id}})).await?;
    Ok(())
}

pub async fn save_and_run_workflow(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, role, project, nonce, .. } = inputs;
    client.call_rpc(
        "SaveWorkflow",
        json!({"workflow": {
            "id": nonce,
            "triggers": [nonce],
            "nodes": [{"id": "write", "prompt": "Write it.", "outputs": [{"name": "text"}]}, {"id": "ask", "prompt": "Good?", "approval": {}},
                {"id": "ci", "wait": {"signal": "ci"}}],
            "edges": [{"source": "write", "target": "ask"}, {"source": "ask", "target": "ci"}],
        }}),
        json!({"workflow": {"id": nonce}}),
    ).await?;
    let response = client.call_rpc(
        "DelegateTask", json!({"bot": bot_name, "task": {"brief": role}}), json!({"run": {"assigneeId": bot_id}}),
    ).await?;
    client.without_recorder().call_rpc("StopRun", json!({"run": response["run"]["id"]}), json!({})).await?;
    client.call_rpc(
        "UpdateWorkflow", json!({"workflow": nonce, "description": role}), json!({"workflow": {"description": role}}),
    ).await?;
    client.call_rpc("ListWorkflowVersions", json!({"workflow": nonce}), json!({"versions": [{"version": "2"}]})).await?;
    client.call_rpc("GetWorkflowVersion", json!({"workflow": nonce, "version": 1}), json!({"workflow": {"version": "1"}})).await?;
    let caller_id = format!("{nonce}-caller");
    client.call_rpc(
        "ApplyWorkflows",
        json!({"saves": [{"workflow": {"id": caller_id, "nodes": [{"id": "call", "workflow": nonce}]}}], "source": nonce, "prune": true}),
        json!({"changed": [caller_id]}),
    ).await?;
    client.without_recorder().call_rpc("DeleteWorkflow", json!({"workflow": caller_id}), json!({})).await?;
    let response = client.call_rpc(
        "StartRun", json!({"workflow": nonce, "task": {"title": project, "brief": role}}), json!({"run": {"id": ANY}}),
    ).await?;
    let run_id = get_string(&response["run"]["id"])?;
    client.call_rpc("PauseRun", json!({"run": run_id}), json!({"run": {"paused": true}})).await?;
    client.call_rpc("ResumeRun", json!({"run": run_id}), json!({"run": {"paused": false}})).await?;
    client.call_rpc("StopRun", json!({"run": run_id}), json!({"run": {"status": "RUN_STATUS_FAILED"}})).await?;
    let response = client.call_rpc("RetryRun", json!({"run": run_id}), json!({"run": {"id": ANY}})).await?;
    let run_id = get_string(&response["run"]["id"])?;
    let response = client.call_rpc(
        "Poll", json!({"hostId": nonce, "workflows": [nonce]}), json!({"steps": [{"token": ANY, "runId": run_id}]}),
    ).await?;
    let token = get_string(&response["steps"][0]["token"])?;
    client.call_rpc("CheckStep", json!({"stepToken": token}), json!({"inProgress": true})).await?;
    let step_client = client.with_step_credential(&response["steps"][0]);
    step_client.call_rpc("SubmitOutputs", json!({"outputs": {"text": role}}), json!({"submitted": ["text"]})).await?;
    client.call_rpc(
        "Report",
        json!({"hostId": nonce, "reports": [{"token": token, "reply": {"text": role}}]}),
        json!({"outcomes": [{"status": "REPORT_STATUS_RECORDED"}]}),
    ).await?;
    client.call_rpc(
        "AnswerStep",
        json!({"run": run_id, "node": "ask", "attempt": 1, "text": "Good."}),
        json!({"run": {"id": run_id}}),
    ).await?;
    client.call_rpc("SignalRun", json!({"run": run_id, "signal": "ci"}), json!({"run": {"id": run_id}})).await?;
    client.call_rpc("WaitRun", json!({"run": run_id}), json!({"run": {"status": "RUN_STATUS_DONE"}})).await?;
    client.call_rpc("Leave", json!({"hostId": nonce}), json!({})).await?;
    client.call_rpc(
        "IngestCard, by a new trigger",
        json!({"card": {"id": format!("{nonce}-1"), "title": format!("{project} needs a {nonce}")}}),
        json!({"workflowId": nonce}),
    ).await?;
    client.call_rpc(
        "IngestCard",
        json!({"card": {"id": format!("{nonce}-2"), "title": project, "assignee": bot_name}}),
        json!({"botId": bot_id}),
    ).await?;
    let response = client.call_rpc(
        "AssignCard", json!({"card": {"id": format!("{nonce}-2")}, "workflow": nonce}), json!({"runId": ANY}),
    ).await?;
    let run_id = get_string(&response["runId"])?;
    client.call_rpc("ResetWorkflow", json!({"workflow": nonce}), json!({"ended": {"stoppedRunIds": [run_id]}})).await?;
    client.call_rpc("DeleteWorkflow", json!({"workflow": nonce}), json!({"ended": {"stoppedRunIds": []}})).await?;
    Ok(())
}
