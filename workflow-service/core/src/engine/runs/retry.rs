//! Retries: a new run that continues a failed one.
//!
//! A run and its retries form a chain, linked forwards by `retried_by`. A retry of any run in the
//! chain continues its newest failed run, so the chain never has two unfinished or successful runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use copse_core::{Error, Identity, Result, budget::Budget, text::format_enum_name};
use copse_proto::v1::{self, ErrorReason, FailureCode, NodeStatus, RunOutcome, RunStatus};
use serde::{Deserialize, Serialize};

use crate::{
    engine::{
        BudgetRequest, Cx, DelegationTarget, Engine, Task,
        state::{
            archive::{self, StoredMessage},
            records::{IterationState, NodeState, RetainedChildren, Run, RunUsage},
            view,
        },
    },
    graph::{self, Graph, InputSource, Node, NodeSet},
    ids::{NodeId, RunId, StepId, WorkflowId},
};

/// The data that a retry needs from a failed run, beyond the run's public record.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetryState {
    /// The first run of the chain, if that is not the failed run itself.
    #[serde(rename = "origin")]
    origin: Option<RunId>,
    /// The feedback and previous outputs of the nodes that were restarted, or that caused a
    /// restart.
    #[serde(rename = "rework")]
    iterations: BTreeMap<NodeId, IterationState>,
    /// The limits that replaced those of the workflow's budget.
    #[serde(
        rename = "budget",
        default,
        skip_serializing_if = "Budget::is_unlimited"
    )]
    budget_overrides: Budget,
    /// The results of the children of each unfinished step.
    #[serde(
        rename = "children",
        default,
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    children: BTreeMap<NodeId, RetainedChildren>,
}

