//! `copse workflow show`: prints a workflow's settings, triggers and graph.

use anyhow::Result;
use copse_client::{format::format_next_run, workflow_file::render};
use copse_core::text::format_enum_name;
use copse_proto::v1::{GetWorkflowResponse, Schedule, Webhook};

use crate::cli::{connection::Clients, name_resolution, output::Page};

pub async fn show_workflow(clients: &Clients, query: &str) -> Result<()> {
    let workflow = name_resolution::resolve_workflow(clients, query).await?;
    let schedule = workflow.schedule.as_ref();
    let page = Page::default()
        .with_fields([
            ("Id", (&workflow.id).into()),
            ("Name", (&workflow.name).into()),
            ("Version", workflow.version.to_string().into()),
            ("Saved by", (&workflow.saved_by).into()),
            ("Description", (&workflow.description).into()),
            (
                "Schedule",
                schedule.map(format_schedule).unwrap_or_default().into(),
            ),
            (
                "Next run",
                format_next_run(&workflow).unwrap_or_default().into(),
            ),
            (
                "Webhook",
                workflow
                    .webhook
                    .as_ref()
                    .map(format_webhook)
                    .unwrap_or_default()
                    .into(),
            ),
        ])
        .with_section("Graph", &render::render_text(&workflow));
    let response = GetWorkflowResponse {
        workflow: Some(workflow),
        omitted: Vec::new(),
    };
    clients.print_response(&response, |_| page)
}

fn format_schedule(schedule: &Schedule) -> String {
    let time_zone = Some(schedule.time_zone.as_str()).filter(|name| !name.is_empty());
    let text = format!("{} ({})", schedule.cron, time_zone.unwrap_or("UTC"));
    match schedule.skipped_count {
        0 => text,
        skipped_count => format!("{text}, {skipped_count} skipped since the last run started"),
    }
}

fn format_webhook(webhook: &Webhook) -> String {
    let scheme = format_enum_name(webhook.signature().as_str_name(), "WEBHOOK_SIGNATURE_");
    let state = if webhook.enabled {
        "enabled"
    } else {
        "disabled until `copse webhook enable` sets a secret"
    };
    format!("{scheme}, {state}")
}
