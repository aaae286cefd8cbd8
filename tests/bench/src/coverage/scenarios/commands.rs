//! Scenarios for the CLI commands.

use anyhow::Result;

use crate::coverage::{client::Client, dataset::Inputs};

pub async fn run_tree_commands(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, role, lead_id, peer_id, project, nonce, .. } = inputs;
    client.run_command("copse tree", &["tree"], bot_name).await?;
    client.run_command("copse tree $lead", &["tree", lead_id], bot_name).await?;
    client.run_command("copse bot list", &["bot", "list"], bot_name).await?;
    client.run_command("copse bot show $name", &["bot", "show", bot_name], role).await?;
    client.run_command("copse bot find $name", &["bot", "find", bot_name], bot_name).await?;
    client.run_command("copse bot prompt $lead", &["bot", "prompt", lead_id], project).await?;
    client.run_command("copse settings", &["settings"], "max_depth").await?;
    client.run_command("copse journal", &["journal"], "ago").await?;
    client.run_command("copse audit", &["audit"], "ACTION").await?;
    client.run_command("copse tidy --dry-run", &["tidy", "--dry-run"], "tidy").await?;
    client.run_command(
        "copse bot create $word --role $word --parent $name",
        &["bot", "create", nonce, "--role", nonce, "--parent", bot_name],
        nonce,
    ).await?;
    client.run_command("copse check $bot $word", &["check", bot_id, nonce], "allow").await?;
    client.run_command("copse bot move $word $peer", &["bot", "move", nonce, peer_id], nonce).await?;
    client.run_command("copse undo", &["undo"], nonce).await?;
    client.run_command("copse bot remove $word --yes", &["bot", "remove", nonce, "--yes"], nonce).await?;
    Ok(())
}

pub async fn run_workflow_and_channel_commands(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { finished_run_id, channel_id, agent, closed_channel_id, .. } = inputs;
    client.run_command("copse runs list", &["runs", "list"], "flow-").await?;
    client.run_command("copse runs show $finished", &["runs", "show", finished_run_id], "done").await?;
    client.run_command("copse runs log $finished", &["runs", "log", finished_run_id], "finished").await?;
    client.run_command("copse channel list", &["channel", "list"], "ORCHESTRATOR").await?;
    client.run_command("copse channel show $channel", &["channel", "show", channel_id], agent).await?;
    client.run_command("copse channel lineage $channel", &["channel", "lineage", channel_id], agent).await?;
    client.run_command("copse channel log $closed", &["channel", "log", closed_channel_id], "closed").await?;
    client.run_command("copse call GetSettings", &["call", "GetSettings"], "maxDepth").await?;
    Ok(())
}
