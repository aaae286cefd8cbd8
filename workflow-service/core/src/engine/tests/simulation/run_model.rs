//! A reference model of one run: its expected state, given the delivered steps and recorded
//! replies.

use std::collections::{BTreeMap, BTreeSet};

use copse_proto::v1::{Edge, FailureCode};

use super::{
    Coverage,
    generator::{REJECTION, VERDICT, VERDICTS},
    graph_model::{GraphModel, is_forward},
};

/// Output values by name. Every value in a simulation is unique, so a stale value is always
/// detected.
pub type OutputValues = BTreeMap<String, String>;

/// The result that a reply encodes, independent of its format.
#[derive(Clone, Debug)]
pub enum StepResult {
    Outputs(OutputValues),
    Failure,
    EarlyEnd,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeState {
    Offered {
        token: String,
    },
    /// The step is dispatched to a host, or awaits an approver's answer.
    Held {
        attempt: u32,
    },
    Done(OutputValues),
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readiness {
    Blocked,
    Ready,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExpectedEnd {
    EarlyEnd,
    Halt,
    Failure(FailureCode),
}

#[derive(Debug, Default)]
pub struct RunModel {
    /// The node states in the current iteration. A node without an entry has not started in it.
    pub node_states: BTreeMap<String, NodeState>,
    /// The expected end of the run, if it is already determined.
    pub expected_end: Option<ExpectedEnd>,
    /// Skips that survive the last edit only if a later step's offer had not yet expired.
    pub tentative_skips: BTreeSet<String>,
    used_fail_once: BTreeSet<String>,
    /// The nodes whose next attempt is a repair attempt, with the outputs of their unusable reply.
    repairs: BTreeMap<String, OutputValues>,
    repeat_counts: BTreeMap<(String, String), u32>,
    recovery_counts: BTreeMap<(String, String), u32>,
}

/// Queries.
impl RunModel {
    pub fn get_outputs(&self, id: &str) -> Option<&OutputValues> {
        match self.node_states.get(id)? {
            NodeState::Done(outputs) => Some(outputs),
            _ => None,
        }
    }

    fn was_skipped(&self, id: &str) -> bool {
        self.node_states.get(id) == Some(&NodeState::Skipped)
    }

    pub fn is_settled(&self, graph: &GraphModel, id: &str) -> bool {
        match self.node_states.get(id) {
            Some(state) => matches!(state, NodeState::Done(_) | NodeState::Skipped),
            None => self.get_readiness(graph, id) == Readiness::Skipped,
        }
    }

    pub fn get_readiness(&self, graph: &GraphModel, id: &str) -> Readiness {
        let dependencies = graph.get_dependencies(id);
        if !dependencies
            .iter()
            .all(|other| self.is_settled(graph, other))
        {
            Readiness::Blocked
        } else if dependencies.is_empty()
            || graph
                .get_incoming_edges(id)
                .any(|edge| self.is_taken(graph, edge))
                && !self.is_vetoed(graph, id)
        {
            Readiness::Ready
        } else {
            Readiness::Skipped
        }
    }

    /// Returns whether an upstream rejection blocked every path from its node to the join `id`.
    fn is_vetoed(&self, graph: &GraphModel, id: &str) -> bool {
        let is_veto_source = |source: &str| {
            let is_predecessor = graph
                .get_incoming_edges(id)
                .any(|edge| edge.source == source);
            let is_rejection = |outputs| {
                has_verdict(outputs, REJECTION) || is_predecessor && has_verdict(outputs, "no")
            };
            let mut paths = graph
                .get_outgoing_edges(source)
                .filter(|edge| is_forward(edge) && graph.has_path(&edge.target, id));
            graph.has_when(source)
                && self.get_outputs(source).is_some_and(is_rejection)
                && !paths.any(|edge| self.is_taken(graph, edge))
        };
        graph.get_incoming_edges(id).count() > 1 && graph.get_ancestors(id).any(is_veto_source)
    }

    fn is_taken(&self, graph: &GraphModel, edge: &Edge) -> bool {
        let Some(outputs) = self.get_outputs(&edge.source) else {
            return false;
        };
        match &edge.when {
            None => true,
            Some(when) if when.otherwise => {
                let mut conditions = graph
                    .get_outgoing_edges(&edge.source)
                    .flat_map(|other_edge| &other_edge.when);
                !conditions.any(|other| has_verdict(outputs, &other.eq))
            }
            Some(when) => has_verdict(outputs, &when.eq),
        }
    }

    /// Returns the expected values of the input `name` of node `id`: one from each producer that is
    /// not upstream of another producer.
    pub fn get_expected_values<'a>(
        &'a self,
        graph: &'a GraphModel,
        id: &'a str,
        name: &str,
    ) -> Vec<(&'a str, &'a String)> {
        let get_value = |producer| Some((producer, self.get_outputs(producer)?.get(name)?));
        let producers: Vec<_> = graph.get_ancestors(id).filter_map(get_value).collect();
        let is_shadowed = |producer| {
            producers
                .iter()
                .any(|(other, _)| *other != producer && graph.has_path(producer, other))
        };
        let nearest_producers = producers
            .iter()
            .filter(|(producer, _)| !is_shadowed(producer));
        nearest_producers.copied().collect()
    }

    /// Returns whether the node is done with an unmet `until` that blocks the run.
    pub fn has_unmet_until(&self, graph: &GraphModel, id: &str) -> bool {
        let is_unmet = |edge: &Edge, outputs| {
            let mut until = edge.r#loop.iter().flat_map(|spec| &spec.until);
            until.any(|until| !has_verdict(outputs, &until.eq)) && !graph.continues_at_max(edge)
        };
        self.get_outputs(id).is_some_and(|outputs| {
            graph
                .get_outgoing_edges(id)
                .any(|edge| is_unmet(edge, outputs))
        })
    }

    /// Returns whether the node is done with a rejection that no condition reads. No input reads a
    /// verdict.
    pub fn has_unread_rejection(&self, graph: &GraphModel, id: &str) -> bool {
        let is_rejection = |outputs| has_verdict(outputs, REJECTION) || has_verdict(outputs, "no");
        self.get_outputs(id).is_some_and(is_rejection) && !graph.has_condition(id)
    }

    /// Returns whether the verdict of the node `id` halts a run that has no remaining steps.
    pub fn is_halt_source(&self, graph: &GraphModel, id: &str) -> bool {
        let final_nodes: Vec<_> = graph
            .list_node_ids()
            .filter(|id| graph.is_final(id))
            .collect();
        let mut reached_nodes = final_nodes
            .iter()
            .filter(|id| self.get_outputs(id).is_some());
        let Some(outputs) = self.get_outputs(id).filter(|_| graph.has_when(id)) else {
            return false;
        };
        if has_verdict(outputs, REJECTION) {
            !reached_nodes.any(|final_id| graph.has_path(id, final_id))
        } else {
            outputs.contains_key(VERDICT)
                && !final_nodes.is_empty()
                && reached_nodes.next().is_none()
        }
    }

    pub fn lacks_input(&self, graph: &GraphModel, id: &str) -> bool {
        let mut required_inputs = graph
            .get_node(id)
            .inputs
            .iter()
            .filter(|input| input.required);
        required_inputs.any(|input| self.get_expected_values(graph, id, &input.name).is_empty())
    }
}

/// State transitions for edits and ended attempts.
impl RunModel {
    /// Resets each approval whose dependents differ from `old_graph`, unless a dependent has
    /// already started. `open_approvals` lists the nodes that await an answer.
    pub fn reset_stale_approvals(
        &mut self,
        graph: &GraphModel,
        old_graph: &GraphModel,
        open_approvals: &[&str],
        coverage: &mut Coverage,
    ) {
        // A save that removes a node in `NodeState::Held` fails the run first.
        let is_removed = |id: &String| graph.list_node_ids().all(|other| other != id);
        let mut states = self.node_states.iter();
        if states.any(|(id, state)| matches!(state, NodeState::Held { .. }) && is_removed(id)) {
            return;
        }
        for id in graph
            .list_node_ids()
            .filter(|id| graph.get_node(id).approval.is_some())
        {
            let has_started = self.node_states.iter().any(|(dependent_id, state)| {
                matches!(state, NodeState::Done(_) | NodeState::Held { .. })
                    && !is_removed(dependent_id)
                    && graph.depends_on(dependent_id, id)
            });
            let is_answered = self.get_outputs(id).is_some() && !has_started;
            if (is_answered || open_approvals.contains(&id))
                && graph.has_changed_from(id, old_graph)
            {
                coverage.record_event("approval asked again");
                self.node_states.remove(id);
                for dependent_id in graph
                    .list_node_ids()
                    .filter(|dependent_id| is_answered && graph.depends_on(dependent_id, id))
                {
                    self.node_states.remove(dependent_id);
                }
            }
        }
    }

    /// Drops the removed nodes, and resets each skip that no started step depends on.
    pub fn apply_edit(&mut self, graph: &GraphModel) {
        let is_removed =
            |id: &String, _: &mut NodeState| graph.list_node_ids().all(|other| other != id);
        for (_, state) in self.node_states.extract_if(.., is_removed) {
            if matches!(state, NodeState::Held { .. }) {
                self.expected_end = Some(ExpectedEnd::Failure(FailureCode::NodeRemoved));
            }
        }
        let has_dependent = |id: &str, predicate: fn(&NodeState) -> bool| {
            let started_nodes = self
                .node_states
                .iter()
                .filter(|(_, state)| predicate(state));
            let mut dependencies =
                started_nodes.flat_map(|(dependent_id, _)| graph.get_dependencies(dependent_id));
            dependencies.any(|dependency| graph.has_path(id, dependency))
        };
        let is_started =
            |state: &NodeState| matches!(state, NodeState::Done(_) | NodeState::Held { .. });
        let is_offered = |state: &NodeState| matches!(state, NodeState::Offered { .. });
        let skips = graph.list_node_ids().filter(|id| self.was_skipped(id));
        let (tentative_ids, reopened_ids): (Vec<_>, _) = skips
            .filter(|id| !has_dependent(id, is_started))
            .partition(|id| has_dependent(id, is_offered));
        self.node_states
            .retain(|id, _| !reopened_ids.contains(&id.as_str()));
        self.tentative_skips = tentative_ids.into_iter().map(String::from).collect();
    }

    pub fn end_attempt(
        &mut self,
        graph: &GraphModel,
        id: &str,
        step_result: StepResult,
        coverage: &mut Coverage,
    ) {
        match step_result {
            StepResult::EarlyEnd => self.expected_end = Some(ExpectedEnd::EarlyEnd),
            StepResult::Failure => self.fail_step(graph, id, FailureCode::StepFailed, coverage),
            StepResult::Outputs(outputs) if lacks_verdict(graph, id, &outputs) => {
                self.repair_or_fail_step(graph, id, outputs, FailureCode::MissingVerdict, coverage);
            }
            StepResult::Outputs(outputs) if outputs.is_empty() && requires_output(graph, id) => {
                self.repair_or_fail_step(graph, id, outputs, FailureCode::StepFailed, coverage);
            }
            StepResult::Outputs(outputs) => {
                let mut merged_outputs = self.repairs.remove(id).unwrap_or_default();
                merged_outputs.extend(outputs);
                self.complete_step(graph, id, merged_outputs, coverage);
            }
        }
    }

    fn repair_or_fail_step(
        &mut self,
        graph: &GraphModel,
        id: &str,
        outputs: OutputValues,
        code: FailureCode,
        coverage: &mut Coverage,
    ) {
        if self.repairs.insert(id.into(), outputs).is_some() {
            return self.fail_step(graph, id, code, coverage);
        }
        self.node_states.remove(id);
        coverage.record_event("repair attempt");
    }

    pub fn fail_step(
        &mut self,
        graph: &GraphModel,
        id: &str,
        code: FailureCode,
        coverage: &mut Coverage,
    ) {
        self.node_states.remove(id);
        self.repairs.remove(id);
        if graph.get_node(id).fail_once && self.used_fail_once.insert(id.into()) {
            return coverage.record_event("fail_once");
        }
        for edge in graph.get_outgoing_edges(id) {
            if let Some(on_fail) = edge.on_fail
                && !self.was_skipped(&edge.target)
                && try_increment_count(&mut self.recovery_counts, edge, on_fail.max())
            {
                coverage.record_event("recovery");
                return self.restart_from_target(graph, edge, coverage);
            }
        }
        self.expected_end = Some(ExpectedEnd::Failure(code));
    }

    fn complete_step(
        &mut self,
        graph: &GraphModel,
        id: &str,
        outputs: OutputValues,
        coverage: &mut Coverage,
    ) {
        self.node_states
            .insert(id.into(), NodeState::Done(outputs.clone()));
        let mut loops: Vec<_> = graph.get_loops().filter(|edge| edge.source == id).collect();
        loops.sort_by_key(|edge| graph.get_loop_body(edge).len());
        let mut is_exhausted = false;
        for edge in loops {
            let spec = edge.r#loop.as_ref().unwrap();
            if spec
                .until
                .iter()
                .any(|until| has_verdict(&outputs, &until.eq))
            {
                coverage.record_event("until met");
            } else if self.was_skipped(&edge.target) {
                coverage.record_event("loop to a skipped target");
                is_exhausted |= spec.until.is_some() && !graph.continues_at_max(edge);
            } else if try_increment_count(&mut self.repeat_counts, edge, spec.max() - 1) {
                coverage.record_event("loop iteration");
                return self.restart_from_target(graph, edge, coverage);
            } else if !graph.continues_at_max(edge) {
                is_exhausted = true;
                if spec.fail_at_max() {
                    break;
                }
            } else if spec.until.is_some() {
                coverage.record_event("unmet until allowed by the graph");
            }
        }
        if is_exhausted {
            self.node_states.remove(id);
            self.expected_end = Some(ExpectedEnd::Failure(FailureCode::LoopExhausted));
        } else if self.has_unread_rejection(graph, id) {
            self.expected_end = Some(ExpectedEnd::Halt);
        }
    }

    fn restart_from_target(&mut self, graph: &GraphModel, edge: &Edge, coverage: &mut Coverage) {
        let is_downstream = |id: &String, _: &mut NodeState| graph.has_path(&edge.target, id);
        for (_, state) in self.node_states.extract_if(.., is_downstream) {
            if matches!(state, NodeState::Held { .. }) {
                coverage.record_event("step withdrawn by a restart");
            }
        }
        self.repairs
            .retain(|id, _| !graph.has_path(&edge.target, id));
        let outer_body = graph.get_loop_body(edge);
        for inner_loop in graph.get_loops() {
            let body = graph.get_loop_body(inner_loop);
            let is_nested = body.is_subset(&outer_body) && body != outer_body;
            if is_nested
                && self
                    .repeat_counts
                    .remove(&get_endpoints(inner_loop))
                    .is_some()
            {
                coverage.record_event("inner loop count reset");
            }
        }
    }
}

/// Returns whether a condition reads the verdict of node `id`, and `outputs` has no verdict.
pub fn lacks_verdict(graph: &GraphModel, id: &str, outputs: &OutputValues) -> bool {
    !outputs.contains_key(VERDICT) && graph.has_condition(id)
}

fn has_verdict(outputs: &OutputValues, verdict: &str) -> bool {
    outputs.get(VERDICT).and_then(|value| value.lines().next()) == Some(verdict)
}

/// Increments the use count of `edge` and returns true, unless it has reached `max_count`.
fn try_increment_count(
    counts: &mut BTreeMap<(String, String), u32>,
    edge: &Edge,
    max_count: u32,
) -> bool {
    let count = counts.entry(get_endpoints(edge)).or_default();
    let is_below_max = *count < max_count;
    *count += u32::from(is_below_max);
    is_below_max
}

fn get_endpoints(edge: &Edge) -> (String, String) {
    (edge.source.clone(), edge.target.clone())
}

/// Returns whether the node's bot must return an output. A simulated reply without outputs is
/// empty.
fn requires_output(graph: &GraphModel, id: &str) -> bool {
    graph.get_node(id).approval.is_none() && !graph.get_node(id).outputs.is_empty()
}

/// Returns whether node `id` has conditions, and no condition or loop handles the verdict in
/// `outputs`.
pub fn is_unhandled_verdict(graph: &GraphModel, id: &str, outputs: &OutputValues) -> bool {
    let conditions: Vec<_> = graph
        .get_outgoing_edges(id)
        .flat_map(|edge| &edge.when)
        .collect();
    let mut loops = graph.get_outgoing_edges(id).flat_map(|edge| &edge.r#loop);
    !conditions.is_empty()
        && !conditions
            .iter()
            .any(|when| when.otherwise || has_verdict(outputs, &when.eq))
        && !loops.any(|spec| spec.until.is_some())
}

/// Returns whether the node has successors and an unread verdict that neither approves nor rejects.
pub fn is_ambiguous_decision(graph: &GraphModel, id: &str, outputs: &OutputValues) -> bool {
    has_verdict(outputs, VERDICTS[1])
        && !graph.has_condition(id)
        && graph.get_outgoing_edges(id).any(is_forward)
}
