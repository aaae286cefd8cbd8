//! The steps of `wait` nodes, which end after a duration or on a signal.

use std::{sync::Arc, time::Duration};

use copse_core::{Timestamp, telemetry::SpanStatus, text};
use copse_proto::v1::{self, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{ActorName, NodeState, RunEventKind, RunLogEntry, Wait, WaitCause},
        telemetry::STEP_TIMEOUTS,
    },
    graph::{Graph, Node},
    ids::StepId,
    reply::Outputs,
};

const DEFAULT_SIGNAL_TIMEOUT: Duration = Duration::from_hours(7 * 24);

impl Wait {
    /// Returns the wait of `node`, a `wait` node, if it starts at `now`.
    fn from_node(graph: &Graph, node: &Node, now: Timestamp) -> Self {
        let spec = graph.get_spec(node).wait.as_ref();
        let spec = spec.expect("the node is a wait node");
        let duration = spec.duration.or(spec.timeout);
        let duration = duration.and_then(|duration| Duration::try_from(duration).ok());
        let duration = duration.unwrap_or(DEFAULT_SIGNAL_TIMEOUT);
        let (cause, text) = match spec.signal.as_str() {
            "" => (WaitCause::Duration, format!("a delay of {duration:?}")),
            name => (
                WaitCause::Signal,
                format!("the signal {}", text::quote_text(name)),
            ),
        };
        let until = Some(now + duration);
        Self { cause, text, until }
    }

    /// Returns whether this is the wait of a `wait` node.
    pub(crate) fn is_wait_step(&self) -> bool {
        matches!(self.cause, WaitCause::Duration | WaitCause::Signal)
    }
}

impl Engine {
    pub(super) fn start_wait(&mut self, cx: &mut Cx, step: &StepId, graph: &Graph, node: &Node) {
        let wait = Arc::new(Wait::from_node(graph, node, cx.now()));
        let entry = self.build_log_entry(cx, step, RunEventKind::WaitStarted);
        self.update_node(cx, step, |node| {
            node.attempt_count += 1;
            node.state = NodeState::Waiting(wait);
            node.log_entries.push(entry);
        });
    }

    /// Restarts the timeout of `step` if it waits for a signal. A duration is not a timeout, so it
    /// keeps its end time.
    pub(crate) fn renew_signal_timeout(&mut self, cx: &mut Cx, step: &StepId, graph: &Graph) {
        if let Some(node) = self.get_signal_node(step, graph) {
            let wait = Arc::new(Wait::from_node(graph, node, cx.now()));
            self.set_node_state(cx, step, NodeState::Waiting(wait));
        }
    }

    /// Returns the node of `step` if the step waits for a signal.
    pub(super) fn get_signal_node<'g>(&self, step: &StepId, graph: &'g Graph) -> Option<&'g Node> {
        match self.get_node_state(step) {
            NodeState::Waiting(wait) if wait.cause == WaitCause::Signal => {
                graph.get_node(step.node.as_str())
            }
            _ => None,
        }
    }

    /// Completes a wait for a duration, or fails a wait for a signal.
    pub(crate) fn handle_wait_deadline(&mut self, cx: &mut Cx, step: &StepId, wait: &Wait) {
        if wait.cause == WaitCause::Duration {
            return self.complete_wait(cx, step, Outputs::new(), None);
        }
        cx.increment_counter(&STEP_TIMEOUTS);
        self.trace_wait(cx, step, SpanStatus::Error("timed_out".into()), None);
        self.log_wait_end(cx, step, RunEventKind::WaitTimedOut);
        let text = format!("{} did not arrive in time", wait.text);
        self.fail_step(cx, step, FailureCode::StepTimedOut, text.clone(), &text);
    }

    pub(super) fn complete_wait(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        outputs: Outputs,
        sender: Option<ActorName>,
    ) {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a node that a save removed does not wait");
        let reply = v1::StepReply {
            outputs: outputs.clone(),
            ..v1::StepReply::default()
        };
        self.trace_wait(cx, step, SpanStatus::Ok, Some(&reply));
        let kind = sender.map_or(RunEventKind::WaitEnded, RunEventKind::SignalledBy);
        self.log_wait_end(cx, step, kind);
        self.complete_step(cx, step, &graph, node, outputs, &reply);
    }

    /// Returns the time at which the current wait of `step` started.
    pub(crate) fn get_wait_start(&self, step: &StepId) -> Timestamp {
        let entries = &self.get_node_run(&step.run, &step.node).log_entries;
        let is_start = |entry: &&RunLogEntry| entry.2 == RunEventKind::WaitStarted;
        let entry = entries.iter().rfind(is_start);
        entry.expect("a wait logs its start").1
    }

    fn log_wait_end(&mut self, cx: &mut Cx, step: &StepId, kind: RunEventKind) {
        let entry = self.build_log_entry(cx, step, kind);
        self.update_node(cx, step, |node| node.log_entries.push(entry));
    }

    fn build_log_entry(&self, cx: &Cx, step: &StepId, kind: RunEventKind) -> RunLogEntry {
        RunLogEntry(self.count_log_entries(&step.run), cx.now(), kind)
    }
}
