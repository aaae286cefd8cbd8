//! The dialog and handler that stop every run of one workflow.

use axum::Form;
use copse_proto::v1::ResetWorkflowRequest;
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    ActionResponse, RequestContext, Result, components, format, runs::lanes::LaneSnapshot,
};

const DIALOG_ID: &str = "reset";

#[derive(Deserialize)]
pub struct ResetForm {
    workflow: String,
}

pub fn render_dialog_button(lanes: &LaneSnapshot, context: &RequestContext) -> Markup {
    let has_runs = lanes.count_running() + lanes.count_queued() > 0;
    html! {
        @if has_runs && !lanes.workflow_filter.is_empty() && context.is_owner() {
            (components::render_dialog_button(DIALOG_ID, "Reset"))
        }
    }
}

pub fn render_dialog(lanes: &LaneSnapshot) -> Markup {
    let title = html! { "Reset " (lanes.get_workflow_name(&lanes.workflow_filter)) "?" };
    let fields = html! {
        (components::render_hidden_input("workflow", &lanes.workflow_filter))
        p { "This stops all its runs, and empties its queue. Each stays in the history." }
    };
    html! {
        @if !lanes.workflow_filter.is_empty() {
            (components::render_dialog(DIALOG_ID, title, "/stage/reset", fields, components::render_danger_button("Stop all runs")))
        }
    }
}

pub async fn handle_reset(
    context: RequestContext,
    Form(ResetForm { workflow }): Form<ResetForm>,
) -> Result<ActionResponse> {
    let request = ResetWorkflowRequest { workflow };
    let response = context
        .get_workflow_client()
        .reset_workflow(request)
        .await?;
    let ended_runs = response.into_inner().ended.unwrap_or_default();
    let run_count = ended_runs.stopped_run_ids.len() + ended_runs.dequeued as usize;
    Ok(ActionResponse::refresh_page().with_notice(format!(
        "Stopped {}.",
        format::format_count(run_count, "run")
    )))
}
