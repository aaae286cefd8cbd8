//! Formats runs and their steps for the output of `copse run` and `copse runs`.

use console::{Style, truncate_str};
use copse_client::{
    format::format_variant,
    run_state::{RunState, find_halt_at},
};
use copse_proto::v1::{ChildCounts, FailureCode, NodeStatus, Run, RunNode};

use crate::cli::output::{
    ACTIVE, DIM, FAILURE, SUCCESS, Text, WAITING, apply_style, quote_shell_argument,
};

pub const START_HOST_HINT: &str =
    "Steps wait for a host. If none is running, start one with `copse host --exec COMMAND`.";

/// The maximum display width of a verdict in a run's state, which is a table column.
const MAX_VERDICT_COLUMNS: usize = 24;

/// Returns whether to print [`START_HOST_HINT`]. A node's `wait` is more specific.
pub fn needs_start_host_hint(run: &Run) -> bool {
    run.is_waiting_for_host() && run.nodes.iter().all(|node| node.wait.is_none())
}

/// Returns the task's title or, without one, the first line of its brief.
pub fn get_title(run: &Run) -> &str {
    match &run.task {
        Some(task) if task.title.is_empty() => task.brief.lines().next().unwrap_or_default(),
        Some(task) => &task.title,
        None => "",
    }
}

/// Returns the label and style for the state of `run`. The label of a finished run has its outcome
/// or failure, followed by the reason.
pub fn describe_state(run: &Run) -> (String, Style) {
    use RunState::*;
    let state = RunState::from_run(run);
    let text = match (state, run.failure.as_ref().map(|failure| failure.code())) {
        (Halted, _)
            if let Some(halt) = run.halt.as_ref().filter(|halt| !halt.verdict.is_empty()) =>
        {
            let verdict = truncate_str(&halt.verdict, MAX_VERDICT_COLUMNS, "…");
            format!("halted ({}: {verdict})", halt.node_id)
        }
        (NotNeeded, _) => format!("not needed ({})", run.early_end),
        (Stopped | Failed, Some(code)) if code != FailureCode::StepFailed => {
            format!("failed ({})", format_variant(code))
        }
        _ => state.get_label().to_lowercase(),
    };
    let text = match run.retried_by.as_str() {
        "" => text,
        _ => text + ", retried",
    };
    let style = match state {
        Queued | Waiting | WaitingForSlot => DIM,
        Running | Ending => ACTIVE,
        AwaitingApproval | Paused | Stopping | NeedsHuman => WAITING,
        Done | NotNeeded => SUCCESS,
        Halted | Stopped | Failed => FAILURE,
    };
    (text, style)
}

pub fn format_status(run: &Run) -> Text {
    let (state, style) = describe_state(run);
    apply_style(state, style)
}

/// Returns the cells for a step: icon and id, state, and child runs and attempt. `spinner` is the icon of a
/// running step.
pub fn format_step(run: &Run, node: &RunNode, spinner: &str) -> [Text; 3] {
    let (icon, state, style) = match node.status() {
        NodeStatus::Done if find_halt_at(run, &node.id).is_some() => ("■", "halted", FAILURE),
        NodeStatus::Done => ("✓", "done", SUCCESS),
        NodeStatus::Failed => ("✗", "failed", FAILURE),
        NodeStatus::Running => (spinner, "running", ACTIVE),
        NodeStatus::Ready => ("○", "waiting for a host", WAITING),
        NodeStatus::Waiting => ("○", "waiting", WAITING),
        NodeStatus::AwaitingAnswer => ("?", "needs an answer", WAITING),
        NodeStatus::Skipped => ("-", "skipped", DIM),
        _ if run.is_finished() => ("·", "not run", DIM),
        NodeStatus::Queued | NodeStatus::Unspecified => ("·", "queued", DIM),
    };
    let attempt = (node.attempts > 1).then(|| format!("attempt {}", node.attempts));
    let details: Vec<_> = node
        .children
        .map(format_child_counts)
        .into_iter()
        .chain(attempt)
        .collect();
    [
        apply_style(icon, style.clone()) + " " + &node.id,
        apply_style(state, style),
        details.join(", ").into(),
    ]
}

