//! Follows back edges: another pass of a loop, or recovery from a failure.

use std::{mem, sync::Arc};

use copse_proto::v1::{self, AttemptEnd};

use super::rejection::find_rejection;
use crate::{
    engine::{
        Cx, Engine,
        state::records::{Deferrals, IterationState, NodeState},
    },
    graph::{BackEdge, Graph, Node},
    ids::{NodeId, RunId, StepId},
    reply::{Outputs, format_feedback},
};

impl Engine {
    /// Marks a node as done and advances the run, unless one of its loops needs another pass or its
    /// reply rejects the work. The innermost loop is checked first.
    pub(crate) fn complete_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
        outputs: Outputs,
        reply: &v1::StepReply,
    ) {
        let outputs = Arc::new(outputs);
        self.set_node_state(cx, step, NodeState::Done(outputs.clone()));
        let mut exhausted_loop = None;
        for edge in node
            .loops
            .iter()
            .filter(|edge| !node.meets_until(edge, &outputs))
        {
            let target = &graph.nodes()[edge.target].id;
            let can_restart = self.get_back_edge_target(&step.run, graph, edge).is_some();
            let pass_count = self
                .get_iteration_state(step)
                .repeat_counts
                .get(target)
                .unwrap_or(&0)
                + 1;
            if can_restart && pass_count < edge.max_count {
                self.update_iteration_state(cx, step, |iteration| {
                    iteration.repeat_counts.insert(target.clone(), pass_count);
                });
                return self.restart_from_target(cx, step, graph, edge, &format_feedback(reply));
            }
            // An unsatisfied `edge.until` is recorded in `unmet_loops` even if `target` was
            // skipped.
            if edge.until.is_none() && !(can_restart && edge.has_exit) {
                continue;
            }
            self.update_iteration_state(cx, step, |iteration| {
                _ = iteration.unmet_loops.insert(target.clone())
            });
            if edge.fail_at_max {
                exhausted_loop = Some(edge);
                if edge.is_strict && can_restart {
                    break;
                }
            }
        }
        if let Some(edge) = exhausted_loop {
            self.fail_loop(cx, step, graph, edge, &outputs, &format_feedback(reply));
        } else if let Some(halt) = find_rejection(graph, node, &outputs, reply) {
            self.halt_run(cx, &step.run, halt);
        } else {
            self.advance_run(cx, &step.run, graph, graph.get_dependents(node));
        }
    }

    /// Follows the first `on_fail` edge of `step` whose recovery count is below its `max`. Returns
    /// whether an edge was followed.
    pub(crate) fn try_recover(&mut self, cx: &mut Cx, step: &StepId, feedback: &str) -> bool {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        for edge in node.into_iter().flat_map(|node| &node.recoveries) {
            if let Some(target) = self.get_back_edge_target(&step.run, &graph, edge)
                && let recovery_count = *self
                    .get_iteration_state(step)
                    .recovery_counts
                    .get(target)
                    .unwrap_or(&0)
                && recovery_count < edge.max_count
            {
                self.update_node(cx, step, |node| {
                    node.iteration
                        .recovery_counts
                        .insert(target.clone(), recovery_count + 1);
                    node.state = NodeState::Failed;
                });
                self.restart_from_target(cx, step, &graph, edge, feedback);
                return true;
            }
        }
        false
    }

    /// Returns the target of `edge`, or `None` if the target was skipped and the edge is not
    /// followed.
    fn get_back_edge_target<'g>(
        &self,
        run: &RunId,
        graph: &'g Graph,
        edge: &BackEdge,
    ) -> Option<&'g NodeId> {
        let target = &graph.nodes()[edge.target].id;
        (self.get_node_run(run, target).state != NodeState::Skipped).then_some(target)
    }

    /// Resets the target of `edge` and all of its descendants, so that no later step combines a new
    /// result with a stale one.
    fn restart_from_target(
        &mut self,
        cx: &mut Cx,
        source: &StepId,
        graph: &Graph,
        edge: &BackEdge,
        feedback: &str,
    ) {
        let target = &graph.nodes()[edge.target];
        let reason = format!("{} sent the run back to {}", source.node, target.id);
        self.update_iteration_state(cx, source, |iteration| {
            iteration.feedback = Some(feedback.into())
        });
        for node in target
            .get_self_and_descendants()
            .iter()
            .map(|index| &graph.nodes()[index])
        {
            let step = StepId::new(&source.run, &node.id);
            self.delete_child_results(cx, &step);
            if *self.get_node_state(&step) == NodeState::Pending
                && self.get_iteration_state(&step).is_empty()
            {
                continue;
            }
            self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, &reason);
            self.update_node(cx, &step, |node_run| {
                let iteration = &mut node_run.iteration;
                if let NodeState::Done(outputs) = mem::take(&mut node_run.state) {
                    iteration.previous_outputs = Some(outputs);
                }
                if node_run.attempt_count > 0 || node.index == target.index {
                    iteration.restarted_by = Some(source.node.clone());
                }
                node_run.missed_offer_count = 0;
                node_run.deferrals = Deferrals::default();
                if node.retry_policy.is_some_and(|policy| policy.is_per_pass) {
                    node_run.retry_count = 0;
                }
                iteration.unmet_loops.clear();
                (iteration.repair, iteration.turns) = (None, None);
                let is_inner =
                    |inner_loop: &&BackEdge| edge.body.is_strict_superset(inner_loop.body);
                for inner_loop in node.loops.iter().filter(is_inner) {
                    iteration
                        .repeat_counts
                        .remove(&graph.nodes()[inner_loop.target].id);
                }
            });
        }
        self.reset_ready_followers(cx, &source.run, graph, target);
        self.advance_run(cx, &source.run, graph, [target]);
    }

    /// Resets to `Pending` the ready nodes downstream of each ended loop that a restart at `target`
    /// reopens, even on a branch that the restart does not reach.
    fn reset_ready_followers(&mut self, cx: &mut Cx, run: &RunId, graph: &Graph, target: &Node) {
        for index in target.get_self_and_descendants().iter() {
            for follower in graph.get_dependents(&graph.nodes()[index]) {
                let step = StepId::new(run, &follower.id);
                if let NodeState::Ready { .. } = self.get_node_state(&step) {
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
            }
        }
    }

    fn update_iteration_state(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        update_fn: impl FnOnce(&mut IterationState),
    ) {
        self.update_node(cx, step, |node| update_fn(&mut node.iteration));
    }
}
