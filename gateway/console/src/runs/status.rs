//! Labels, colors and progress indicators for a run's status.

use copse_client::run_state::{RunState, count_done_steps, describe_outcome, find_halt_at};
use copse_proto::v1::{NodeStatus, Run, Usage, Workflow};
use maud::{Markup, html};

use crate::{
    components::{self, StatusColor},
    format,
};

/// The maximum step count for which the progress bar has gaps between its segments.
const MAX_SPACED_SEGMENTS: usize = 32;
const MAX_NAMED_STEPS: usize = 3;

/// Returns the task's title, or else its id, or else `Run ID`. A task may have only a brief, which
/// list responses omit.
pub fn format_title(run: &Run) -> String {
    let task = run.task.as_ref();
    let names = task.into_iter().flat_map(|task| [&task.title, &task.id]);
    let name = names.map(|name| name.trim()).find(|name| !name.is_empty());
    name.map_or_else(|| format!("Run {}", run.id), str::to_owned)
}

pub fn get_label_and_color(run: &Run) -> (&'static str, StatusColor) {
    use RunState::*;
    let state = RunState::from_run(run);
    let color = match state {
        Queued | Waiting | WaitingForSlot => StatusColor::Neutral,
        Running | Ending => StatusColor::Active,
        AwaitingApproval | Paused | Stopping | NeedsHuman => StatusColor::Warning,
        Done | NotNeeded => StatusColor::Success,
        Halted | Stopped | Failed => StatusColor::Danger,
    };
    (state.get_label(), color)
}

pub fn render_tag(run: &Run) -> Markup {
    let (label, color) = get_label_and_color(run);
    components::render_tag(color, label)
}

/// Returns the node's name, or `id` if the node was removed from `workflow`.
pub fn get_step_name<'a>(workflow: &'a Workflow, id: &'a str) -> &'a str {
    let node = workflow.nodes.iter().find(|node| node.id == id);
    node.map_or(id, |node| &node.name)
}

/// Describes the steps of `run` that are running, pending approval or ready. Empty if there are
/// none.
pub fn describe_current_steps(run: &Run, workflow: &Workflow) -> String {
    if run.release_pending {
        return "Waiting for the tree to release its bots".into();
    }
    let active_statuses = [
        (NodeStatus::Running, ""),
        (NodeStatus::AwaitingAnswer, ": waiting for a person"),
        (
            NodeStatus::Ready,
            if run.paused || run.parked {
                ": next"
            } else {
                ": waiting for a host"
            },
        ),
    ];
    let parts = active_statuses.into_iter().filter_map(|(status, suffix)| {
        let nodes: Vec<_> = run
            .nodes
            .iter()
            .filter(|node| node.status() == status)
            .collect();
        let names = nodes.iter().map(|node| get_step_name(workflow, &node.id));
        match nodes.len() {
            0 => None,
            1..=MAX_NAMED_STEPS => Some(names.collect::<Vec<_>>().join(", ") + suffix),
            step_count => Some(format::format_count(step_count, "step") + suffix),
        }
    });
    parts.collect::<Vec<_>>().join(" · ")
}

/// Returns the reason that `run` failed, halted or ended early, or an empty string.
pub fn describe_end_reason(run: &Run, workflow: &Workflow) -> String {
    match &run.failure {
        Some(failure) if failure.node_id.is_empty() => format::to_sentence(&failure.text),
        Some(failure) => format!(
            "{}: {}",
            get_step_name(workflow, &failure.node_id),
            failure.text
        ),
        None => describe_outcome(run, |id| get_step_name(workflow, id)).unwrap_or_default(),
    }
}

