//! Advances a run. Only this module starts or skips a node, or detects that a run is done.

use std::{borrow::Cow, collections::VecDeque};

use copse_proto::v1::FailureCode;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState, Phase, RunResult, SlotState},
    },
    graph::{self, EdgeGuard, Graph, IncomingEdge, Input, InputSource, Node},
    ids::{RunId, StepId},
    node_kind::NodeKind,
};

/// The limit on attempts in one run. The pass counts of nested loops multiply, so their limits are
/// not enough.
const MAX_STEPS: u32 = 1000;

impl Engine {
    /// Starts or skips each of `candidates` that is due. The caller passes only the nodes that its
    /// change could have unblocked, so that the cost of a step is independent of the graph's size.
    pub(crate) fn advance_run<'g>(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &'g Graph,
        candidates: impl IntoIterator<Item = &'g Node>,
    ) {
        let was_parked = self.runs()[run].slot == SlotState::Released;
        self.schedule_nodes(cx, run, graph, candidates);
        // Parking frees a slot, and unparking frees capacity under `MAX_PARKED_RUNS`.
        if was_parked || self.runs()[run].slot == SlotState::Released {
            self.fill_slots(cx, &graph.id);
        }
    }

    pub(crate) fn advance_all_nodes(&mut self, cx: &mut Cx, run: &RunId) {
        let graph = self.get_run_graph(run);
        self.advance_run(cx, run, &graph, graph.iter_nodes_in_edge_order());
    }

    /// Reschedules a node that is not assigned to a host.
    pub(crate) fn reschedule_step(&mut self, cx: &mut Cx, step: &StepId) {
        self.set_node_state(cx, step, NodeState::Pending);
        let graph = self.get_run_graph(&step.run);
        self.advance_run(cx, &step.run, &graph, graph.get_node(step.node.as_str()));
    }

    /// Like `advance_run`, but the caller must call `fill_slots` in case the run releases its slot.
    pub(crate) fn schedule_nodes<'g>(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &'g Graph,
        candidates: impl IntoIterator<Item = &'g Node>,
    ) {
        // A confirmed lease calls `advance_all_nodes`. Until then no step is offered, and every
        // node is a candidate, so that `is_step_waiting` covers the whole run.
        let (is_leased, mut candidates): (_, VecDeque<_>) = match self.runs()[run].phase {
            Phase::Running => (true, candidates.into_iter().collect()),
            Phase::Leasing { .. } => (false, graph.iter_nodes_in_edge_order().collect()),
            Phase::Queued { .. } | Phase::Releasing(_) => return,
        };
        let mut is_step_waiting = false;
        let mut started_waits = Vec::new();
        while let Some(node) = candidates.pop_front() {
            if !self.is_due(run, graph, node) {
                continue;
            }
            let step = StepId::new(run, &node.id);
            if let Some((source, failure)) = self.find_missing_verdict(run, graph, node) {
                return self.fail_run_at(cx, &source, failure);
            } else if !self.is_reached(run, graph, node) {
                self.set_node_state(cx, &step, NodeState::Skipped);
                candidates.extend(graph.get_dependents(node));
            } else if self.end_if_rejected_upstream(cx, run, graph, node) {
                return;
            } else if let Some(failure) = self.check_start_preconditions(run, graph, node) {
                return self.fail_run_at(cx, &step, failure);
            } else {
                match node.kind {
                    NodeKind::Approval { timeout } => {
                        self.request_approval(cx, &step, graph, node, timeout)
                    }
                    NodeKind::Wait => {
                        self.start_wait(cx, &step, graph, node);
                        started_waits.push(step);
                    }
                    NodeKind::Workflow | NodeKind::ForEach if !is_leased => is_step_waiting = true,
                    NodeKind::Workflow | NodeKind::ForEach => {
                        self.start_child_step(cx, &step, graph, node);
                    }
                    NodeKind::AgentStep | NodeKind::Command if !is_leased => is_step_waiting = true,
                    NodeKind::AgentStep | NodeKind::Command => {
                        if !self.acquire_slot(cx, run) {
                            continue;
                        }
                        if self.prepare_assignee(cx, &step, graph, node) {
                            self.mark_ready(cx, &step, graph, node);
                        } else {
                            is_step_waiting = true;
                        }
                    }
                }
            }
        }
        if is_leased && is_step_waiting {
            // The next lease batch looks up the step's assignee.
            self.set_phase(cx, run, Phase::new_leasing(graph, cx.now()));
        }
        // Completing a step advances the run again, which may end it.
        let mut has_advanced = false;
        for step in &started_waits {
            has_advanced |= self.consume_pending_signal(cx, step, graph);
        }
        if has_advanced {
            return;
        }
        if !is_leased {
            self.update_lease_deadline(cx, run, is_step_waiting);
        }
        let active_count = self.indexes().active.count(run);
        match self.runs()[run].slot {
            _ if is_step_waiting => {}
            SlotState::Requested { .. } => {}
            _ if active_count == 0 => {
                let halt = graph.find_halt(|node| self.get_outputs(run, node));
                self.end_run(cx, run, halt.map_or(RunResult::Done, RunResult::Halted));
            }
            SlotState::Held if active_count == self.indexes().waiting.count(run) => {
                self.set_slot_state(cx, run, SlotState::Released);
            }
            SlotState::Held | SlotState::Released => {}
        }
    }

    fn mark_ready(&mut self, cx: &mut Cx, step: &StepId, graph: &Graph, node: &Node) {
        let ready_state = NodeState::Ready {
            workflow: graph.id.clone(),
            callers: self.list_calling_workflows(&step.run),
            sequence_number: self.indexes().ready.get_next_sequence_number(),
            deadline: cx.now() + graph.step_timeout(),
            requirements: node.requirements.clone(),
            had_capable_host: node.requirements.is_some()
                && self.has_capable_host(&step.run, node.requirements.as_deref()),
        };
        self.set_node_state(cx, step, ready_state);
    }

    fn is_due(&self, run: &RunId, graph: &Graph, node: &Node) -> bool {
        let get_state = |node: &Node| &self.get_node_run(run, &node.id).state;
        let is_settled = |node| matches!(get_state(node), NodeState::Done(_) | NodeState::Skipped);
        // A join is checked once per incoming branch. An active branch determines the result
        // without a scan of all branches.
        let active_node = self
            .indexes()
            .active
            .first(run)
            .and_then(|id| graph.get_node(id.as_str()));
        *get_state(node) == NodeState::Pending
            && !active_node.is_some_and(|active_node| active_node.is_dependency_of(node))
            && graph.get_dependencies(node).rev().all(is_settled)
    }

    fn is_reached(&self, run: &RunId, graph: &Graph, node: &Node) -> bool {
        let is_taken = |edge: &IncomingEdge| {
            let outputs = self.get_outputs(run, &graph.nodes()[edge.source]);
            outputs.is_some_and(|outputs| graph.is_edge_taken(edge, outputs))
        };
        node.incoming_edges.is_empty()
            || node.incoming_edges.iter().any(is_taken)
                && !graph.is_vetoed(node, |source| self.get_outputs(run, source))
    }

    /// Finds a condition whose source finished without the verdict, which happens if a save added
    /// the condition later.
    fn find_missing_verdict(
        &self,
        run: &RunId,
        graph: &Graph,
        node: &Node,
    ) -> Option<(StepId, Failure)> {
        let mut guarded_edges = node
            .incoming_edges
            .iter()
            .filter(|edge| edge.guard != EdgeGuard::Unconditional);
        guarded_edges.find_map(|edge| {
            let source = &graph.nodes()[edge.source];
            let name = source.find_missing_verdict(self.get_outputs(run, source)?)?;
            let failure = Failure::for_new_condition(&source.id, name);
            Some((StepId::new(run, &source.id), failure))
        })
    }

    /// Returns the failure that prevents a due node from starting: a missing input, or the step
    /// limit.
    fn check_start_preconditions(
        &self,
        run: &RunId,
        graph: &Graph,
        node: &Node,
    ) -> Option<Failure> {
        if let Some(failure) = self.check_spent_budget(run) {
            return Some(failure);
        }
        let is_missing = |input: &&Input| match &input.source {
            InputSource::Task(_) => false,
            InputSource::Ancestors(providers) => {
                let has_value = |&index: &usize| {
                    self.get_output(run, &graph.nodes()[index], &input.name)
                        .is_some()
                };
                input.is_required
                    && !providers.iter().any(has_value)
                    && self.get_param(run, graph, &input.name).is_none()
            }
        };
        if let Some(input) = node.inputs.iter().find(is_missing) {
            let mut text = match graph.find_param(&input.name) {
                Some(_) => format!(
                    "the task has no param for the required input {}",
                    input.name
                ),
                None => format!("no earlier step gave the required input {}", input.name),
            };
            if let InputSource::Ancestors(providers) = &input.source
                && let Some(&nearest_index) = providers.first()
            {
                text.push_str(&format!(
                    ", which {} declares",
                    graph.nodes()[nearest_index].id
                ));
            }
            return Some(Failure::at_node(&node.id, FailureCode::MissingInput, text));
        }
        (self.indexes().step_counts.get(run) >= Some(&MAX_STEPS)).then(|| {
            let text = format!("the run has had {MAX_STEPS} steps; lower the max of its loops");
            Failure::at_node(&node.id, FailureCode::TooManySteps, text)
        })
    }

    fn get_output(&self, run: &RunId, node: &Node, name: &str) -> Option<&str> {
        graph::find_output(self.get_outputs(run, node)?, name)
    }

    /// Returns the run's value of the param `name`, or the default of a param that a save has added
    /// since the run started.
    fn get_param(&self, run: &RunId, graph: &Graph, name: &str) -> Option<Cow<'_, str>> {
        let value = graph::find_output(&self.runs()[run].task.params, name).map(Cow::from);
        value.or_else(|| graph.find_param(name)?.default.clone().map(Cow::from))
    }

    pub(crate) fn resolve_input(
        &self,
        run: &RunId,
        graph: &Graph,
        node: &Node,
        input: &Input,
    ) -> Option<Cow<'_, str>> {
        match &input.source {
            InputSource::Task(part) => Some(self.runs()[run].task.get_part(*part)),
            InputSource::Ancestors(providers) => {
                let get_value = |provider: &Node| self.get_output(run, provider, &input.name);
                match graph.find_nearest_values(node, providers, get_value)[..] {
                    [] => self.get_param(run, graph, &input.name),
                    [(_, value)] => Some(value.into()),
                    ref values => Some(graph::join_values(values).into()),
                }
            }
        }
    }
}
