//! Pauses and resumes runs. A paused run still accepts replies and follows its graph, but no step
//! is offered and no timer is set.

use std::time::Duration;

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;

use crate::{
    engine::{
        Cx, Engine,
        state::{
            indexes::CONFIRM_TIMEOUT,
            records::{NodeState, Phase, RunEventKind, RunLogEntry},
        },
    },
    ids::{RunId, StepId},
    node_kind::NodeKind,
};

/// The maximum pause count of a run. Each pause adds log entries to the run's row, which is
/// rewritten in full.
const MAX_PAUSES: usize = 1000;

impl Engine {
    pub fn pause_run(&mut self, cx: &mut Cx, id: &RunId) -> Result<()> {
        self.check_in_progress(cx, id, "paused")?;
        let run = &self.runs()[id];
        if run.constraint.is_paused {
            return Ok(());
        }
        if run.log_entries.len() >= 2 * MAX_PAUSES {
            let message = format!("run {id} was paused {MAX_PAUSES} times; let it end, or stop it");
            return Err(Error::new(ErrorReason::WrongRunState, message));
        }
        self.apply_pause(cx, id, true);
        Ok(())
    }

    pub fn resume_run(&mut self, cx: &mut Cx, id: &RunId) -> Result<()> {
        self.check_in_progress(cx, id, "resumed")?;
        let ancestors = self.iter_lineage(id).skip(1);
        if let Some((ancestor, _)) = ancestors.filter(|(_, run)| run.constraint.is_paused).last() {
            let message =
                format!("run {id} is paused with its ancestor {ancestor}; resume that run");
            return Err(Error::new(ErrorReason::WrongRunState, message));
        }
        self.apply_pause(cx, id, false);
        Ok(())
    }

    /// Pauses or resumes a run in progress, unless it is already in that state.
    pub(crate) fn apply_pause(&mut self, cx: &mut Cx, id: &RunId, is_paused: bool) {
        if self.runs()[id].constraint.is_paused == is_paused {
            return;
        }
        let actor = cx.get_actor_name().map(Box::new);
        let kind = if is_paused {
            actor.map_or(RunEventKind::Paused, RunEventKind::PausedBy)
        } else {
            self.renew_deadlines(cx, id);
            actor.map_or(RunEventKind::Resumed, RunEventKind::ResumedBy)
        };
        let entry = RunLogEntry(self.count_log_entries(id), cx.now(), kind);
        self.update_constraint(cx, id, |run| {
            run.constraint.is_paused = is_paused;
            run.log_entries.push(entry);
        });
    }

    pub(super) fn renew_deadlines(&mut self, cx: &mut Cx, id: &RunId) {
        let (graph, now) = (self.get_run_graph(id), cx.now());
        if let Phase::Leasing {
            deadline: Some(_), ..
        } = self.runs()[id].phase
        {
            self.set_phase(cx, id, Phase::new_leasing(&graph, now));
        }
        for node in self.indexes().active.clone_keys(id) {
            let approval_timeout = match graph.get_node(node.as_str()).map(|node| node.kind) {
                Some(NodeKind::Approval { timeout }) => timeout,
                Some(
                    NodeKind::AgentStep
                    | NodeKind::Command
                    | NodeKind::Wait
                    | NodeKind::Workflow
                    | NodeKind::ForEach,
                )
                | None => Duration::ZERO,
            };
            self.update_node(cx, &StepId::new(id, &node), |node| match &mut node.state {
                NodeState::Ready { deadline, .. } => *deadline = now + graph.step_timeout(),
                NodeState::Offered(offer) => offer.deadline = now + CONFIRM_TIMEOUT,
                NodeState::Dispatched(attempt) => attempt.deadline = now + graph.step_timeout(),
                NodeState::AwaitingAnswer(question) => question.deadline = now + approval_timeout,
                _ => {}
            });
            self.renew_signal_timeout(cx, &StepId::new(id, &node), &graph);
        }
    }

    fn check_in_progress(&self, cx: &mut Cx, id: &RunId, verb: &str) -> Result<()> {
        let reason = match self.runs().get(id).map(|run| &run.phase) {
            Some(Phase::Queued { .. }) => {
                "it has not started; stopping it takes it out of the queue"
            }
            Some(Phase::Releasing(_)) => {
                "its work is over, and it ends by itself once the tree has revoked its bots"
            }
            Some(_) => return Ok(()),
            None => self.find_run(cx, id).map(|_| "it has finished")?,
        };
        let message = format!("run {id} cannot be {verb}: {reason}");
        Err(Error::new(ErrorReason::WrongRunState, message))
    }
}
