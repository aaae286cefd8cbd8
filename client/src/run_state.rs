//! Derives the state of a run that the CLI and the console display.

use std::collections::HashSet;

use copse_proto::v1::{NodeStatus, Run, RunHalt, RunNode, RunOutcome, RunStatus, Workflow};

use crate::format;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    Queued,
    Running,
    AwaitingApproval,
    /// Every active step waits without a host, as for a retry or a signal.
    Waiting,
    WaitingForSlot,
    Paused,
    Stopping,
    Ending,
    Done,
    Halted,
    NeedsHuman,
    NotNeeded,
    Stopped,
    Failed,
}

impl RunState {
    pub fn from_run(run: &Run) -> Self {
        match run.status() {
            RunStatus::Done => match run.outcome() {
                RunOutcome::Completed | RunOutcome::Unspecified => Self::Done,
                RunOutcome::Halted => Self::Halted,
                RunOutcome::NeedsHuman => Self::NeedsHuman,
                RunOutcome::NotNeeded => Self::NotNeeded,
            },
            RunStatus::Failed if run.was_stopped() => Self::Stopped,
            RunStatus::Failed => Self::Failed,
            RunStatus::Running if run.release_pending && run.was_stopped() => Self::Stopping,
            RunStatus::Running if run.release_pending => Self::Ending,
            RunStatus::Running if run.paused => Self::Paused,
            RunStatus::Running if run.iter_awaiting_nodes().next().is_some() => {
                Self::AwaitingApproval
            }
            RunStatus::Running
                if run.parked
                    && run
                        .nodes
                        .iter()
                        .any(|node| node.status() == NodeStatus::Waiting) =>
            {
                Self::Waiting
            }
            RunStatus::Running if run.parked => Self::WaitingForSlot,
            RunStatus::Running => Self::Running,
            RunStatus::Queued | RunStatus::Unspecified => Self::Queued,
        }
    }

    /// Whether the state is `Halted` or `NeedsHuman`: the run is `DONE`, but its task is
    /// unresolved.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Halted | Self::NeedsHuman)
    }

    pub fn get_label(self) -> &'static str {
        match self {
            Self::Queued => "Queued",
            Self::Running => "Running",
            Self::AwaitingApproval => "Needs an answer",
            Self::Waiting => "Waiting",
            Self::WaitingForSlot => "Waiting for a slot",
            Self::Paused => "Paused",
            Self::Stopping => "Stopping",
            Self::Ending => "Ending",
            Self::Done => "Done",
            Self::Halted => "Halted",
            Self::NeedsHuman => "Needs a person",
            Self::NotNeeded => "Not needed",
            Self::Stopped => "Stopped",
            Self::Failed => "Failed",
        }
    }
}

/// Returns a sentence that explains why a `DONE` run did not complete, or `None` for any other run.
///
/// `get_node_name` maps a node's id to the name that the view uses for it.
pub fn describe_outcome<'a>(
    run: &'a Run,
    get_node_name: impl FnOnce(&'a str) -> &'a str,
) -> Option<String> {
    let early_end = &run.early_end;
    Some(match (RunState::from_run(run), &run.halt) {
        (RunState::Halted, Some(halt)) if !halt.node_id.is_empty() => {
            let node_name = get_node_name(&halt.node_id);
            format!("The run halted at {node_name}: {}", format_verdict(halt))
        }
        (RunState::Halted, _) => "The run halted before a final step ran.".into(),
        (RunState::NeedsHuman, _) => {
            format!("The run needs a person: a step ended it early ({early_end}).")
        }
        (RunState::NotNeeded, _) => {
            format!("The run was not needed: a step ended it early ({early_end}).")
        }
        _ => return None,
    })
}

fn format_verdict(halt: &RunHalt) -> String {
    match (halt.output.as_str(), halt.verdict.as_str()) {
        ("", "") => "no condition matched".into(),
        (output, "") => format!("it gave no {output}"),
        (output, verdict) => format!("{output} = {verdict}"),
    }
}

/// Formats what `node` waits for, as in `usage limit (until 09:05:00Z, in 4m58s)`.
pub fn describe_wait(node: &RunNode) -> Option<String> {
    let wait = node.wait.as_ref()?;
    if wait.until.is_none() {
        return Some(wait.text.clone());
    }
    let (time, remaining_time) = (
        format::format_time_of_day(wait.until),
        format::format_elapsed(None, wait.until),
    );
    Some(format!("{} (until {time}, in {remaining_time})", wait.text))
}

/// Returns the `RunHalt` of `run` if the verdict of node `node_id` caused it.
pub fn find_halt_at<'a>(run: &'a Run, node_id: &str) -> Option<&'a RunHalt> {
    run.halt.as_ref().filter(|halt| halt.node_id == node_id)
}

pub fn list_done_nodes(run: &Run) -> impl Iterator<Item = &RunNode> {
    run.nodes
        .iter()
        .filter(|node| node.status() == NodeStatus::Done)
}

/// Returns the ids of the completed bot steps that have no completed bot step downstream. Approvals
/// are excluded because they produce no new output.
pub fn find_last_bot_steps<'a>(workflow: &'a Workflow, run: &Run) -> HashSet<&'a str> {
    let done_ids: HashSet<_> = list_done_nodes(run).map(|node| node.id.as_str()).collect();
    let bot_nodes = workflow
        .nodes
        .iter()
        .filter(|node| node.approval.is_none() && node.wait.is_none());
    let mut last_ids: HashSet<_> = bot_nodes.map(|node| node.id.as_str()).collect();
    last_ids.retain(|id| done_ids.contains(id));
    let (mut pending_ids, mut upstream_ids) = (
        last_ids.clone().into_iter().collect::<Vec<_>>(),
        HashSet::new(),
    );
    while let Some(id) = pending_ids.pop() {
        for edge in workflow
            .edges
            .iter()
            .filter(|edge| edge.target == id && !edge.is_back_edge())
        {
            if upstream_ids.insert(edge.source.as_str()) {
                pending_ids.push(&edge.source);
            }
        }
    }
    &last_ids - &upstream_ids
}

/// Counts the `DONE` steps, which excludes skipped steps.
pub fn count_done_steps(run: &Run) -> usize {
    list_done_nodes(run).count()
}

/// Formats the notice for a response whose `already` field is set, because the task already has
/// `existing_run`.
pub fn describe_existing_run(existing_run: &Run) -> &'static str {
    match (existing_run.retry_of.is_empty(), existing_run.is_finished()) {
        (true, _) => "The task has an unfinished run, so no other was started.",
        (false, false) => "The task already has a retry under way, so no other was started.",
        (false, true) => "The task already has a finished retry, so no other was started.",
    }
}
