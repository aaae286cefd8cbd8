//! The page that lists runs.

use std::collections::HashSet;

use axum::extract::Query;
use copse_core::Error;
use copse_proto::v1::{ListRunsRequest, ListRunsResponse, Run, RunStatus, Workflow};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    lanes::{LaneSnapshot, MAX_RUNS_SHOWN},
    status,
};
use crate::{Page, RequestContext, Result, Topic, components, format};

const PAGE_SIZE: usize = 50;
/// The `ListRuns` page size. A page filtered by status can have fewer items, so the view fetches up
/// to `MAX_SEARCH_PAGES` more pages.
const SEARCH_PAGE_SIZE: i32 = 200;
const MAX_SEARCH_PAGES: usize = 10;

const STATUS_OPTIONS: [(RunStatus, &str, &str); 5] = [
    (RunStatus::Unspecified, "", "Any status"),
    (RunStatus::Running, "running", "Running"),
    (RunStatus::Queued, "queued", "Queued"),
    (RunStatus::Done, "done", "Done"),
    (RunStatus::Failed, "failed", "Failed"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListQuery {
    workflow: String,
    status: String,
    page: String,
}

impl ListQuery {
    fn parse_status(&self) -> Result<RunStatus> {
        let option = STATUS_OPTIONS
            .iter()
            .find(|(_, name, _)| *name == self.status);
        let create_error =
            || Error::invalid_field("status", "must be running, queued, done or failed");
        Ok(option.ok_or_else(create_error)?.0)
    }

    fn build_page_url(&self, page_token: &str) -> String {
        let (workflow, status) = (&self.workflow, &self.status);
        let query = [
            ("workflow", &**workflow),
            ("status", status),
            ("page", page_token),
        ];
        format::build_url("/runs", &query)
    }
}

pub async fn serve_page(context: RequestContext, Query(filter): Query<ListQuery>) -> Result<Page> {
    let lanes = LaneSnapshot::load(&context, &filter.workflow).await?;
    // Running runs are listed first, from the same snapshot as the counts in the heading.
    let mut running_runs = lanes.list_running();
    running_runs.truncate(if filter.status.is_empty() {
        MAX_RUNS_SHOWN
    } else {
        0
    });
    let response = search_runs(&context, &filter, &running_runs).await?;
    let (title, progress_heading) = match filter.parse_status()? {
        RunStatus::Running => ("Under way", "Progress"),
        RunStatus::Queued => ("Queued", "Progress"),
        _ => ("History", "Ended"),
    };

    let filters = html! {
        form.row.filters action="/runs" data-patch {
            (lanes.render_workflow_filter())
            select name="status" aria-label="Status" {
                @for (_, name, label) in STATUS_OPTIONS {
                    option value=(name) selected[name == filter.status] { (label) }
                }
            }
        }
    };
    let body = html! {
        (components::render_heading("Runs", lanes.render_counts(), filters))
        @if !running_runs.is_empty() && filter.page.is_empty() {
            (components::render_card("under-way", "Under way", html! {
                (render_table("Runs under way", "Progress", running_runs.iter().copied(), &lanes))
                (lanes.render_overflow_link(running_runs.len()))
            }))
        }
        section #past-runs.card {
            @if response.runs.is_empty() {
                (render_empty_state(&filter, &lanes, &response))
            } @else {
                h2 { (title) }
                (render_table(title, progress_heading, response.runs.iter(), &lanes))
            }
        }
        (components::render_pagination(
            (!filter.page.is_empty()).then(|| ("Newest", filter.build_page_url(""))),
            (!response.next_page_token.is_empty())
                .then(|| ("Older", filter.build_page_url(&response.next_page_token))),
        ))
    };
    Ok(Page::new("Runs", body).with_topic(Topic::Lane {
        id: lanes.workflow_filter,
    }))
}

/// Fetches a page of the runs that match `filter`, excluding `shown_runs`.
async fn search_runs(
    context: &RequestContext,
    filter: &ListQuery,
    shown_runs: &[&Run],
) -> Result<ListRunsResponse> {
    let shown_ids: HashSet<_> = shown_runs.iter().map(|run| &run.id).collect();
    let mut request = ListRunsRequest {
        workflow: filter.workflow.clone(),
        status: filter.parse_status()?.into(),
        page_size: PAGE_SIZE as i32,
        page_token: filter.page.clone(),
        ..ListRunsRequest::default()
    };
    let mut runs = Vec::new();
    for _ in 0..=MAX_SEARCH_PAGES {
        let page = context
            .get_workflow_client()
            .list_runs(request.clone())
            .await?;
        let page = page.into_inner();
        runs.extend(
            page.runs
                .into_iter()
                .filter(|run| !shown_ids.contains(&run.id)),
        );
        (request.page_token, request.page_size) = (page.next_page_token, SEARCH_PAGE_SIZE);
        if request.page_token.is_empty() || runs.len() >= PAGE_SIZE / 2 {
            break;
        }
    }
    Ok(ListRunsResponse {
        runs,
        next_page_token: request.page_token,
    })
}

fn render_empty_state(
    filter: &ListQuery,
    lanes: &LaneSnapshot,
    response: &ListRunsResponse,
) -> Markup {
    if !response.next_page_token.is_empty() {
        let hint = html! { p { "Older runs have not been searched yet. Choose Older to go on." } };
        components::render_empty_state("None so far", hint)
    } else if !filter.page.is_empty() {
        components::render_empty_state("No older runs", html! {})
    } else if !filter.status.is_empty() {
        let hint = html! { p { a href=(lanes.build_runs_url("")) { "Show runs of any status" } } };
        components::render_empty_state(&format!("No {} runs", filter.status), hint)
    } else {
        let hint = html! {
            p { "A run stays here for 30 days after it ends, with every reply." }
            a.button href=(format::build_stage_url(&lanes.workflow_filter, "")) { "Go to the Stage" }
        };
        components::render_empty_state("No past runs", hint)
    }
}

/// `progress_heading` is the heading of the column that shows a run's end time or progress.
fn render_table<'a>(
    name: &str,
    progress_heading: &str,
    runs: impl Iterator<Item = &'a Run>,
    lanes: &LaneSnapshot,
) -> Markup {
    // Nodes are shown by id, because each run may have used a different workflow version.
    let empty_workflow = Workflow::default();
    let rows = html! {
        @for run in runs {
            tr id={"run-" (run.id)} {
                th scope="row" {
                    a href=(super::build_run_url(&run.id)) { (status::format_title(run)) }
                    @let reason = status::describe_end_reason(run, &empty_workflow);
                    @if !reason.is_empty() { small.muted.clamp { (reason) } }
                }
                td {
                    (status::render_tag(run))
                    @if !run.retried_by.is_empty() {
                        " " a href=(super::build_run_url(&run.retried_by)) { small { "Retried" } }
                    }
                }
                td { (lanes.get_workflow_name(&run.workflow_id)) }
                td.muted {
                    @if run.ended_at.is_some() {
                        (format::render_time(run.ended_at))
                    } @else if run.started_at.is_some() {
                        (status::format_done_steps(run)) " steps"
                    } @else {
                        "not started"
                    }
                }
                td.muted { (status::format_elapsed_time(run)) }
                td.muted { (status::format_usage(run.usage)) }
            }
        }
    };
    let columns = [
        "Task",
        "Status",
        "Workflow",
        progress_heading,
        "Time",
        "Usage",
    ];
    html! { .listing { (components::render_table(name, &columns, rows)) } }
}
