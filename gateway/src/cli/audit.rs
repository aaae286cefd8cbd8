//! `copse audit`: lists the administrative changes in a namespace.

use anyhow::Result;
use clap::Args;
use copse_client::{pages, time_argument};
use copse_proto::v1::{AuditEvent, ListAuditEventsRequest};
use prost_types::Timestamp;

use super::{
    connection::{Clients, Limit},
    output::{DIM, Page, Text, apply_style},
};

#[derive(Args)]
pub struct AuditArgs {
    /// Only changes by this holder, and by the holders whose tokens it issued
    #[arg(long, value_name = "NAME")]
    holder: Option<String>,

    /// Only changes made as the bot with this id
    #[arg(long, value_name = "ID")]
    bot: Option<String>,

    /// Only calls of this RPC, such as SaveWorkflow or stop-run
    #[arg(long, value_name = "RPC")]
    action: Option<String>,

    /// Only changes to the workflow, run or bot with this id, or the bot with this name
    #[arg(long, value_name = "ID")]
    target: Option<String>,

    /// Only changes from this time: an age such as 12h, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = time_argument::parse_time)]
    since: Option<Timestamp>,

    /// Only changes before this time
    #[arg(long, value_name = "TIME", value_parser = time_argument::parse_time)]
    until: Option<Timestamp>,

    #[command(flatten)]
    limit: Limit,
}

pub async fn run_command(args: AuditArgs, clients: &Clients) -> Result<()> {
    let request = ListAuditEventsRequest {
        holder: args.holder.unwrap_or_default(),
        bot: args.bot.unwrap_or_default(),
        action: args.action.unwrap_or_default(),
        target: args.target.unwrap_or_default(),
        since: args.since,
        until: args.until,
        ..Default::default()
    };
    let (client, limit) = (clients.get_workflow_client(), args.limit.to_usize());
    let response = pages!(client, list_audit_events, request, events, limit).await?;
    clients.print_response(&response, |response| {
        let headings = ["TIME", "WHO", "TOKEN", "ACTION", "TARGET", "DETAILS"];
        Page::default()
            .with_table(headings, response.events.iter().map(render_row))
            .with_hint_if_empty("No audit event matches.")
            .with_hint_if(!response.next_page_token.is_empty(), Limit::TRUNCATION_HINT)
    })
}

fn render_row(event: &AuditEvent) -> [Text; 6] {
    let target = match event.target_name.as_str() {
        name if name.is_empty() || name == event.target => event.target.clone(),
        name => format!("{name} ({})", event.target),
    };
    let time = event.at.map(|time| Timestamp { nanos: 0, ..time });
    [
        apply_style(time.unwrap_or_default().to_string(), DIM),
        Text::from(&event.actor),
        Text::from(&event.token_kind),
        Text::from(&event.action),
        target.into(),
        Text::from(&event.summary),
    ]
}
