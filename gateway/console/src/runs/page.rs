//! The detail page of one run.

use axum::extract::{Path, Query};
use copse_proto::v1::ListAttemptsRequest;
use maud::{Markup, html};
use serde::Deserialize;

use super::{RunDetails, approval, attempts, build_run_url, children, control, log, status};
use crate::{Page, RequestContext, Result, Topic, components, format, workflows};

/// The length at which a param's value is truncated in the list of properties.
const MAX_PARAM_CHARS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AttemptsQuery {
    /// The page token of the attempt list.
    page: String,
    /// The page token of the list of child runs.
    children: String,
}

pub async fn serve_page(
    context: RequestContext,
    Path(id): Path<String>,
    query: Query<AttemptsQuery>,
) -> Result<Page> {
    let details = RunDetails::load(&context, &id).await?;
    let request = ListAttemptsRequest {
        run: id.clone(),
        page_token: query.page.clone(),
        ..Default::default()
    };
    let response = context
        .get_workflow_client()
        .list_attempts(request)
        .await?
        .into_inner();
    let (RunDetails { run, workflow, .. }, next_page_token) = (&details, &response.next_page_token);
    let title = status::format_title(run);
    let brief = run.task.as_ref().map_or("", |task| &task.brief);
    let summary =
        html! { (status::render_tag(run)) " " (status::describe_current_steps(run, workflow)) };
    let attempts = html! {
        @if response.attempts.is_empty() { p.muted { "No attempt has ended yet." } }
        (attempts::render_attempts(response.attempts, workflow))
        (components::render_pagination(
            (!query.page.is_empty()).then(|| ("First attempts", build_run_url(&id))),
            (!next_page_token.is_empty())
                .then(|| ("More attempts", format::build_url(&build_run_url(&id), &[("page", next_page_token)]))),
        ))
    };
    let controls = control::load_controls(&context, run).await?;
    let children = children::load_children(&context, run, &query.children).await?;
    let body = html! {
        nav.crumbs aria-label="Path" { a href="/runs" { "Runs" } }
        (components::render_heading(&title, summary, controls))
        (status::render_notices(run, workflow))
        (approval::render_forms(&details, &context))
        #steps.card { (details.chart) }
        #parts.split {
            .stack {
                @if !brief.is_empty() { (components::render_card("brief", "Brief", components::render_text_block("Brief", brief))) }
                (children)
                (components::render_card("attempts", "Attempts", attempts))
                (render_outputs(&details))
                (components::render_card("log", "Log", log::render_log(&details)))
            }
            (components::render_card("facts", "Details", render_properties(&details)))
        }
    };
    // A delegated task has no saved workflow to filter the watch by.
    let workflow_id = if run.assignee_id.is_empty() {
        run.workflow_id.clone()
    } else {
        String::new()
    };
    let topic = (!run.is_finished()).then_some(Topic::Run {
        workflow: workflow_id,
        id,
    });
    Ok(Page::new(title, body).with_topic(topic))
}

/// Renders the node outputs that later steps read. A retry also has outputs that it inherited from
/// the failed run.
fn render_outputs(RunDetails { run, workflow, .. }: &RunDetails) -> Markup {
    let nodes: Vec<_> = run
        .nodes
        .iter()
        .filter(|node| !node.outputs.is_empty())
        .collect();
    let sections = html! {
        @for node in &nodes {
            details.fold id={"outputs-" (node.id)} {
                summary {
                    span { (status::get_step_name(workflow, &node.id)) }
                    @for name in node.outputs.keys() { " " code { (name) } }
                }
                .stack { @for (name, value) in &node.outputs { (attempts::render_text_section(name, value)) } }
            }
        }
    };
    html! { @if !nodes.is_empty() { (components::render_card("outputs", "Outputs", sections)) } }
}

fn render_properties(RunDetails { run, workflow, .. }: &RunDetails) -> Markup {
    let usage = run.usage.unwrap_or_default();
    let task_id = run.task.as_ref().map_or("", |task| &task.id);
    html! {
        dl.facts {
            @if run.assignee_id.is_empty() {
                dt { "Workflow" }
                dd {
                    a href=(workflows::build_editor_url(&run.workflow_id)) { (workflow.name) }
                    span.muted { ", version " (run.workflow_version) }
                }
            } @else {
                dt { "Delegated to" } dd { (run.assignee_name) }
            }
            @if !run.parent_run_id.is_empty() {
                dt { "Parent" } dd { a href=(build_run_url(&run.parent_run_id)) { "Step " (run.parent_node_id) " of its parent run" } }
            }
            @for (name, value) in run.task.iter().flat_map(|task| &task.params) {
                dt { code { (name) } } dd { (copse_core::text::truncate_with_ellipsis(value, MAX_PARAM_CHARS)) }
            }
            @if let Some(workspace) = run.workspace.as_ref().filter(|workspace| workspace.has_work) {
                dt { "Workspace" } dd { code { (workspace.path) } }
                @if !workspace.branch.is_empty() { dt { "Branch" } dd { code { (workspace.branch) } } }
            }
            dt { "Received" } dd { (format::render_time(run.queued_at)) }
            @if run.ended_at.is_some() { dt { "Ended" } dd { (format::render_time(run.ended_at)) } }
            @if run.started_at.is_some() { dt { "Time" } dd { (status::format_elapsed_time(run)) } }
            @if usage != Default::default() {
                dt { "Tokens" }
                dd {
                    (format::format_number(usage.input_tokens)) " in"
                    @if usage.cached_input_tokens > 0 { " (" (format::format_number(usage.cached_input_tokens)) " cached)" }
                    ", "
                    (format::format_number(usage.output_tokens)) " out"
                }
                dt { "Cost" } dd { (format::format_dollars(usage.cost_micros)) }
            }
            @if run.budget.is_some() { dt { "Budget" } dd { (copse_client::format::format_budget(run.budget)) } }
            @for (label, name) in [
                ("Started by", run.get_starter_name()),
                ("Paused by", run.paused_by.as_str()),
                ("Stopped by", run.stopped_by.as_str()),
            ] {
                @if !name.is_empty() { dt { (label) } dd { (name) } }
            }
            @if !run.host_id.is_empty() { dt { "Host" } dd { code { (run.host_id) } } }
            @if !task_id.is_empty() { dt { "Task" } dd { code { (task_id) } } }
            dt { "Run" } dd { code { (run.id) } }
        }
    }
}
