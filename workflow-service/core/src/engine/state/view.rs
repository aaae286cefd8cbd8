//! Converts run records to their API representation.

use std::{collections::BTreeSet, ops::Bound};

use copse_core::{Identity, Result, Timestamp, text};
use copse_proto::v1::{self, NodeStatus, RunOutcome, RunStatus};

use super::{
    archive::{self, StoredMessage},
    records::{
        Failure, FinalRunState, NodeRun, NodeState, Phase, Run, RunEventKind, RunLogEntry,
        RunWorkspace, SlotState,
    },
};
use crate::{
    engine::{Cx, Engine},
    graph::get_approvers,
    ids::{NodeId, RunId, WorkflowId},
    reply::EarlyEnd,
};

impl Engine {
    pub fn is_unfinished(&self, run: &RunId) -> bool {
        self.runs.contains_key(run)
    }

    /// Returns whether `run` is queued with an archived brief, which its view omits.
    pub fn has_archived_brief(&self, run: &RunId) -> bool {
        self.runs
            .get(run)
            .is_some_and(|run| run.task.brief.is_none())
    }

    /// Returns the view of an unfinished run.
    pub fn build_run_view(&self, id: &RunId) -> Option<v1::Run> {
        let run = self.runs.get(id)?;
        let (status, progress) = match &run.phase {
            Phase::Queued { .. } => (RunStatus::Queued, self.build_progress_view(id)),
            Phase::Leasing { .. } | Phase::Running => {
                let progress = v1::Run {
                    paused: run.constraint.is_paused,
                    paused_by: match run.log_entries.last() {
                        Some(RunLogEntry(.., RunEventKind::PausedBy(name))) => name.to_string(),
                        _ => String::new(),
                    },
                    ..self.build_progress_view(id)
                };
                (RunStatus::Running, progress)
            }
            Phase::Releasing(final_state) => {
                let mut progress = final_state.progress.clone();
                progress.paused = progress.was_stopped();
                progress.release_pending = true;
                progress.halt = None;
                progress.outputs.clear();
                (RunStatus::Running, progress)
            }
        };
        let is_parked = run.slot != SlotState::Held;
        Some(v1::Run {
            parked: is_parked,
            ..build_run(id, run, status, progress)
        })
    }

    /// Finds a run in memory or in the archive.
    pub(crate) fn find_run(&self, cx: &mut Cx, id: &RunId) -> Result<v1::Run> {
        text::validate_id("run", id.as_str())?;
        let load_finished_run = || {
            cx.get_archived(&archive::get_run_key(id))
                .map(|StoredMessage(run)| run)
        };
        self.build_run_view(id)
            .or_else(load_finished_run)
            .ok_or_else(|| archive::create_run_not_found_error(id))
    }

    /// Returns the ids of a workflow's runs with `status` that are older than `before`, newest
    /// first.
    pub fn list_runs_before(
        &self,
        workflow: &WorkflowId,
        status: RunStatus,
        before: Option<&RunId>,
    ) -> impl Iterator<Item = &RunId> {
        let run_index = match status {
            RunStatus::Queued => &self.indexes.queued,
            _ => &self.indexes.started,
        };
        let end = before.cloned().map_or(Bound::Unbounded, Bound::Excluded);
        run_index.iter_descending(workflow, (Bound::Unbounded, end))
    }

    /// Returns the newest `limit` ids from [`Self::list_runs_before`], or those of the top-level
    /// runs in all workflows if `workflow_filter` is `None`.
    pub fn list_newest_runs(
        &self,
        workflow_filter: Option<&WorkflowId>,
        status: RunStatus,
        before: Option<&RunId>,
        limit: usize,
    ) -> BTreeSet<&RunId> {
        let mut newest_ids = BTreeSet::new();
        let max_workflow_count = if workflow_filter.is_some() {
            0
        } else {
            usize::MAX
        };
        let delegation_id = WorkflowId::for_delegation();
        let all_workflows = self.workflows.keys().chain([&delegation_id]);
        for workflow in workflow_filter
            .into_iter()
            .chain(all_workflows.take(max_workflow_count))
        {
            let ids = self.list_runs_before(workflow, status, before);
            for id in ids.filter(|&id| workflow_filter.is_some() || self.runs[id].parent.is_none())
            {
                newest_ids.insert(id);
                if newest_ids.len() > limit && newest_ids.pop_first() == Some(id) {
                    break;
                }
            }
        }
        newest_ids
    }

    /// Returns the view of a node, without its question, choices and approvers.
    pub(super) fn build_node_view(&self, run: &RunId, id: &NodeId, node: &NodeRun) -> v1::RunNode {
        let mut view = convert_node_row(id, node);
        view.wait = view.wait.or_else(|| self.build_host_wait(run, node));
        view
    }

    /// Returns the fields of a run's view that are derived from its nodes and its graph.
    pub(crate) fn build_progress_view(&self, id: &RunId) -> v1::Run {
        let graph = self.get_run_graph(id);
        let nodes = graph.nodes().iter().map(|node| {
            let node_run = self.get_node_run(id, &node.id);
            let mut view = self.build_node_view(id, &node.id, node_run);
            let child_group = self.child_rows.groups.get(id, &node.id);
            view.children = child_group.map(|group| group.get_counts());
            if let NodeState::AwaitingAnswer(question) = &node_run.state {
                view.question = self.get_sent_text(id, question).into_owned();
                view.choices = graph.list_output_choices(node);
                view.approvers = get_approvers(graph.get_spec(node)).to_vec();
            }
            view
        });
        let build_unmet_loop = |((source, target), ()): (&(NodeId, NodeId), &())| v1::UnmetLoop {
            source: source.into(),
            target: target.into(),
        };
        let mut view = v1::Run {
            workflow_version: graph.version(),
            unmet_loops: self
                .indexes
                .unmet_loops
                .entries(id)
                .map(build_unmet_loop)
                .collect(),
            nodes: nodes.collect(),
            workspace: self.get_workspace(id).and_then(RunWorkspace::build_view),
            budget: self.get_run_budget(id).into(),
            ..v1::Run::default()
        };
        self.get_run_usage(id).write_to_view(&mut view);
        if graph.is_delegation() {
            let node = &graph.definition.nodes[0];
            (view.assignee_id, view.assignee_name) = (node.assignee.clone(), node.name.clone());
        }
        view
    }
}