/// Renders the notices above the chart: failure, outcome, retries, unmet loops and missing host.
pub fn render_notices(run: &Run, workflow: &Workflow) -> Markup {
    html! {
        @if let Some(failure) = &run.failure {
            p #failure-reason.note.bad.reason {
                (describe_end_reason(run, workflow)) " " small { "(" (format::render_time(failure.at)) ")" }
            }
        }
        @if let Some(outcome) = describe_outcome(run, |id| get_step_name(workflow, id)) {
            p #outcome.note.reason.(get_label_and_color(run).1.to_css_class()) { (outcome) }
        }
        @if !run.retried_by.is_empty() {
            p #retried-by.note.plain {
                "This run was retried. " a href=(super::build_run_url(&run.retried_by)) { "Open the retry" }
            }
        }
        @if !run.retry_of.is_empty() {
            p #retry-of.note.plain {
                "This run is a retry. " a href=(super::build_run_url(&run.retry_of)) { "Open the run that failed" }
            }
        }
        @for unmet_loop in &run.unmet_loops {
            p.note.warn {
                "The loop from " (get_step_name(workflow, &unmet_loop.source)) " back to "
                (get_step_name(workflow, &unmet_loop.target)) " ran out of passes."
            }
        }
        @if run.is_waiting_for_host() {
            p #no-host.note.plain {
                "No host has taken a step yet. If none is running, start one with "
                code { "copse host --exec COMMAND" } "."
            }
        }
    }
}

/// Returns text such as `2 of 6`. A skipped step is not counted as done.
pub fn format_done_steps(run: &Run) -> String {
    format!("{} of {}", count_done_steps(run), run.nodes.len())
}

/// Renders a progress bar with one segment per step.
pub fn render_progress_bar(run: &Run) -> Markup {
    html! {
        .segments.dense[run.nodes.len() > MAX_SPACED_SEGMENTS].still[run.paused]
            role="img" aria-label={ (format_done_steps(run)) " steps finished" } {
            @for node in &run.nodes {
                @let is_halt = find_halt_at(run, &node.id).is_some();
                i data-status=(if is_halt { "halted".into() } else { format::format_variant(node.status()) }) {}
            }
        }
    }
}

/// Returns the run's elapsed time, or an empty string if it never started.
pub fn format_elapsed_time(run: &Run) -> String {
    run.started_at.map_or_else(String::new, |started_at| {
        format::format_elapsed(Some(started_at), run.ended_at)
    })
}

/// Returns text such as `1,200 tokens · $0.03`, or an empty string if no usage was reported.
pub fn format_usage(usage: Option<Usage>) -> String {
    let usage = usage.unwrap_or_default();
    let token_count = usage.get_total_tokens();
    let parts = [
        (token_count > 0).then(|| format::format_count(token_count, "token")),
        (usage.cost_micros > 0).then(|| format::format_dollars(usage.cost_micros)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::{FailureCode, Node, RunFailure, RunNode, RunStatus, Task};

    use super::*;

    fn create_running_run(statuses: &[NodeStatus]) -> Run {
        let create_node = |(index, &status): (usize, &NodeStatus)| RunNode {
            id: format!("n{index}"),
            status: status.into(),
            ..Default::default()
        };
        Run {
            id: "r1".into(),
            status: RunStatus::Running.into(),
            nodes: statuses.iter().enumerate().map(create_node).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn the_label_of_a_running_run_reflects_its_state() {
        let mut run = create_running_run(&[NodeStatus::Running]);
        assert_eq!(get_label_and_color(&run).0, "Running");
        run.nodes[0].set_status(NodeStatus::AwaitingAnswer);
        assert_eq!(get_label_and_color(&run).0, "Needs an answer");
        run.paused = true;
        assert_eq!(get_label_and_color(&run).0, "Paused");
        run.release_pending = true;
        run.failure = Some(RunFailure {
            code: FailureCode::Stopped.into(),
            ..Default::default()
        });
        assert_eq!(get_label_and_color(&run).0, "Stopping");
    }

    #[test]
    fn current_steps_are_named_up_to_the_limit_and_then_counted() {
        use NodeStatus::{Done, Ready, Running, Skipped};
        let workflow = Workflow {
            nodes: vec![Node {
                id: "n2".into(),
                name: "Coder".into(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let run =
            create_running_run(&[Done, Skipped, Running, Running, Ready, Ready, Ready, Ready]);
        assert_eq!(
            describe_current_steps(&run, &workflow),
            "Coder, n3 · 4 steps: waiting for a host"
        );
        assert_eq!(format_done_steps(&run), "1 of 8");
    }

    #[test]
    fn the_title_falls_back_to_the_task_id_and_then_the_run_id() {
        let mut run = create_running_run(&[]);
        assert_eq!(format_title(&run), "Run r1");
        run.task = Some(Task {
            id: "T-7".into(),
            title: " ".into(),
            brief: String::new(),
            ..Task::default()
        });
        assert_eq!(format_title(&run), "T-7");
    }
}
