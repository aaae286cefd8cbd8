//! Scenarios for the console pages.

use anyhow::Result;

use crate::coverage::{client::Client, dataset::Inputs};

pub async fn load_pages(client: &Client, inputs: &Inputs) -> Result<()> {
    let Inputs { bot_name, bot_id, root_id, workflow_id, trigger, finished_run_id, channel_id, agent, .. } = inputs;
    client.load_page("page /", "/", "Chief").await?;
    client.load_page("page /bot?id=$bot", &format!("/bot?id={bot_id}"), bot_name).await?;
    client.load_page("page /bot?id=$root&with=$bot", &format!("/bot?id={root_id}&with={bot_id}"), bot_name).await?;
    client.load_page("page /workflows", "/workflows", "flow-").await?;
    client.load_page("page /workflow?id=$workflow", &format!("/workflow?id={workflow_id}"), trigger).await?;
    client.load_page("page /stage", "/stage", "report").await?;
    client.load_page("page /runs", "/runs", "report").await?;
    client.load_page("page /run/$finished", &format!("/run/{finished_run_id}"), "It reads well.").await?;
    client.load_page("page /channels", "/channels", "/channel/").await?;
    client.load_page("page /channel/$channel", &format!("/channel/{channel_id}"), agent).await?;
    Ok(())
}