pub fn build_finished_run(id: &RunId, run: &Run, final_state: &FinalRunState) -> v1::Run {
    let (status, outcome) = match final_state.progress.failure {
        Some(_) => (RunStatus::Failed, RunOutcome::Unspecified),
        None => (
            RunStatus::Done,
            get_outcome(&run.early_end, final_state.progress.halt.as_ref()),
        ),
    };
    v1::Run {
        ended_at: Some(final_state.ended_at.into()),
        outcome: outcome.into(),
        ..build_run(id, run, status, final_state.progress.clone())
    }
}

/// Returns the bot that started `run`, or an empty identity if the owner started it.
pub fn get_starter(run: &v1::Run) -> Identity {
    Identity::new(&run.started_by, &run.started_by_incarnation)
}

/// Returns the outcome of a run that did not fail.
pub fn get_outcome(early_end: &str, halt: Option<&v1::RunHalt>) -> RunOutcome {
    match early_end {
        "" if halt.is_some() => RunOutcome::Halted,
        "" => RunOutcome::Completed,
        reason if reason == EarlyEnd::NeedsHuman.as_str() => RunOutcome::NeedsHuman,
        _ => RunOutcome::NotNeeded,
    }
}

/// Returns `run` without its long texts, for lists.
pub fn summarize_run(mut run: v1::Run) -> v1::Run {
    if let Some(task) = &mut run.task {
        task.brief.clear();
        task.params.clear();
    }
    run.outputs.clear();
    run.nodes.iter_mut().for_each(clear_node_texts);
    run
}

pub fn clear_node_texts(node: &mut v1::RunNode) {
    node.outputs.clear();
    node.question.clear();
    node.choices.clear();
    node.approvers.clear();
}

pub fn build_failure(failure: Failure, failed_at: Timestamp) -> v1::RunFailure {
    v1::RunFailure {
        code: failure.code.into(),
        node_id: failure.node.map(|id| id.to_string()).unwrap_or_default(),
        text: failure.text,
        at: Some(failed_at.into()),
    }
}

pub(super) fn build_run(id: &RunId, run: &Run, status: RunStatus, progress: v1::Run) -> v1::Run {
    let (task, parent) = (&run.task, run.parent.as_deref());
    v1::Run {
        id: id.as_str().into(),
        workflow_id: run.workflow.as_str().into(),
        task: Some(v1::Task {
            id: task.id.as_ref().map_or("", |id| id.as_str()).into(),
            title: task.title.as_str().into(),
            brief: task.brief.as_deref().unwrap_or_default().into(),
            params: task.params.clone(),
        }),
        parent_run_id: parent
            .map(|parent| parent.step.run.to_string())
            .unwrap_or_default(),
        parent_node_id: parent
            .map(|parent| parent.step.node.to_string())
            .unwrap_or_default(),
        item_index: parent
            .filter(|parent| parent.is_item)
            .map(|parent| parent.index),
        status: status.into(),
        queued_at: Some(run.queued_at.into()),
        started_at: run.started_at.map(Into::into),
        chain_depth: run.chain_depth,
        started_by: run.started_by.get_id().into(),
        started_by_incarnation: run.started_by.get_incarnation().into(),
        requested_by: run.requested_by.as_deref().unwrap_or_default().into(),
        host_id: run
            .constraint
            .host
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        retry_of: run.retry_of.as_ref().map(String::from).unwrap_or_default(),
        early_end: run.early_end.as_str().into(),
        ..progress
    }
}

/// Returns the fields of a node's view that are derived from its row alone.
fn convert_node_row(id: &NodeId, node: &NodeRun) -> v1::RunNode {
    let mut view = v1::RunNode {
        id: id.as_str().into(),
        attempts: node.attempt_count,
        ..v1::RunNode::default()
    };
    let status = match &node.state {
        NodeState::Pending => NodeStatus::Queued,
        NodeState::Ready { .. } | NodeState::Offered(_) | NodeState::BackingOff { .. } => {
            NodeStatus::Ready
        }
        NodeState::Dispatched(attempt) => {
            view.host_id = attempt.host.as_str().into();
            view.deadline = Some(attempt.deadline.into());
            NodeStatus::Running
        }
        NodeState::Done(outputs) => {
            view.outputs.clone_from(outputs);
            NodeStatus::Done
        }
        NodeState::AwaitingAnswer(question) => {
            view.deadline = Some(question.deadline.into());
            NodeStatus::AwaitingAnswer
        }
        NodeState::Waiting(wait) => {
            view.wait = Some(wait.as_ref().into());
            NodeStatus::Waiting
        }
        NodeState::Skipped => NodeStatus::Skipped,
        NodeState::Failed => NodeStatus::Failed,
    };
    if let (Some(name), NodeStatus::Done | NodeStatus::Failed) = (&node.answered_by, status) {
        view.answered_by = name.to_string();
    }
    view.deadline.take_if(|_| node.constraint.is_paused);
    view.set_status(status);
    view
}
