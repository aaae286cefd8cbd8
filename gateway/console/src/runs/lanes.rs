//! A snapshot of all lanes. The Stage and Runs views both use it, so their run counts are
//! consistent.

use copse_client::{pages, run_state::RunState};
use copse_proto::v1::{Lane, ListLanesRequest, Run};
use maud::{Markup, html};

use crate::{RequestContext, Result, components::StatusColor, format};

/// The maximum number of running runs that a page lists.
pub const MAX_RUNS_SHOWN: usize = 100;

pub struct LaneSnapshot {
    pub all_lanes: Vec<Lane>,
    /// The id of the workflow that the page is filtered to, or empty.
    pub workflow_filter: String,
}

impl LaneSnapshot {
    /// Loads all lanes. `workflow` is the id or name of the workflow to filter by, or empty.
    pub async fn load(context: &RequestContext, workflow: &str) -> Result<Self> {
        let fetch_lanes = |workflow: &str| {
            let request = ListLanesRequest {
                workflow: workflow.into(),
                ..Default::default()
            };
            pages!(context.get_workflow_client(), list_lanes, request, lanes)
        };
        let selected_lane = match workflow {
            "" => None,
            workflow => fetch_lanes(workflow).await?.lanes.pop(),
        };
        Ok(Self {
            all_lanes: fetch_lanes("").await?.lanes,
            workflow_filter: selected_lane
                .map(|lane| lane.workflow_id)
                .unwrap_or_default(),
        })
    }

    pub fn iter_filtered(&self) -> impl Iterator<Item = &Lane> {
        self.all_lanes.iter().filter(|lane| {
            self.workflow_filter.is_empty() || lane.workflow_id == self.workflow_filter
        })
    }

    /// Returns the running runs, oldest first.
    pub fn list_running(&self) -> Vec<&Run> {
        let mut runs: Vec<_> = self
            .iter_filtered()
            .flat_map(|lane| &lane.running)
            .collect();
        runs.sort_by_key(|run| run.started_at.map(|time| (time.seconds, time.nanos)));
        runs
    }

    /// Returns each workflow's last run, if it halted, requires user intervention, or failed and is
    /// not running again.
    pub fn list_unsuccessful(&self) -> impl Iterator<Item = &Run> {
        self.iter_filtered().filter_map(|lane| {
            let last_run = lane.last.as_ref()?;
            (lane.last_needs_attention || RunState::from_run(last_run).is_unresolved())
                .then_some(last_run)
        })
    }

    pub fn find_last_finished(&self) -> Option<&Run> {
        let last_runs = self.iter_filtered().flat_map(|lane| &lane.last);
        last_runs.max_by_key(|run| run.ended_at.map(|time| (time.seconds, time.nanos)))
    }

    pub fn count_running(&self) -> usize {
        self.iter_filtered()
            .map(|lane| lane.running_count as usize)
            .sum()
    }

    pub fn count_queued(&self) -> usize {
        self.iter_filtered()
            .map(|lane| lane.queued_count as usize)
            .sum()
    }

    /// Returns the name of the workflow, or `workflow_id` if it was deleted.
    pub fn get_workflow_name<'a>(&'a self, workflow_id: &'a str) -> &'a str {
        let search_result = self
            .all_lanes
            .binary_search_by(|lane| lane.workflow_id.as_str().cmp(workflow_id));
        search_result.map_or(workflow_id, |index| &self.all_lanes[index].workflow_name)
    }

    /// Returns the URL of the Runs page, filtered by `workflow_filter` and `status`.
    pub fn build_runs_url(&self, status: &str) -> String {
        format::build_url(
            "/runs",
            &[("workflow", &self.workflow_filter), ("status", status)],
        )
    }

    pub fn render_counts(&self) -> Markup {
        let counts = [
            (self.count_running(), "running", StatusColor::Active),
            (self.count_queued(), "queued", StatusColor::Neutral),
        ];
        html! {
            span.tally {
                @for (count, status, color) in counts {
                    a.(if count == 0 { StatusColor::Neutral } else { color }.to_css_class()) href=(self.build_runs_url(status)) {
                        (format::format_number(count)) " " (status)
                    }
                    " "
                }
            }
        }
    }

    /// Renders a link to the remaining running runs, if there are more than `shown_count`.
    pub fn render_overflow_link(&self, shown_count: usize) -> Markup {
        html! {
            @if self.count_running() > shown_count {
                p #overflow {
                    a href=(self.build_runs_url("running")) {
                        (format::format_number(self.count_running() - shown_count)) " more are running"
                    }
                }
            }
        }
    }

    /// Renders an `option` for each workflow. The element ids, which start with `id_prefix`,
    /// preserve the selection when a workflow is added.
    pub fn render_options(&self, id_prefix: &str) -> Markup {
        html! {
            @for lane in &self.all_lanes {
                option id={ (id_prefix) "-" (lane.workflow_id) } value=(lane.workflow_id)
                    selected[lane.workflow_id == self.workflow_filter] {
                    (lane.workflow_name)
                }
            }
        }
    }

    pub fn render_workflow_filter(&self) -> Markup {
        html! {
            select name="workflow" aria-label="Show the runs of" {
                option value="" selected[self.workflow_filter.is_empty()] { "All workflows" }
                (self.render_options("only"))
            }
        }
    }
}
