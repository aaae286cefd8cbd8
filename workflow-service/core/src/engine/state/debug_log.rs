//! Writes each event of a run to the server's log, at debug level:
//!
//! ```text
//! step dispatched to host h1, attempt 1: run=… workflow=delivery node=code trace_id=…
//! ```
//!
//! `storage` calls this for each change of a run or a node, so every entry of the run's event log
//! has a line. A line holds ids and enum values, and never a prompt, a reply or an output.

use copse_core::telemetry::SpanId;

use super::{
    Engine,
    records::{NodeRun, NodeState, Phase, Run, RunEventKind, RunLogEntry},
};
use crate::{
    engine::Cx,
    graph::EdgeGuard,
    ids::{NodeId, RunId, StepId},
};

impl Engine {
    /// Writes one line about `run`. `describe` is called only if debug logging is enabled.
    pub(crate) fn write_debug_event(
        &self,
        cx: &mut Cx,
        run: &RunId,
        node: Option<&NodeId>,
        describe: impl FnOnce() -> String,
    ) {
        cx.log_debug(|| {
            let mut line = format!("{}: run={run}", describe());
            if let Some(record) = self.runs.get(run) {
                line.extend([" workflow=", record.workflow.as_str()]);
            }
            if let Some(node) = node {
                line.extend([" node=", node.as_str()]);
            }
            let trace_id = SpanId::from_root_id(self.get_root_run_id(run).as_str()).trace;
            format!("{line} trace_id={trace_id:032x}")
        });
    }

    /// Writes the events of a run's change from `old`, which is `None` for a new run, to `new`.
    pub(super) fn write_run_debug_events(
        &self,
        cx: &mut Cx,
        id: &RunId,
        old: Option<&Run>,
        new: &Run,
    ) {
        let mut write_event = |event: &str| self.write_debug_event(cx, id, None, || event.into());
        if old.is_none() {
            write_event("run queued");
        }
        if new.started_at.is_some() && old.is_none_or(|old| old.started_at.is_none()) {
            write_event("run started");
        }
        if new.phase == Phase::Running && old.is_some_and(|old| old.phase != Phase::Running) {
            write_event("lease confirmed");
        }
        for RunLogEntry(.., kind) in new
            .log_entries
            .iter()
            .skip(old.map_or(0, |old| old.log_entries.len()))
        {
            write_event(describe_log_entry(kind));
        }
    }

    /// Writes the events of a node's change from `old` to `new`.
    pub(super) fn write_node_debug_events(
        &self,
        cx: &mut Cx,
        step: &StepId,
        old: &NodeRun,
        new: &NodeRun,
    ) {
        let (run, node) = (&step.run, Some(&step.node));
        for RunLogEntry(.., kind) in new.log_entries.iter().skip(old.log_entries.len()) {
            let event = describe_log_entry(kind);
            match (kind, &new.state) {
                // `record_attempt` logs this event, because the `RunLogEntry` does not contain the
                // `AttemptEnd`.
                (RunEventKind::AttemptEnded(_), _) => {}
                (RunEventKind::Dispatched(attempt), NodeState::Dispatched(assignment)) => {
                    self.write_debug_event(cx, run, node, || {
                        format!("{event} to host {}, attempt {attempt}", assignment.host)
                    });
                }
                (RunEventKind::ApprovalRequested, _) => {
                    self.write_debug_event(cx, run, node, || {
                        self.append_taken_branches(event, step)
                    });
                }
                _ => self.write_debug_event(cx, run, node, || event.into()),
            }
        }
        // These two transitions have no entry in the event log.
        match (&old.state, &new.state) {
            (NodeState::Ready { .. }, NodeState::Offered(offer)) => {
                self.write_debug_event(cx, run, node, || {
                    format!("step offered to host {}", offer.host)
                });
            }
            (NodeState::Pending, NodeState::Ready { .. }) => {
                self.write_debug_event(cx, run, node, || {
                    self.append_taken_branches("step ready", step)
                });
            }
            _ => {}
        }
    }

    /// Returns `event`, followed by the source of each conditional edge to `step` that is taken.
    fn append_taken_branches(&self, event: &str, step: &StepId) -> String {
        let graph = self.get_run_graph(&step.run);
        let mut text = event.to_owned();
        let node = graph.get_node(step.node.as_str());
        for edge in node.into_iter().flat_map(|node| &node.incoming_edges) {
            let source = &graph.nodes()[edge.source];
            let outputs = self.get_outputs(&step.run, source);
            if edge.guard != EdgeGuard::Unconditional
                && outputs.is_some_and(|outputs| graph.is_edge_taken(edge, outputs))
            {
                text.extend([", branch taken from ", source.id.as_str()]);
            }
        }
        text
    }
}

fn describe_log_entry(kind: &RunEventKind) -> &'static str {
    match kind {
        RunEventKind::Dispatched(_) => "step dispatched",
        RunEventKind::AttemptEnded(_) => "attempt ended",
        RunEventKind::ApprovalRequested => "approval asked",
        RunEventKind::ChildrenStarted => "step waits for child runs",
        RunEventKind::ChildrenDone => "child runs completed",
        RunEventKind::ChildrenFailed => "child runs failed",
        RunEventKind::Skipped => "step skipped",
        RunEventKind::Restarted => "step restarted",
        RunEventKind::LoopUnmet => "loop exhausted",
        RunEventKind::LateReply => "late reply ignored",
        RunEventKind::Paused | RunEventKind::PausedBy(_) => "run paused",
        RunEventKind::Resumed | RunEventKind::ResumedBy(_) => "run resumed",
        RunEventKind::Ended => "run ended",
        RunEventKind::WaitStarted => "wait started",
        RunEventKind::WaitEnded | RunEventKind::SignalledBy(_) => "wait ended",
        RunEventKind::WaitTimedOut => "wait timed out",
    }
}
