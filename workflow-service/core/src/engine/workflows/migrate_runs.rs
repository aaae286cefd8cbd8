//! Migrates a started run to a newly saved graph.

use copse_proto::v1::{AttemptEnd, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState, Phase},
    },
    graph::{EditImpact, Graph, NodeSet, PreviousVersion},
    ids::{RunId, StepId},
    node_kind::NodeKind,
};

impl Engine {
    pub(super) fn fail_if_active_node_removed(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        new_graph: &Graph,
    ) {
        let removed_node = self.nodes().entries(run).find(|(id, node)| {
            let is_running = node.state.is_waiting_for_children()
                || matches!(
                    node.state,
                    NodeState::Dispatched(_) | NodeState::AwaitingAnswer(_)
                );
            is_running && new_graph.get_node(id.as_str()).is_none()
        });
        if let Some((node, _)) = removed_node {
            let text = "a save removed the node while it ran";
            let failure = Failure::at_node(node, FailureCode::NodeRemoved, text);
            self.end_run(cx, run, failure);
        }
    }

    /// Migrates `run` from `previous_version` to `graph`. Dispatched steps continue, and the
    /// readiness of the other nodes is recomputed.
    pub(crate) fn migrate_run(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        previous_version: &PreviousVersion,
    ) {
        if let Phase::Releasing(_) = self.runs()[run].phase {
            return;
        }
        self.emit_run_change(cx, run);
        self.archive_changed_prompts(cx, run, &previous_version.graph, graph);
        if !graph.definition.same_host {
            self.unbind_run(cx, run);
        }
        let edit_impact = previous_version.get_edit_impact(graph);
        let has_reset = self.has_requested_approval(run, graph)
            && self.reset_stale_approvals(
                cx,
                run,
                graph,
                previous_version.get_stale_approvals(graph),
            );
        let has_reset =
            self.migrate_child_steps(cx, run, graph, &previous_version.graph) || has_reset;
        if edit_impact == EditImpact::Details && !has_reset {
            return;
        }
        for node in self.nodes().clone_keys(run) {
            let step = StepId::new(run, &node);
            let kind = graph.get_node(node.as_str()).map(|node| node.kind);
            let is_removed = kind.is_none();
            let old_kind = previous_version
                .graph
                .get_node(node.as_str())
                .map(|node| node.kind);
            let is_command_toggled = !is_removed
                && (old_kind == Some(NodeKind::Command)) != (kind == Some(NodeKind::Command));
            match self.get_node_state(&step) {
                // The reply of a bot must not be read as that of a command, nor the reverse.
                NodeState::Offered(_) | NodeState::Dispatched(_) if is_command_toggled => {
                    let reason = "a save added or removed the node's command";
                    self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, reason);
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
                NodeState::AwaitingAnswer(_) if kind.is_some_and(|kind| !kind.is_approval()) => {
                    self.withdraw_step(
                        cx,
                        &step,
                        AttemptEnd::Withdrawn,
                        "a save gave the node a bot",
                    );
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
                NodeState::Offered(_) if kind.is_some_and(|kind| !kind.needs_host()) => {
                    self.withdraw_step(
                        cx,
                        &step,
                        AttemptEnd::Withdrawn,
                        "a save took the node's bot",
                    );
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
                NodeState::Waiting(wait)
                    if wait.is_wait_step()
                        && graph.get_wait_spec(node.as_str())
                            != previous_version.graph.get_wait_spec(node.as_str()) =>
                {
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
                NodeState::Ready { .. } if !is_removed => {
                    self.set_node_state(cx, &step, NodeState::Pending)
                }
                // The row is kept, so that the node's tokens stay unique if a later save restores
                // it.
                _ if is_removed => {
                    self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, "a save removed the node");
                    self.set_node_state(cx, &step, NodeState::Pending);
                }
                _ => {}
            }
        }
        if edit_impact == EditImpact::Bots {
            self.set_phase(cx, run, Phase::new_leasing(graph, cx.now()));
        }
        self.reset_skipped_nodes(cx, run, graph);
        // The caller fills freed slots after it has migrated the whole batch.
        self.schedule_nodes(cx, run, graph, graph.iter_nodes_in_edge_order());
    }

    /// Returns each skipped node to `Pending`, unless a started or finished step depends on that
    /// skip.
    pub(crate) fn reset_skipped_nodes(&mut self, cx: &mut Cx, run: &RunId, graph: &Graph) {
        let mut required_nodes = NodeSet::default();
        for node in graph.nodes() {
            let state = &self.get_node_run(run, &node.id).state;
            if matches!(state, NodeState::Done(_))
                || state.get_attempt().is_some()
                || state.is_waiting_for_children()
            {
                required_nodes |= node.get_self_and_ancestors();
                graph
                    .get_dependencies(node)
                    .for_each(|dependency| required_nodes |= dependency.get_self_and_ancestors());
            }
        }
        for node in graph.nodes() {
            let step = StepId::new(run, &node.id);
            if *self.get_node_state(&step) == NodeState::Skipped
                && !required_nodes.contains(node.index)
            {
                self.set_node_state(cx, &step, NodeState::Pending);
            }
        }
    }
}
