//! The ordered event log of a run. Each entry adds a few bytes to a row that the change writes
//! anyway. When the run ends, its entries are moved to one archive row. `event_format` converts
//! them to text when they are read.

use copse_core::Timestamp;
use copse_proto::v1;

use super::{
    archive,
    records::{NodeRun, NodeState, Phase},
};
use crate::{
    engine::{
        Cx, Engine,
        state::records::{RunEventKind, RunLog, RunLogEntry},
    },
    ids::{NodeId, RunId, StepId},
};

impl Engine {
    pub(crate) fn count_log_entries(&self, run: &RunId) -> u32 {
        self.indexes
            .log_entry_counts
            .get(run)
            .copied()
            .unwrap_or_default()
    }

    /// Appends to `new` the log entries for its change from `old`.
    pub(super) fn log_change(
        &self,
        now: Timestamp,
        step: &StepId,
        old: &NodeRun,
        new: &mut NodeRun,
    ) {
        let has_attempt_ended =
            old.state.get_attempt().is_some() && new.state.get_attempt().is_none();
        let has_new_unmet_loop = new.iteration.unmet_loops.len() > old.iteration.unmet_loops.len()
            && old.attempt_count > 0;
        let kinds = [
            has_attempt_ended.then_some(RunEventKind::AttemptEnded(old.delivery_count)),
            self.classify_transition(step, old, new),
            has_new_unmet_loop.then_some(RunEventKind::LoopUnmet),
        ];
        for (kind, offset) in kinds.into_iter().flatten().zip(0..) {
            new.log_entries.push(RunLogEntry(
                self.count_log_entries(&step.run) + offset,
                now,
                kind,
            ));
        }
    }

    /// Returns the event for a node's state transition, if it is logged.
    fn classify_transition(
        &self,
        step: &StepId,
        old: &NodeRun,
        new: &NodeRun,
    ) -> Option<RunEventKind> {
        use NodeState::{AwaitingAnswer, Dispatched, Done, Failed, Pending, Skipped};
        match (&old.state, &new.state) {
            (Dispatched(_), Dispatched(_)) | (AwaitingAnswer(_), AwaitingAnswer(_)) => None,
            (_, Dispatched(attempt)) => Some(RunEventKind::Dispatched(attempt.attempt)),
            (_, AwaitingAnswer(_)) => Some(RunEventKind::ApprovalRequested),
            // Saves and loop passes re-evaluate a skip repeatedly, and a retry copies old skips.
            (_, Skipped) => {
                let is_logged = matches!(
                    new.log_entries.last(),
                    Some(RunLogEntry(.., RunEventKind::Skipped))
                );
                let has_started = self.runs[&step.run].phase == Phase::Running
                    || self.count_log_entries(&step.run) > 0;
                let is_new = old.state != Skipped && has_started;
                (is_new && !is_logged).then_some(RunEventKind::Skipped)
            }
            // A node also returns to `Pending` when a save removes it, which is not a restart.
            (Done(_) | Failed, Pending) => {
                let graph = self.get_run_graph(&step.run);
                graph
                    .get_node(step.node.as_str())
                    .map(|_| RunEventKind::Restarted)
            }
            _ => None,
        }
    }

    /// Returns the log of run `id` if it has not ended. The log of an ended run is in the archive.
    pub fn collect_log(&self, id: &RunId) -> Option<RunLog> {
        let run = self.runs.get(id)?;
        if let Phase::Releasing(_) = run.phase {
            return None;
        }
        let mut entries: Vec<_> = run.log_entries.iter().map(|entry| (None, entry)).collect();
        for (id, node) in self.nodes.entries(id) {
            entries.extend(node.log_entries.iter().map(|entry| (Some(id), entry)));
        }
        entries.sort_unstable_by_key(|(_, RunLogEntry(index, ..))| *index);
        let to_log_item =
            |(node, RunLogEntry(_, timestamp, kind)): (Option<&NodeId>, &RunLogEntry)| {
                (node.cloned(), *timestamp, kind.clone())
            };
        Some(entries.into_iter().map(to_log_item).collect())
    }

    /// Appends the last entry to the log of `run`, whose final state is `progress`, and archives it.
    pub(crate) fn archive_log(&self, cx: &mut Cx, run: &RunId, progress: &v1::Run) {
        self.write_debug_event(cx, run, None, || {
            match (&progress.failure, &progress.halt) {
                (Some(failure), _) => format!("run ended with {}", failure.code().as_str_name()),
                (None, Some(halt)) => format!("run ended, halted at {}", halt.node_id),
                (None, None) => "run ended, done".into(),
            }
        });
        let mut log = self
            .collect_log(run)
            .expect("the log of a run is archived only once");
        log.push((None, cx.now(), RunEventKind::Ended));
        cx.save_archive_row(archive::get_log_key(run), &log, None);
    }

    /// Logs an event of `step` that its state transitions do not imply.
    pub(crate) fn append_node_log_entry(&mut self, cx: &mut Cx, step: &StepId, kind: RunEventKind) {
        let entry = RunLogEntry(self.count_log_entries(&step.run), cx.now(), kind);
        self.update_node(cx, step, |node| node.log_entries.push(entry));
    }

    /// Logs a reply that arrived after its attempt ended, once for each node of a run.
    pub(crate) fn log_late_reply(&mut self, cx: &mut Cx, step: &StepId) {
        if self.append_late_reply_entry(cx, step) {
            let StepId { run, node } = step;
            cx.log_warning(format!(
                "step {node} of run {run} replied after its attempt was over"
            ));
        }
    }

    fn append_late_reply_entry(&mut self, cx: &mut Cx, step: &StepId) -> bool {
        let (late_reply, run) = (RunEventKind::LateReply, self.runs.get(&step.run));
        if run.is_some_and(|run| !matches!(run.phase, Phase::Releasing(_))) {
            let entries = &self.get_node_run(&step.run, &step.node).log_entries;
            if entries
                .iter()
                .all(|RunLogEntry(.., kind)| *kind != late_reply)
            {
                self.append_node_log_entry(cx, step, late_reply);
                return true;
            }
        } else if let Some(mut log) = cx.get_archived::<RunLog>(&archive::get_log_key(&step.run))
            && !log
                .iter()
                .any(|(node, _, kind)| *kind == late_reply && node.as_ref() == Some(&step.node))
        {
            log.push((Some(step.node.clone()), cx.now(), late_reply));
            cx.save_archive_row(archive::get_log_key(&step.run), &log, None);
            return true;
        }
        false
    }
}