impl Engine {
    /// Retries the failed run `id`. The new run uses the current workflow version, and is queued
    /// like any other.
    pub fn retry_run(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        caller: Option<&Identity>,
        budget: Budget,
    ) -> Result<v1::RetryRunResponse> {
        let requested_run = self.find_run(cx, id)?;
        if requested_run.status() != RunStatus::Failed {
            let status = format_enum_name(requested_run.status().as_str_name(), "RUN_STATUS_");
            let message = format!("run {id} is {status}, and only a failed run can be retried");
            return Err(Error::new(ErrorReason::WrongRunState, message));
        }
        if !requested_run.parent_run_id.is_empty() {
            let parent = &requested_run.parent_run_id;
            let message = format!(
                "run {id} is a child of run {parent}; retry its top-level run, which continues it"
            );
            return Err(Error::new(ErrorReason::WrongRunState, message));
        }
        let (failed_run, newest_run) = self.follow_retries(cx, &requested_run)?;
        let (run, is_existing_run) = match newest_run.outcome() {
            RunOutcome::Completed | RunOutcome::NotNeeded => (newest_run, true),
            _ if !newest_run.is_finished() => (newest_run, true),
            _ => {
                let usage = RunUsage {
                    retried_usage: RunUsage::from(&newest_run).get_total(),
                    budget_overrides: budget,
                    ..RunUsage::default()
                };
                let (run, is_existing_run) = self.start_retry(cx, &failed_run, caller, usage)?;
                if !is_existing_run {
                    for earlier_id in
                        BTreeSet::from([requested_run.id, failed_run.id, newest_run.id])
                    {
                        self.update_ended_run(cx, &RunId::new(earlier_id), |earlier_run| {
                            earlier_run.retried_by.clone_from(&run.id);
                        });
                    }
                }
                (run, is_existing_run)
            }
        };
        Ok(v1::RetryRunResponse {
            run: Some(run),
            already: is_existing_run,
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    }

    /// Returns the newest failed run and the newest run in the chain that starts at `first_run`.
    fn follow_retries(&self, cx: &mut Cx, first_run: &v1::Run) -> Result<(v1::Run, v1::Run)> {
        let (mut failed_run, mut newest_run) = (first_run.clone(), first_run.clone());
        while !newest_run.retried_by.is_empty() {
            newest_run = self.find_run(cx, &RunId::new(&newest_run.retried_by))?;
            if newest_run.status() == RunStatus::Failed {
                failed_run = newest_run.clone();
            }
        }
        Ok((failed_run, newest_run))
    }

    /// Starts a retry of `failed_run`. Returns `(new_run, false)`, or `(existing_run, true)` if the
    /// workflow has an unfinished run with the same task id.
    fn start_retry(
        &mut self,
        cx: &mut Cx,
        failed_run: &v1::Run,
        caller: Option<&Identity>,
        mut usage: RunUsage,
    ) -> Result<(v1::Run, bool)> {
        // A workflow that reuses a deleted workflow's id must not inherit its steps' verdicts.
        let (workflow, failed_id) = (
            WorkflowId::new(&failed_run.workflow_id),
            RunId::new(&failed_run.id),
        );
        let history_key = self.get_history_key(&workflow, &failed_id);
        if cx
            .get_archived::<StoredMessage<v1::Run>>(&history_key)
            .is_none()
        {
            let message =
                format!("the workflow {workflow} of run {failed_id} was deleted; start a new run");
            return Err(Error::new(ErrorReason::WorkflowNotFound, message));
        }
        let budget_request = BudgetRequest {
            overrides: usage.budget_overrides,
            is_from_bot: caller.is_some(),
        };
        self.authorize_budget(&failed_run.workflow_id, budget_request)?;
        let mut task = Task::parse(failed_run.task.as_ref())?;
        // A save may have removed a param since the failed run started.
        if !workflow.is_delegation() {
            let graph = self.get_workflow(&failed_run.workflow_id)?;
            task.params
                .retain(|name, _| graph.find_param(name).is_some());
        }
        // A retry by the owner keeps the connector limits of the bot that started the failed run.
        let caller = caller
            .cloned()
            .unwrap_or_else(|| view::get_starter(failed_run));
        let (run, is_existing_run) = if workflow.is_delegation() {
            let target = DelegationTarget {
                id: failed_run.assignee_id.clone(),
                name: failed_run.assignee_name.clone(),
            };
            self.delegate_task(cx, &target, &task, caller, None)?
        } else {
            let response = self.start_run(cx, &failed_run.workflow_id, &task, caller)?;
            (
                response.run.expect("start_run returns a run"),
                response.already,
            )
        };
        if is_existing_run {
            return Ok((run, true));
        }
        let id = RunId::new(&run.id);
        let state: RetryState = cx
            .get_archived(&archive::get_retry_state_key(&failed_id))
            .unwrap_or_default();
        usage.budget_overrides = state
            .budget_overrides
            .with_overrides(usage.budget_overrides);
        self.check_retry_budget(&failed_run.workflow_id, &usage)?;
        self.init_run_usage(cx, &id, usage);
        self.continue_failed_run(cx, &id, failed_run);
        let view = self.build_run_view(&id).expect("the run has just started");
        let task = run.task;
        Ok((v1::Run { task, ..view }, false))
    }

    /// Makes the newly created run `id` a retry of `failed_run`, with that run's finished steps.
    pub(crate) fn continue_failed_run(&mut self, cx: &mut Cx, id: &RunId, failed_run: &v1::Run) {
        let failed_id = RunId::new(&failed_run.id);
        let state: RetryState = cx
            .get_archived(&archive::get_retry_state_key(&failed_id))
            .unwrap_or_default();
        let record = Run {
            origin: state.origin.or_else(|| Some(failed_id.clone())),
            retry_of: Some(failed_id),
            kept_version: Some(failed_run.workflow_version),
            ..Run::clone(&self.runs()[id])
        };
        let has_slot = record.started_at.is_some();
        self.put_run(cx, id, Some(record));
        self.inherit_workspace(cx, id, failed_run);
        self.keep_finished_steps(cx, id, failed_run, state.iterations);
        self.restore_retained_children(cx, id, failed_run, state.children);
        if has_slot {
            self.revalidate_kept_steps(cx, id);
        }
    }

    /// Stores the [`RetryState`] of a run that is failing, unless it is empty.
    pub(super) fn archive_retry_state(&self, cx: &mut Cx, id: &RunId) {
        let iterations = self.nodes().entries(id).filter_map(|(node_id, node)| {
            let retained_state = IterationState {
                feedback: node.iteration.feedback.clone(),
                restarted_by: node.iteration.restarted_by.clone(),
                previous_outputs: node.iteration.previous_outputs.clone(),
                turns: self.retain_turns(&StepId::new(id, node_id)),
                ..IterationState::default()
            };
            (!retained_state.is_empty()).then(|| (node_id.clone(), retained_state))
        });
        let state = RetryState {
            origin: self.runs()[id].origin.clone(),
            iterations: iterations.collect(),
            budget_overrides: self.get_run_usage(id).budget_overrides,
            children: self.collect_retained_children(id),
        };
        if state != RetryState::default() {
            cx.save_archive_row(archive::get_retry_state_key(id), &state, None);
        }
    }

    /// Copies to `run` each done or skipped node of `failed_run` that has no ancestor to rerun.
    /// Nodes that are not copied keep their feedback from `iterations`.
    fn keep_finished_steps(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        failed_run: &v1::Run,
        mut iterations: BTreeMap<NodeId, IterationState>,
    ) {
        let graph = self.get_run_graph(run);
        let rejected_nodes = find_rejected_nodes(&graph, failed_run);
        let mut nodes_to_rerun = find_providers_missing_output(&graph, failed_run);
        nodes_to_rerun |= rejected_nodes;
        let iter_old_nodes = || {
            let nodes = failed_run.nodes.iter();
            nodes.filter_map(|old_node| Some((graph.get_node(&old_node.id)?, old_node)))
        };
        let settled_nodes: NodeSet = iter_old_nodes()
            .filter(|(_, old_node)| {
                matches!(old_node.status(), NodeStatus::Done | NodeStatus::Skipped)
            })
            .map(|(node, _)| node.index)
            .filter(|&index| !nodes_to_rerun.contains(index))
            .collect();
        for (node, old_node) in iter_old_nodes() {
            let mut iteration = iterations.remove(&node.id).unwrap_or_default();
            let outputs =
                (old_node.status() == NodeStatus::Done).then(|| Arc::new(old_node.outputs.clone()));
            let mut state = NodeState::Pending;
            if settled_nodes.is_superset(node.get_self_and_ancestors()) {
                state = outputs.map_or(NodeState::Skipped, NodeState::Done);
                let unmet_loops = failed_run.unmet_loops.iter();
                iteration.unmet_loops = unmet_loops
                    .filter(|unmet_loop| unmet_loop.source == old_node.id)
                    .map(|unmet_loop| NodeId::new(&unmet_loop.target))
                    .collect();
            } else if rejected_nodes.contains(node.index)
                && (old_node.attempts > 0 || outputs.is_some())
            {
                let failure = failed_run.failure.as_ref();
                iteration.restarted_by = failure.map(|failure| NodeId::new(&failure.node_id));
                iteration.previous_outputs = outputs.or(iteration.previous_outputs);
            }
            if state != NodeState::Pending || !iteration.is_empty() {
                self.update_node(cx, &StepId::new(run, &node.id), |node_run| {
                    (node_run.state, node_run.iteration) = (state, iteration);
                    let name = Some(&old_node.answered_by).filter(|name| !name.is_empty());
                    node_run.answered_by = name.map(|name| Box::new(name.into()));
                });
            }
        }
        self.reset_skipped_nodes(cx, run, &graph);
    }

    /// Migrates the finished steps that the retry `run` copied to the current workflow version.
    /// Queued runs are not migrated, so this is called when `run` acquires its slot.
    pub(super) fn revalidate_kept_steps(&mut self, cx: &mut Cx, run: &RunId) {
        let graph = self.get_run_graph(run);
        if self.has_requested_approval(run, &graph) {
            let changed_nodes = self.find_nodes_changed_since_failure(cx, run, &graph);
            self.reset_stale_approvals(cx, run, &graph, &graph.find_stale_approvals(changed_nodes));
        }
        self.reset_skipped_nodes(cx, run, &graph);
    }

    fn find_nodes_changed_since_failure(&self, cx: &mut Cx, run: &RunId, graph: &Graph) -> NodeSet {
        // A retry reads its base bots' prompts again, and they may have changed.
        let has_base_bot = |node: &&Node| !graph.get_spec(node).bot_id.is_empty();
        let mut changed_nodes: NodeSet = graph
            .nodes()
            .iter()
            .filter(has_base_bot)
            .map(|node| node.index)
            .collect();
        if let Some(version) = self.runs()[run].kept_version
            && version != graph.version()
        {
            // If the old version has expired, every node counts as changed.
            let old_definition =
                cx.get_archived(&archive::get_workflow_version_key(&graph.id, version));
            let old_graph = Graph::compile(
                old_definition
                    .map(StoredMessage::into_inner)
                    .unwrap_or_default(),
            );
            changed_nodes |= graph.find_changed_nodes(&old_graph);
        }
        changed_nodes
    }
}

/// After `LOOP_EXHAUSTED`, returns the targets of the unmet loops and their descendants. A retry
/// that kept their outputs would submit the same rejected work again.
fn find_rejected_nodes(graph: &Graph, failed_run: &v1::Run) -> NodeSet {
    let mut rejected_nodes = NodeSet::default();
    if let Some(failure) = &failed_run.failure
        && failure.code() == FailureCode::LoopExhausted
    {
        let loops = failed_run.unmet_loops.iter();
        let loops = loops.filter(|unmet_loop| unmet_loop.source == failure.node_id);
        for target in loops.filter_map(|unmet_loop| graph.get_node(&unmet_loop.target)) {
            rejected_nodes |= target.get_self_and_descendants();
        }
    }
    rejected_nodes
}

/// After `MISSING_INPUT`, returns the finished steps that omitted the required output. A retry that
/// kept them would fail in the same way.
fn find_providers_missing_output(graph: &Graph, failed_run: &v1::Run) -> NodeSet {
    let failure = failed_run
        .failure
        .as_ref()
        .filter(|failure| failure.code() == FailureCode::MissingInput);
    let failed_node = failure.and_then(|failure| graph.get_node(&failure.node_id));
    let done_nodes = failed_run
        .nodes
        .iter()
        .filter(|old_node| old_node.status() == NodeStatus::Done);
    let done_nodes: Vec<_> = done_nodes
        .filter_map(|old_node| Some((graph.get_node(&old_node.id)?.index, old_node)))
        .collect();
    let mut omitting_nodes = NodeSet::default();
    for input in failed_node.into_iter().flat_map(|node| &node.inputs) {
        let InputSource::Ancestors(providers) = &input.source else {
            continue;
        };
        let iter_finished_providers = || {
            done_nodes
                .iter()
                .filter(|(index, _)| providers.contains(index))
        };
        if input.is_required
            && iter_finished_providers()
                .all(|(_, old_node)| graph::find_output(&old_node.outputs, &input.name).is_none())
        {
            omitting_nodes |= iter_finished_providers().map(|(index, _)| *index).collect();
        }
    }
    omitting_nodes
}
