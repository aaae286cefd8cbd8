//! The Stage's list of runs: pending approvals, a card for each run, and the queues.

use std::collections::HashMap;

use copse_proto::v1::{Lane, Run, Workflow};
use maud::{Markup, html};

use crate::{
    format,
    runs::{
        control,
        lanes::{LaneSnapshot, MAX_RUNS_SHOWN},
        status,
    },
};

pub struct RunList<'a> {
    lanes: &'a LaneSnapshot,
    awaiting_answer: Vec<&'a Run>,
    running_runs: Vec<&'a Run>,
    /// The unsuccessful runs and, if no run is running, the most recently finished run.
    finished_runs: Vec<&'a Run>,
}

impl<'a> RunList<'a> {
    pub fn from_lanes(lanes: &'a LaneSnapshot) -> Self {
        let mut running_runs = lanes.list_running();
        let awaiting_answer = running_runs
            .iter()
            .copied()
            .filter(|run| run.iter_awaiting_nodes().next().is_some());
        let awaiting_answer = awaiting_answer.take(MAX_RUNS_SHOWN).collect();
        running_runs.truncate(MAX_RUNS_SHOWN);
        let mut finished_runs: Vec<_> = lanes.list_unsuccessful().take(MAX_RUNS_SHOWN).collect();
        let last_run = lanes
            .find_last_finished()
            .filter(|_| running_runs.is_empty());
        if let Some(last_run) =
            last_run.filter(|last_run| finished_runs.iter().all(|run| run.id != last_run.id))
        {
            finished_runs.insert(0, last_run);
        }
        Self {
            lanes,
            awaiting_answer,
            running_runs,
            finished_runs,
        }
    }

    pub fn iter_runs(&self) -> impl Iterator<Item = &'a Run> {
        self.awaiting_answer
            .iter()
            .chain(&self.running_runs)
            .chain(&self.finished_runs)
            .copied()
    }

    /// Returns the run to focus if the user has not selected one.
    pub fn get_default_run(&self) -> Option<&'a Run> {
        let active_run = self
            .awaiting_answer
            .first()
            .or(self.running_runs.first())
            .copied();
        let find_queued_run = || {
            self.lanes
                .iter_filtered()
                .find_map(|lane| lane.queued.first())
        };
        active_run
            .or_else(|| self.lanes.find_last_finished())
            .or_else(find_queued_run)
    }

    pub fn render(&self, workflows: &HashMap<String, Workflow>, focused_id: &str) -> Markup {
        let empty_workflow = Workflow::default();
        let get_workflow = |run: &Run| workflows.get(&run.workflow_id).unwrap_or(&empty_workflow);
        html! {
            #lineup.lineup {
                @if !self.awaiting_answer.is_empty() {
                    section #approvals.card.asking {
                        h2 { "Waiting for your answer" }
                        ul {
                            @for run in &self.awaiting_answer {
                                li id={"asking-" (run.id)} {
                                    (self.render_link(run, focused_id))
                                    @for node in run.iter_awaiting_nodes() {
                                        small.muted { (status::get_step_name(get_workflow(run), &node.id)) }
                                    }
                                }
                            }
                        }
                    }
                }
                @for run in self.running_runs.iter().chain(&self.finished_runs) {
                    (self.render_run_card(run, get_workflow(run), focused_id))
                }
                (self.lanes.render_overflow_link(self.running_runs.len()))
                @for lane in self.lanes.iter_filtered().filter(|lane| lane.queued_count > 0) {
                    (self.render_queue(lane, focused_id))
                }
            }
        }
    }

    fn render_link(&self, run: &Run, focused_id: &str) -> Markup {
        html! {
            a.to-run href=(format::build_stage_url(&self.lanes.workflow_filter, &run.id)) data-patch data-reveal="focus"
                aria-current=[(run.id == focused_id).then_some("true")] { (status::format_title(run)) }
        }
    }

    fn render_run_card(&self, run: &Run, workflow: &Workflow, focused_id: &str) -> Markup {
        html! {
            article.card.run-card id={"run-" (run.id)} {
                header { h2.clamp { (self.render_link(run, focused_id)) } (status::render_tag(run)) }
                @if run.is_finished() {
                    p.clamp.(status::get_label_and_color(run).1.to_css_class()) { (status::describe_end_reason(run, workflow)) }
                } @else {
                    p.clamp { (status::describe_current_steps(run, workflow)) }
                }
                (status::render_progress_bar(run))
                footer {
                    small.muted.clip {
                        (self.lanes.get_workflow_name(&run.workflow_id)) " · "
                        @if run.is_finished() {
                            (format::render_time(run.ended_at))
                        } @else {
                            (status::format_done_steps(run))
                        }
                    }
                    (control::render_controls(run, &self.lanes.workflow_filter))
                }
            }
        }
    }

    fn render_queue(&self, lane: &Lane, focused_id: &str) -> Markup {
        let unlisted_count = (lane.queued_count as usize).saturating_sub(lane.queued.len());
        let query = [("workflow", &*lane.workflow_id), ("status", "queued")];
        html! {
            section.card.queue id={"queue-" (lane.workflow_id)} {
                h2 { "Queued for " (lane.workflow_name) }
                ol {
                    @for run in &lane.queued {
                        li id={"queued-" (run.id)} {
                            span.clip { (self.render_link(run, focused_id)) }
                            (control::render_controls(run, &self.lanes.workflow_filter))
                        }
                    }
                }
                small.muted {
                    @if unlisted_count > 0 {
                        a href=(format::build_url("/runs", &query)) { (format::format_number(unlisted_count)) " more" }
                        ". "
                    }
                    "It takes " (format::format_count(lane.max_concurrent, "run")) " at a time."
                }
            }
        }
    }
}
