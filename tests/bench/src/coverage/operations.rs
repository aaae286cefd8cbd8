//! Sequences of calls that both the data set and the contention workload use.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    client::Client,
    response::{ANY, get_string},
};

/// Returns a workflow whose node `write` passes the output `text` to its node `check`.
pub fn build_two_step_workflow(id: &str) -> Value {
    json!({
        "id": id,
        "maxConcurrent": 8,
        "nodes": [
            {"id": "write", "prompt": "Write it.", "outputs": [{"name": "text"}]},
            {"id": "check", "prompt": "Check it.", "inputs": [{"name": "text"}]},
        ],
        "edges": [{"source": "write", "target": "check"}],
    })
}

/// A run of a workflow from [`build_two_step_workflow`], with the replies of its host.
pub struct TwoStepRun<'a> {
    pub workflow_id: &'a str,
    pub host_id: &'a str,
    pub task: Value,
    /// The value of the `write` step's output `text`.
    pub output: &'a str,
    pub last_reply: &'a str,
}

impl TwoStepRun<'_> {
    /// Starts the run, reports both steps as `host_id`, and returns the run's id.
    pub async fn run_to_completion(&self, client: &Client) -> Result<String> {
        let host_id = self.host_id;
        let request = json!({"workflow": self.workflow_id, "hostId": host_id, "task": self.task});
        let expected = json!({"run": {"id": ANY}});
        let run_id =
            get_string(&client.call_rpc("StartRun", request, expected).await?["run"]["id"])?;

        let request = json!({"hostId": host_id, "run": run_id});
        let expected = json!({"steps": [{"token": ANY}]});
        let step = &client.call_rpc("Poll", request, expected).await?["steps"][0];

        let text = format!("OUTPUT text: {}", self.output);
        let report = json!({"token": step["token"], "reply": {"text": text}});
        let request = json!({"hostId": host_id, "reports": [report], "poll": {"run": run_id}});
        let expected =
            json!({"poll": {"steps": [{"token": ANY, "inputs": {"text": self.output}}]}});
        let step = &client.call_rpc("Report", request, expected).await?["poll"]["steps"][0];

        let report = json!({"token": step["token"], "reply": {"text": self.last_reply}});
        let request = json!({"hostId": host_id, "reports": [report]});
        client.call_rpc("Report", request, json!({})).await?;

        let request = json!({"run": run_id});
        let expected = json!({"run": {"status": "RUN_STATUS_DONE"}});
        client.call_rpc("WaitRun", request, expected).await?;
        let request = json!({"hostId": host_id});
        client.call_rpc("Leave", request, json!({})).await?;
        Ok(run_id)
    }
}

/// Calls `OpenChannel` with `request`, and returns the new channel's id.
pub async fn open_channel(client: &Client, request: Value) -> Result<String> {
    let expected = json!({"channel": {"id": ANY}});
    get_string(&client.call_rpc("OpenChannel", request, expected).await?["channel"]["id"])
}

/// Spawns a channel for `concept_id` in the channel `parent_id`, and returns the child's id.
pub async fn spawn_channel(client: &Client, parent_id: &str, concept_id: &str) -> Result<String> {
    let request = json!({"channel": parent_id, "concept": concept_id});
    let expected = json!({"channel": {"id": ANY}});
    get_string(&client.call_rpc("SpawnChannel", request, expected).await?["channel"]["id"])
}
