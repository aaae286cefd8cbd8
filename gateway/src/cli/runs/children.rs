//! Finds what the descendants of a run wait for.

use copse_client::{pages, run_state::describe_wait};
use copse_proto::v1::{GetRunRequest, ListRunsRequest, NodeStatus, Run, RunStatus, WaitCause};
use tonic::{Code, Status};

use super::{
    descendants::{format_child_label, format_step_label},
    view,
};
use crate::cli::connection::Clients;

/// The maximum number of runs that one search returns. The next search finds the others.
const MAX_AWAITING_RUNS: usize = 20;
/// The maximum number of distinct waits that one search returns.
const MAX_STEP_WAITS: usize = 10;

#[derive(Default)]
pub struct DescendantWaits {
    /// The descendants that wait for an answer, with their questions.
    pub awaiting_runs: Vec<Run>,
    /// The other waits. Steps with the same `NodeWait.text` share one entry.
    pub step_waits: Vec<StepWait>,
    has_unserved_step: bool,
    has_running_step: bool,
}

pub struct StepWait {
    /// The path of the first such step from the searched run, such as `review[3]`.
    pub label: String,
    /// `NodeWait.text`.
    pub text: String,
    /// `text`, with the time at which the wait ends.
    pub description: String,
}

impl DescendantWaits {
    /// Whether a step that any host could take is ready, and no host is running a step.
    pub fn needs_start_host_hint(&self) -> bool {
        self.has_unserved_step && !self.has_running_step && self.step_waits.is_empty()
    }

    fn add_steps(&mut self, run: &Run, run_label: &str) {
        self.has_unserved_step |= view::needs_start_host_hint(run);
        for node in &run.nodes {
            self.has_running_step |= node.status() == NodeStatus::Running;
            if let Some(wait) = &node.wait
                && wait.cause() != WaitCause::Children
                && self.step_waits.len() < MAX_STEP_WAITS
                && self.step_waits.iter().all(|other| other.text != wait.text)
            {
                self.step_waits.push(StepWait {
                    label: format_step_label(run_label, run, &node.id),
                    text: wait.text.clone(),
                    description: describe_wait(node).unwrap_or_default(),
                });
            }
        }
    }
}

/// Returns what the unfinished descendants of `run` wait for.
pub async fn find_descendant_waits(
    clients: &Clients,
    run: &Run,
) -> Result<DescendantWaits, Status> {
    let mut parents: Vec<_> = is_waiting_for_children(run)
        .then(|| (run.clone(), String::new()))
        .into_iter()
        .collect();
    let mut waits = DescendantWaits::default();
    while let Some((parent, parent_label)) = parents.pop() {
        let request = ListRunsRequest {
            parent_run: parent.id.clone(),
            status: RunStatus::Running.into(),
            ..Default::default()
        };
        let children = match pages!(clients.get_workflow_client(), list_runs, request, runs).await {
            // A bot's token may read a run, but not list its children.
            Err(status) if status.code() == Code::PermissionDenied => break,
            result => result?.runs,
        };
        // `children` and `parents` are both newest first, so the oldest subtree is searched first.
        for child in children {
            let label = format_child_label(&parent_label, &parent, &child);
            waits.add_steps(&child, &label);
            if is_waiting_for_children(&child) {
                parents.push((child.clone(), label));
            }
            if child.iter_awaiting_nodes().next().is_some() {
                let request = GetRunRequest {
                    run: child.id,
                    with_workflow: false,
                };
                let response = clients.get_workflow_client().get_run(request).await?;
                waits.awaiting_runs.extend(response.into_inner().run);
            }
            if waits.awaiting_runs.len() == MAX_AWAITING_RUNS {
                return Ok(waits);
            }
        }
    }
    Ok(waits)
}

fn is_waiting_for_children(run: &Run) -> bool {
    let mut nodes = run.nodes.iter();
    nodes.any(|node| node.status() == NodeStatus::Waiting && node.children.is_some())
}
