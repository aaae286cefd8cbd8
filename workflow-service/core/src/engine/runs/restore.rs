//! Resumes the work in a restored backup.
//!
//! The backup may be of any age, its hosts may have reported to another server since, and the tree
//! service has none of its leases.

use copse_proto::v1::AttemptEnd;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Heartbeat, NodeState, Phase},
    },
    ids::{RunId, StepId},
};

const WITHDRAWAL_REASON: &str = "the namespace was restored from a backup";

impl Engine {
    pub(crate) fn resume_restored_work(&mut self, cx: &mut Cx) {
        for (host, heartbeat) in self.heartbeats().clone() {
            let heartbeat = Heartbeat {
                last_contact_at: cx.now(),
                ..Heartbeat::clone(&heartbeat)
            };
            self.put_heartbeat(cx, &host, Some(heartbeat));
        }
        for (id, run) in self.runs().clone() {
            if matches!(run.phase, Phase::Leasing { .. } | Phase::Running) {
                self.contain_run_panic(cx, &id, |engine, cx| engine.resume_restored_run(cx, &id));
            }
        }
    }

    /// Leases `id` again, repeats the steps that hosts held, and restarts every timeout.
    fn resume_restored_run(&mut self, cx: &mut Cx, id: &RunId) {
        if !self.is_in_progress(id) {
            return;
        }
        for node in self.indexes().active.clone_keys(id) {
            let step = StepId::new(id, &node);
            let state = self.get_node_state(&step);
            if let Some(attempt) = state
                .get_host_assignment()
                .map(|assignment| assignment.attempt)
            {
                // Unlike `AttemptEnd::Withdrawn`, these leave the tasks that a turn delegated running.
                let end = match state {
                    NodeState::Offered(_) => AttemptEnd::Lapsed,
                    _ => AttemptEnd::HostLost,
                };
                self.withdraw_step(cx, &step, end, WITHDRAWAL_REASON);
                // The lost attempt does not count toward the run's step limit.
                self.update_node(cx, &step, |node| {
                    (node.state, node.attempt_count) = (NodeState::Pending, attempt - 1);
                });
            } else if matches!(state, NodeState::Ready { .. }) {
                // No step may be offered before its bot is leased.
                self.set_node_state(cx, &step, NodeState::Pending);
            }
        }
        self.renew_deadlines(cx, id);
        let phase = Phase::new_leasing(&self.get_run_graph(id), cx.now());
        self.set_phase(cx, id, phase);
        self.advance_all_nodes(cx, id);
    }
}
