//! Requests an approval again when a save changes the steps that its answer would start.

use copse_proto::v1::AttemptEnd;

use crate::{
    engine::{Cx, Engine, state::records::NodeState},
    graph::{Graph, StaleApproval},
    ids::{RunId, StepId},
};

const WITHDRAWAL_REASON: &str = "a save changed the approval or the steps after it";

impl Engine {
    /// Returns whether `run` has a pending or answered approval. Otherwise no approval can be
    /// stale.
    pub(crate) fn has_requested_approval(&self, run: &RunId, graph: &Graph) -> bool {
        let mut approvals = graph.nodes().iter().filter(|node| node.kind.is_approval());
        approvals.any(|node| {
            let state = &self.get_node_run(run, &node.id).state;
            matches!(state, NodeState::AwaitingAnswer(_) | NodeState::Done(_))
        })
    }

    /// Resets each of `approvals` to `Pending` if it awaits an answer, or if it is answered and no
    /// dependent step has started. Returns whether any was reset; the caller then advances `run`.
    pub(crate) fn reset_stale_approvals(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        approvals: &[StaleApproval],
    ) -> bool {
        let get_step = |index: usize| StepId::new(run, &graph.nodes()[index].id);
        let mut has_reset = false;
        for approval in approvals {
            let step = get_step(approval.node_index);
            let has_started = |index| {
                let state = self.get_node_state(&get_step(index));
                state.is_waiting_for_children()
                    || matches!(
                        state,
                        NodeState::Dispatched(_)
                            | NodeState::AwaitingAnswer(_)
                            | NodeState::Done(_)
                    )
            };
            match self.get_node_state(&step) {
                NodeState::AwaitingAnswer(_) => {
                    self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, WITHDRAWAL_REASON)
                }
                NodeState::Done(_) if !approval.dependents.iter().any(has_started) => {
                    for follower in approval.dependents.iter().map(get_step) {
                        if *self.get_node_state(&follower) != NodeState::Pending {
                            self.withdraw_step(
                                cx,
                                &follower,
                                AttemptEnd::Withdrawn,
                                WITHDRAWAL_REASON,
                            );
                            self.set_node_state(cx, &follower, NodeState::Pending);
                        }
                    }
                }
                _ => continue,
            }
            let changed_nodes = approval.changed_nodes.iter();
            let changed_nodes = changed_nodes.map(|index| graph.nodes()[index].id.clone());
            self.update_node(cx, &step, |node| {
                node.state = NodeState::Pending;
                node.iteration.unmet_loops.clear();
                node.iteration.changed_nodes.extend(changed_nodes);
            });
            has_reset = true;
        }
        has_reset
    }

    /// Returns the paragraph that explains why the approval at `step` is requested again, or an
    /// empty string.
    pub(crate) fn describe_changed_nodes(&self, step: &StepId) -> String {
        let changed_nodes = &self.get_iteration_state(step).changed_nodes;
        if changed_nodes.is_empty() {
            return String::new();
        }
        let names: Vec<_> = changed_nodes.iter().map(|id| format!("\"{id}\"")).collect();
        format!(
            "\nNote: you are asked again because {} may have changed. Read the workflow before you \
             answer.\n",
            names.join(", ")
        )
    }
}
