//! Sequences of calls that together use every RPC and MCP tool, and the main commands and pages.
//!
//! Each call has a label, a request and the fields that its response must include:
//!
//! ```text
//! client.call_rpc("GetBot", json!({"bot": bot_name}), json!({"bot": {"id": bot_id}})).await?;
//! ```
//!
//! Add a new RPC to a function here. A scenario runs many times on one data set, so it must remove
//! what it creates.

// These modules have one call per line. rustfmt would spread each call over seven lines.
#[rustfmt::skip]
mod channels;
#[rustfmt::skip]
mod commands;
#[rustfmt::skip]
mod console;
#[rustfmt::skip]
mod history;
#[rustfmt::skip]
mod namespaces;
#[rustfmt::skip]
mod streams;
#[rustfmt::skip]
mod tools;
#[rustfmt::skip]
mod tree;
#[rustfmt::skip]
mod triggers;
#[rustfmt::skip]
mod workflows;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::{
    client::Client,
    dataset::Inputs,
    response::{ANY, get_string},
};

pub struct Scenario {
    pub kind: Kind,
    function: Box<ScenarioFn>,
}

type ScenarioFn = dyn for<'a> Fn(&'a Client, &'a Inputs) -> LocalBoxFuture<'a, Result<()>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Regular,
    /// Reads a large part of the data set, so the soak test runs it rarely.
    LargeRead,
    /// Reads history, which expires during the soak test.
    History,
    /// Consumes the orphaned channel in [`Inputs::orphan_channel_id`].
    Orphan,
}

/// Returns the scenarios that make only RPCs, and so can run over both gRPC and JSON.
pub fn list_rpc_scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new(Kind::LargeRead, tree::read_tree),
        Scenario::new(Kind::Regular, tree::check_policy),
        Scenario::new(Kind::Regular, tree::create_and_change_bot),
        Scenario::new(Kind::Regular, tree::create_several_bots),
        Scenario::new(Kind::Regular, tree::update_settings),
        Scenario::new(Kind::Regular, tree::merge_duplicate),
        Scenario::new(Kind::Regular, tree::lease_bots),
        Scenario::new(Kind::LargeRead, workflows::read_workflows),
        Scenario::new(Kind::History, history::read_history),
        Scenario::new(Kind::Regular, workflows::save_and_run_workflow),
        Scenario::new(Kind::Regular, triggers::deliver_webhook),
        Scenario::new(Kind::Regular, triggers::manage_endpoint),
        Scenario::new(Kind::LargeRead, channels::read_channels),
        Scenario::new(Kind::Regular, channels::open_and_close_channel),
        Scenario::new(Kind::LargeRead, streams::read_snapshots),
        Scenario::new(Kind::LargeRead, namespaces::restore_and_delete_namespace),
        Scenario::new(Kind::Orphan, channels::reclaim_orphan),
    ]
}

/// Returns the scenarios for MCP, the CLI and the console.
pub fn list_interface_scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new(Kind::Regular, tools::call_tree_tools),
        Scenario::new(Kind::Regular, tools::call_workflow_tools),
        Scenario::new(Kind::Regular, tools::call_channel_tools),
        Scenario::new(Kind::LargeRead, commands::run_tree_commands),
        Scenario::new(Kind::History, commands::run_workflow_and_channel_commands),
        Scenario::new(Kind::History, console::load_pages),
        Scenario::new(Kind::Orphan, tools::reclaim_orphan),
    ]
}

impl Scenario {
    fn new(
        kind: Kind,
        function: impl AsyncFn(&Client, &Inputs) -> Result<()> + Copy + 'static,
    ) -> Self {
        Self {
            kind,
            function: Box::new(move |client, inputs| {
                Box::pin(async move { function(client, inputs).await })
            }),
        }
    }

    pub async fn run(&self, client: &Client, inputs: &Inputs) -> Result<()> {
        (self.function)(client, inputs).await
    }
}

/// Returns the `members` of a request to create the team `name`, and the expected response.
fn build_team(name: &str) -> (Value, Value) {
    let (coder, tester) = (format!("{name} Coder"), format!("{name} Tester"));
    let members = json!([
        format!("{coder}: Writes the code"),
        format!("{tester}: Runs the tests")
    ]);
    let expected = json!({
        "lead": {"id": ANY},
        "members": [{"name": coder, "bot": {"id": ANY}}, {"name": tester, "bot": {"id": ANY}}],
    });
    (members, expected)
}

// Set-up and clean-up calls, which are not timed.

async fn get_parent_id(client: &Client, bot_id: &str) -> Result<String> {
    let request = json!({"bot": bot_id});
    let expected = json!({"bot": {"parentId": ANY}});
    let response = client
        .without_recorder()
        .call_rpc("GetBot", request, expected)
        .await?;
    get_string(&response["bot"]["parentId"])
}

async fn remove_bot(client: &Client, bot_id: &str) -> Result<()> {
    let client = client.without_recorder();
    let request = json!({"bot": bot_id});
    client.call_rpc("RemoveBot", request, json!({})).await?;
    Ok(())
}

/// Removes the bots in `team`, the response to a request from [`build_team`].
async fn remove_team(client: &Client, team: &Value) -> Result<()> {
    let members = &team["members"];
    for bot in [&members[1]["bot"], &members[0]["bot"], &team["lead"]] {
        remove_bot(client, &get_string(&bot["id"])?).await?;
    }
    Ok(())
}

async fn close_channel(client: &Client, channel_id: &str) -> Result<()> {
    let client = client.without_recorder();
    let request =
        json!({"channel": channel_id, "concept": "root", "status": "CONCEPT_STATUS_DONE"});
    client.call_rpc("FinishConcept", request, json!({})).await?;
    Ok(())
}