fn format_child_counts(
    ChildCounts {
        total,
        done,
        failed,
    }: ChildCounts,
) -> String {
    match failed {
        0 => format!("{done}/{total} done"),
        _ => format!("{done}/{total} done, {failed} failed"),
    }
}

/// Returns at most `max_count` of `nodes`, in their original order. Active nodes have priority,
/// then the nodes nearest to the first active node.
pub fn select_visible_nodes(nodes: &[RunNode], max_count: usize) -> Vec<&RunNode> {
    use NodeStatus::{Done, Queued, Skipped};
    let is_active = |&index: &usize| !matches!(nodes[index].status(), Done | Skipped | Queued);
    let mut indexes: Vec<_> = (0..nodes.len()).collect();
    let first_active_index = indexes
        .iter()
        .copied()
        .find(is_active)
        .unwrap_or(nodes.len());
    indexes.sort_by_key(|index| (!is_active(index), index.abs_diff(first_active_index)));
    indexes.truncate(max_count);
    indexes.sort_unstable();
    indexes.into_iter().map(|index| &nodes[index]).collect()
}

/// Returns the commands that answer `node`, one per line.
pub fn format_answer_commands(run: &Run, node: &RunNode) -> String {
    let (id, step) = (&run.id, quote_shell_argument(&node.id));
    let selector = format!("{id} --step {step} --attempt {}", node.attempts);
    // `AnswerStep` requires every output in `node.choices`, so all except `output` get a `VALUE`
    // placeholder.
    let format_command = |output: &str, value: &str| {
        let verdicts = node.choices.iter().map(|choices| {
            if choices.output == output {
                format!("{output}={}", quote_shell_argument(value))
            } else {
                format!("{}=VALUE", choices.output)
            }
        });
        format!(
            "copse runs answer {selector} {}",
            verdicts.collect::<Vec<_>>().join(" ")
        )
    };
    let mut commands = Vec::new();
    for choices in &node.choices {
        commands.extend(
            choices
                .values
                .iter()
                .map(|value| format_command(&choices.output, value)),
        );
    }
    if let Some(open_choices) = node.choices.iter().find(|choices| choices.takes_others) {
        commands.push(format_command(&open_choices.output, "VALUE") + " -m COMMENT");
    }
    if node.choices.is_empty() {
        commands.push(format!("copse runs approve {selector}"));
    }
    commands.push(format!("copse runs reject {selector}"));
    commands.join("\n")
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::RunStatus;

    use super::*;

    #[test]
    fn an_answered_parked_run_is_shown_as_waiting_for_a_slot() {
        let run = Run {
            status: RunStatus::Running.into(),
            parked: true,
            ..Default::default()
        };
        assert_eq!(describe_state(&run).0, "waiting for a slot");
    }

    #[test]
    fn running_steps_stay_visible_on_a_short_terminal() {
        let create_node = |index: usize| RunNode {
            id: index.to_string(),
            status: match index {
                40 | 55 => NodeStatus::Running.into(),
                ..40 => NodeStatus::Done.into(),
                _ => NodeStatus::Queued.into(),
            },
            ..Default::default()
        };
        let nodes: Vec<_> = (0..60).map(create_node).collect();
        let get_visible_ids = |nodes, max_count| {
            select_visible_nodes(nodes, max_count)
                .iter()
                .map(|node| &*node.id)
                .collect::<Vec<_>>()
        };
        assert_eq!(get_visible_ids(&nodes, 4), ["39", "40", "41", "55"]);
        assert_eq!(get_visible_ids(&nodes[..40], 2), ["38", "39"]);
        assert_eq!(get_visible_ids(&nodes, 99).len(), 60);
    }
}
